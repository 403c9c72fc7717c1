//! Names and figures, as people read them.

/// Keys may have megabytes.
const MAX_SHOWN: usize = 200;

/// A name as it is, if all of it can be seen for what it is. Any other is quoted as `redis-cli` would.
pub fn spell(name: &[u8]) -> String {
    let is_visible = |letter: char| "\"'\\".contains(letter) || letter.escape_debug().len() == 1;
    let is_plain = |text: &&str| {
        !text.is_empty() && text.trim() == *text && !text.starts_with('"') && text.chars().all(is_visible)
    };
    str::from_utf8(name).ok().filter(is_plain).map_or_else(|| resp::quote(name), String::from)
}

/// Undoes [`spell`].
pub fn unspell(text: &str) -> Vec<u8> {
    let words = text.starts_with('"').then(|| resp::split_words(text.as_bytes())).flatten();
    words.and_then(|words| <[_; 1]>::try_from(words).ok()).map_or_else(|| text.into(), |[word]| word)
}

/// The spelling of a name, or of its start.
pub fn name(name: &[u8]) -> String {
    let end = str::from_utf8(name).map_or(name.len().min(MAX_SHOWN), |text| text.floor_char_boundary(MAX_SHOWN));
    spell(&name[..end]) + if end < name.len() { "…" } else { "" }
}

/// Three digits at most, and a unit for each power of `base`.
fn scaled(amount: f64, base: f64, units: &[&str]) -> String {
    let power = (0..units.len() - 1).take_while(|&power| amount.abs() / base.powi(power as i32) >= 999.5).count();
    let number = amount / base.powi(power as i32);
    let digits = format!("{number:.*}", usize::from(power > 0 && number.abs() < 99.95));
    format!("{}{}", digits.trim_end_matches(".0"), units[power])
}

pub fn size(bytes: f64) -> String {
    scaled(bytes, 1024.0, &[" B", " KB", " MB", " GB", " TB"])
}

pub fn count(number: f64) -> String {
    scaled(number, 1000.0, &["", "K", "M", "G", "T"])
}

/// A change of size, with its sign.
pub fn growth(bytes: f64) -> String {
    if bytes > 0.0 { format!("+{}", size(bytes)) } else { size(bytes).replace('-', "−") }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn duration(millis: f64) -> String {
    let units = [(86_400_000.0, "days"), (3_600_000.0, "h"), (60_000.0, "min"), (1000.0, "s")];
    let (length, unit) = units.into_iter().find(|(length, _)| millis >= 2.0 * length).unwrap_or((1.0, "ms"));
    format!("{:.0} {unit}", millis.max(0.0) / length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_quoted_if_any_of_it_could_deceive_and_reads_back_either_way() {
        for plain in ["user:1", "<b>it's \"é\"\\", "ключ"] {
            assert_eq!((spell(plain.as_bytes()), unspell(plain)), (plain.into(), plain.into()));
        }
        for odd in [&b""[..], b" a", b"\"a\"", b"a\x1b[2J", b"a\nb", b"\xff", "a\u{202e}b".as_bytes()] {
            let spelt = spell(odd);
            assert!(spelt.starts_with('"') && spelt.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{spelt}");
            assert_eq!(unspell(&spelt), odd);
        }
        assert_eq!(name(format!("a{}", "é".repeat(500)).as_bytes()), format!("a{}…", "é".repeat(99)));
    }

    #[test]
    fn figures_are_short() {
        assert_eq!([0.0, 999.0, 1000.0, 1536.0, 300e6].map(size), ["0 B", "999 B", "1 KB", "1.5 KB", "286 MB"]);
        assert_eq!([12_340.0, 999_999.0].map(count), ["12.3K", "1M"]);
        assert_eq!([2048.0, -2048.0].map(growth), ["+2 KB", "−2 KB"]);
        assert_eq!([1500.0, 90_000.0, 7_200_000.0].map(duration), ["1500 ms", "90 s", "2 h"]);
    }
}
