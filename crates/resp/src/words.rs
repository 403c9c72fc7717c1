//! The quoting that inline commands and redis.conf share.

use std::fmt::Write;

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

/// Splits a line into words, honouring double and single quotes. `None` means that the quotes do not balance.
pub fn split_words(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (mut words, mut rest) = (Vec::new(), line);
    while let Some(start) = rest.iter().position(|&byte| !is_space(byte)) {
        rest = &rest[start..];
        let bare = rest.iter().position(|byte| b" \t\r\n\"'".contains(byte)).unwrap_or(rest.len());
        let mut word = rest[..bare].to_vec();
        rest = &rest[bare..];
        if let [mark @ (b'"' | b'\''), inside @ ..] = rest {
            rest = unquote(inside, *mark, &mut word)?;
            if rest.first().is_some_and(|&byte| !is_space(byte)) {
                return None;
            }
        }
        words.push(word);
    }
    Some(words)
}

/// Appends the text up to the closing `mark` to `word`, and returns what follows the mark.
fn unquote<'a>(mut text: &'a [u8], mark: u8, word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let nibble = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, width) = match (mark, text) {
            (_, []) => return None,
            (_, [first, rest @ ..]) if *first == mark => return Some(rest),
            (b'"', [b'\\', b'x', high, low, ..]) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                (nibble(high)? << 4 | nibble(low)?, 4)
            }
            (b'"', [b'\\', escaped, ..]) => {
                (ESCAPES.iter().find(|(_, letter)| letter == escaped).map_or(*escaped, |(byte, _)| *byte), 2)
            }
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [first, ..]) => (*first, 1),
        };
        word.push(byte);
        text = &text[width..];
    }
}

/// Each byte that has a short escape, and the letter that follows the backslash.
const ESCAPES: [(u8, u8); 7] =
    [(b'\n', b'n'), (b'\r', b'r'), (b'\t', b't'), (7, b'a'), (8, b'b'), (b'"', b'"'), (b'\\', b'\\')];

/// Spells any bytes as one printable, double-quoted word that [`split_words`] reads back.
pub fn quote(word: &[u8]) -> String {
    let mut text = String::from('"');
    for &byte in word {
        match ESCAPES.iter().find(|(escaped, _)| *escaped == byte) {
            Some(&(_, letter)) => text.extend(['\\', char::from(letter)]),
            None if byte == b' ' || byte.is_ascii_graphic() => text.push(char::from(byte)),
            None => write!(text, "\\x{byte:02x}").expect("a String takes any text"),
        }
    }
    text + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_group_words_and_undo_escapes() {
        let words = split_words(br#"  set "a b\x41\n\q" 'it\'s\n' pre"fix" "" "#).unwrap();
        assert_eq!(words, [&b"set"[..], b"a bA\nq", b"it's\\n", b"prefix", b""]);
    }

    #[test]
    fn unbalanced_quotes_are_refused() {
        for line in [r#"get "a"#, "get 'a", r#"get "a"b"#, r#"get "a\""#] {
            assert_eq!(split_words(line.as_bytes()), None, "{line}");
        }
    }

    #[test]
    fn every_byte_survives_quoting() {
        let word: Vec<u8> = (0..=255).collect();
        assert_eq!(split_words(quote(&word).as_bytes()), Some(vec![word]));
    }
}
