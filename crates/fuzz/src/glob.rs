//! A glob matches what an automaton of its elements accepts, at once or in slices. The input is a pattern and a text.

use resp::{GlobMatch, glob_matches, glob_step};

pub fn check(input: &[u8]) -> bool {
    let (pattern, text) = crate::halves(input);
    let expected = accepts(pattern, text);
    assert_eq!(glob_matches(pattern, text, false), expected);
    for (ignore_case, expected) in [(false, expected), (true, glob_matches(pattern, text, true))] {
        let mut state = GlobMatch::default();
        let slices = std::iter::repeat_with(|| state.advance(pattern, text, ignore_case, &mut 3));
        let most = (pattern.len() + 1) * (text.len() + 1);
        assert_eq!(slices.take(most).flatten().next(), Some(expected));
    }
    expected
}

/// Keeps, for each start of the text, whether the pattern so far matches it.
fn accepts(mut pattern: &[u8], text: &[u8]) -> bool {
    if text.is_empty() {
        return pattern.is_empty();
    }
    let mut matched: Vec<bool> = (0..=text.len()).map(|len| len == 0).collect();
    while let [first, rest @ ..] = pattern {
        if *first == b'*' {
            (1..=text.len()).for_each(|len| matched[len] |= matched[len - 1]);
            pattern = rest;
        } else {
            let longer = text.iter().zip(&matched).map(|(&byte, &before)| before && glob_step(pattern, byte).0);
            matched = [false].into_iter().chain(longer).collect();
            pattern = glob_step(pattern, 0).1;
        }
    }
    matched[text.len()]
}

pub fn seeds() -> Vec<Vec<u8>> {
    ["user:*:na?e\0user:12:name", "*abab[b-d]*c\0abababcc", "**[^a\\]]\\**ab*ba\0x*abba"].map(Vec::from).into()
}
