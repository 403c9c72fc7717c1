//! The glob patterns of `KEYS`, `SCAN` and `CONFIG GET`.

/// Whether `pattern` matches the whole of `text`, in at most `pattern.len() * text.len()` steps.
///
/// `*` stands for any run of bytes, `?` for one byte, `[a-z_]` and `[^a-z_]` for one byte of a class, and `\` takes
/// the next byte literally. No pattern is invalid, and the odd ones read as they do in Redis:
///
/// - An unclosed class runs to the end of the pattern, and a backslash at the very end is itself.
/// - A range may be reversed, may end in `]`, and orders bytes as signed numbers.
/// - Only the empty pattern matches the empty text. `KEYS *` and `SCAN … MATCH *` list an empty key because Redis
///   skips matching for a lone `*`, and callers must do the same.
pub fn glob_matches(pattern: &[u8], text: &[u8], ignore_case: bool) -> bool {
    if text.is_empty() {
        return pattern.is_empty();
    }
    // Everything but a star takes exactly one byte, so whatever an earlier star could gain by taking more, the latest
    // one can too. Hence a single place to go back to: what follows that star, and the text it has not taken.
    let mut retry: Option<(&[u8], &[u8])> = None;
    let (mut pattern, mut text) = (pattern, text);
    while let [byte, text_after @ ..] = text {
        if let [b'*', after_star @ ..] = pattern {
            if after_star.is_empty() {
                return true;
            }
            pattern = after_star;
            retry = Some((pattern, text));
        } else if let Some(pattern_after) = match_byte(pattern, *byte, ignore_case) {
            (pattern, text) = (pattern_after, text_after);
        } else if let Some((after_star, [_, untaken @ ..])) = retry {
            (pattern, text) = (after_star, untaken);
            retry = Some((pattern, text));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// The rest of the pattern, if its first element accepts `byte`.
fn match_byte(pattern: &[u8], byte: u8, ignore_case: bool) -> Option<&[u8]> {
    let (accepted, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (found, rest) = search_class(class, byte, ignore_case);
            (!found, rest)
        }
        [b'[', class @ ..] => search_class(class, byte, ignore_case),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
            (fold(*literal, ignore_case) == fold(byte, ignore_case), rest)
        }
    };
    accepted.then_some(rest)
}

/// Whether the class that `pattern` is inside of lists `byte`, and what follows the class.
fn search_class(mut pattern: &[u8], byte: u8, ignore_case: bool) -> (bool, &[u8]) {
    let rank = |byte: u8| fold(byte, ignore_case).cast_signed();
    let mut found = false;
    loop {
        let (listed, rest) = match pattern {
            [] => return (found, pattern),
            [b']', rest @ ..] => return (found, rest),
            // Redis compares an escaped member exactly, even when it ignores case elsewhere.
            [b'\\', member, rest @ ..] => (*member == byte, rest),
            [from, b'-', to, rest @ ..] => {
                let (low, high) = if from.cast_signed() <= to.cast_signed() { (from, to) } else { (to, from) };
                ((rank(*low)..=rank(*high)).contains(&rank(byte)), rest)
            }
            [member, rest @ ..] => (rank(*member) == rank(byte), rest),
        };
        found |= listed;
        pattern = rest;
    }
}

fn fold(byte: u8, ignore_case: bool) -> u8 {
    if ignore_case { byte.to_ascii_lowercase() } else { byte }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[track_caller]
    fn check(pattern: &str, matching: &[&str], others: &[&str]) {
        for text in matching {
            assert!(glob_matches(pattern.as_bytes(), text.as_bytes(), false), "{pattern} should match {text}");
        }
        for text in others {
            assert!(!glob_matches(pattern.as_bytes(), text.as_bytes(), false), "{pattern} should not match {text}");
        }
    }

    #[test]
    fn wildcards_cover_the_whole_text() {
        check("user:*", &["user:", "user:12"], &["user", "a user:1"]);
        check("*:?", &[":1", "a:b:c"], &["a:", "a:bc"]);
        check("a**b*c**", &["abc", "abbxcbcx"], &["ab", "acb"]);
    }

    #[test]
    fn a_class_takes_one_byte() {
        check("[a-cx]", &["a", "b", "c", "x"], &["d", "-", "ax"]);
        check("[^a-c]", &["d", "^"], &["b", "dd"]);
        check(r"[\]\-]", &["]", "-"], &["\\"]);
        check("[]", &[], &["]", "a"]);
        check("[^]", &["]", "a"], &["ab"]);
    }

    #[test]
    fn an_unclosed_class_runs_to_the_end() {
        check("x[ab*", &["xa", "x*"], &["xab", "x["]);
        check("[", &[], &["["]);
        check("[^", &["a"], &["ab"]);
        check("[a-", &["a", "-"], &["b"]);
    }

    #[test]
    fn a_range_may_be_reversed_or_end_in_a_bracket() {
        check("[z-a]", &["m"], &["A"]);
        check("[a-]x", &["]", "_", "x"], &["-", "ax"]);
    }

    #[test]
    fn a_range_orders_bytes_as_signed() {
        assert!(glob_matches(b"[a-\xff]", b"0", false));
        assert!(!glob_matches(b"[a-\xff]", b"z", false));
    }

    #[test]
    fn a_backslash_quotes_the_next_byte_or_is_itself() {
        check(r"a\*", &["a*"], &["ab", "a"]);
        check(r"a\", &[r"a\"], &["a"]);
        check(r"[\", &[r"\"], &["["]);
    }

    #[test]
    fn only_the_empty_pattern_matches_the_empty_text() {
        check("", &[""], &["a"]);
        check("*", &["a"], &[""]);
    }

    #[test]
    fn case_is_ignored_on_request_except_for_an_escaped_member() {
        assert!(glob_matches(br"MAX[l-n]\E[M]*", b"maxMemory", true));
        assert!(!glob_matches(b"MAX*", b"maxmemory", false));
        assert!(!glob_matches(br"[\A]", b"a", true));
    }

    #[test]
    fn many_stars_need_neither_stack_nor_exponential_time() {
        let pattern = "a*".repeat(50_000) + "b";
        assert!(!glob_matches(pattern.as_bytes(), &[b'a'; 100_000], false));
    }

    fn matches_by_trying_every_split(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*', rest @ ..], _) => (0..=text.len()).any(|at| matches_by_trying_every_split(rest, &text[at..])),
            (_, []) => pattern.is_empty(),
            (_, [byte, text @ ..]) => {
                match_byte(pattern, *byte, false).is_some_and(|rest| matches_by_trying_every_split(rest, text))
            }
        }
    }

    proptest! {
        #[test]
        fn one_retry_point_finds_what_full_backtracking_finds(pattern in r"[ab*?\[\]^\\-]{0,8}", text in "[ab]{1,6}") {
            let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
            prop_assert_eq!(glob_matches(pattern, text, false), matches_by_trying_every_split(pattern, text));
        }
    }
}
