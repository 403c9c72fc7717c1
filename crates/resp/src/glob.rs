//! The glob patterns of `KEYS`, `SCAN` and `CONFIG GET`.

use memchr::memmem;

/// How much text one search for a literal passes, beyond what the literal's length calls for.
const STRIDE: usize = 4096;
/// What it takes to prepare such a search, in steps.
const SEARCH_COST: usize = 32;

/// Whether `pattern` matches the whole of `text`. If it has only stars and plain bytes, and case counts, that takes time
/// by the sum of their lengths. Otherwise it can take time by their product.
///
/// `*` stands for any run of bytes, `?` for one byte, `[a-z_]` and `[^a-z_]` for one byte of a class, and `\` takes
/// the next byte literally. No pattern is invalid, and the odd ones read as they do in Redis:
///
/// - An unclosed class runs to the end of the pattern, and a backslash at the very end is itself.
/// - A range may be reversed, may end in `]`, and orders bytes as signed numbers.
/// - Only the empty pattern matches the empty text. `KEYS *` and `SCAN … MATCH *` list an empty key because Redis
///   skips matching for a lone `*`, and callers must do the same.
pub fn glob_matches(pattern: &[u8], text: &[u8], ignore_case: bool) -> bool {
    GlobMatch::default().advance(pattern, text, ignore_case, &mut { usize::MAX }) == Some(true)
}

/// How far a match has got, for one that is done in slices.
#[derive(Clone, Copy, Debug, Default)]
pub struct GlobMatch {
    /// Bytes of the pattern and of the text that have been passed.
    at: (usize, usize),
    /// Everything but a star takes exactly one byte, so whatever an earlier star could gain by taking more, the latest
    /// one can too. Hence a single place to go back to: what follows that star, and the text it has not taken.
    retry: Option<(usize, usize)>,
}

impl GlobMatch {
    /// Goes on as [`glob_matches`] does, and takes the bytes of the pattern that it reads out of `budget`. `None` means
    /// that this ran out. It is overdrawn by a few passes over the pattern and a stride of the text at most.
    #[inline]
    pub fn advance(&mut self, pattern: &[u8], text: &[u8], ignore_case: bool, budget: &mut usize) -> Option<bool> {
        if text.is_empty() {
            return Some(pattern.is_empty());
        }
        while let Some(&byte) = text.get(self.at.1) {
            *budget = budget.checked_sub(1)?;
            let element = &pattern[self.at.0..];
            if let [b'*', after_star @ ..] = element {
                if after_star.is_empty() {
                    return Some(true);
                }
                self.at.0 += 1;
                self.retry = Some(self.at);
                continue;
            }
            if self.retry == Some(self.at) && !ignore_case {
                let literal = element.split(|byte| b"*?[\\".contains(byte)).next().unwrap_or_default();
                if literal.len() == element.len() {
                    *budget = budget.saturating_sub(literal.len());
                    return Some(text[self.at.1..].ends_with(literal));
                }
                if literal.len() > 1 {
                    if !self.seek(literal, text, budget) {
                        return Some(false);
                    }
                    continue;
                }
            }
            let (accepted, rest) = match_byte(element, byte, ignore_case);
            *budget = budget.saturating_sub(element.len() - rest.len());
            match &mut self.retry {
                _ if accepted => self.at = (pattern.len() - rest.len(), self.at.1 + 1),
                Some(retry) => {
                    retry.1 += 1;
                    self.at = *retry;
                }
                None => return Some(false),
            }
        }
        let stars = pattern[self.at.0..].iter().take_while(|&&byte| byte == b'*').count();
        *budget = budget.saturating_sub(stars);
        Some(self.at.0 + stars == pattern.len())
    }

    /// Lets the latest star take the text up to the `literal` that follows it, or else a stride. False means that the
    /// literal is nowhere in the rest of the text.
    fn seek(&mut self, literal: &[u8], text: &[u8], budget: &mut usize) -> bool {
        let (start, from) = self.at;
        let stretch = &text[from..text.len().min(from + 2 * literal.len() + STRIDE)];
        let found = memmem::find(stretch, literal);
        if found.is_none() && from + stretch.len() == text.len() {
            return false;
        }
        let taken = found.unwrap_or(stretch.len() - literal.len());
        let matched = found.map_or(0, |_| literal.len());
        *budget = budget.saturating_sub(SEARCH_COST + taken + literal.len());
        (self.retry, self.at) = (Some((start, from + taken)), (start + matched, from + taken + matched));
        true
    }
}

/// Whether the pattern's first element accepts `byte`, and what follows that element. A star is taken literally.
pub fn glob_step(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    match_byte(pattern, byte, false)
}

#[inline]
fn match_byte(pattern: &[u8], byte: u8, ignore_case: bool) -> (bool, &[u8]) {
    match pattern {
        [] => (false, pattern),
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (found, rest) = search_class(class, byte, ignore_case);
            (!found, rest)
        }
        [b'[', class @ ..] => search_class(class, byte, ignore_case),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
            (fold(*literal, ignore_case) == fold(byte, ignore_case), rest)
        }
    }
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
    fn a_match_in_slices_ends_as_a_whole_one_does() {
        let text = [b"ab".repeat(50), b"c".to_vec()].concat();
        for (pattern, expected) in [("*abab[b-d]*", true), ("*a?a*ab", false), ("**?*[^a]c", true)] {
            let mut state = GlobMatch::default();
            let mut slices = std::iter::repeat_with(|| state.advance(pattern.as_bytes(), &text, false, &mut 3));
            assert_eq!(slices.next(), Some(None));
            assert_eq!(slices.flatten().next(), Some(expected), "{pattern}");
        }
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

    #[test]
    fn stars_and_plain_bytes_take_steps_by_the_sum_of_the_lengths() {
        let (run, text) = ("a".repeat(10_000), "a".repeat(200_000) + "b");
        for (pattern, expected) in [("*Ab", true), ("*A", false), ("*Ab*", true), ("*Ac*", false), ("*A*A*Ab", true)] {
            let (pattern, mut budget) = (pattern.replace('A', &run), 3 * text.len());
            let outcome = GlobMatch::default().advance(pattern.as_bytes(), text.as_bytes(), false, &mut budget);
            assert_eq!(outcome, Some(expected));
        }
    }

    #[test]
    fn a_literal_is_found_wherever_a_stride_ends() {
        for before in STRIDE - 8..STRIDE + 16 {
            assert!(glob_matches(b"*abc*", ("x".repeat(before) + "abcx").as_bytes(), false), "{before}");
        }
    }

    fn matches_by_trying_every_split(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*', rest @ ..], _) => (0..=text.len()).any(|at| matches_by_trying_every_split(rest, &text[at..])),
            (_, []) => pattern.is_empty(),
            (_, [byte, text @ ..]) => {
                let (accepted, rest) = match_byte(pattern, *byte, false);
                accepted && matches_by_trying_every_split(rest, text)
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
