//! Figures and names, as people read them.

/// How much of a name a report shows.
const MAX_SHOWN: usize = 128;

/// A size as Redis writes it for people: `512B`, `1.50M`.
pub fn human(bytes: u64) -> String {
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes}B"),
        power => format!("{:.2}{}", bytes as f64 / 1024f64.powi(power as i32), char::from(b" KMGTPE"[power as usize])),
    }
}

/// In the largest unit of which there are two.
pub fn duration(seconds: u64) -> String {
    let units = [(86_400, "days"), (3600, "hours"), (60, "minutes")];
    let (length, name) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "seconds"));
    if seconds == 1 { "1 second".into() } else { format!("{} {name}", seconds / length) }
}

pub fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// Any bytes as one printable word that `redis-cli` reads back. A shell that gets it by mistake expands nothing in it.
pub fn word(bytes: &[u8]) -> String {
    resp::quote(bytes).replace('$', r"\x24").replace('`', r"\x60").replace('!', r"\x21")
}

/// The same, but cut short if it is long.
pub fn shown(name: &[u8]) -> String {
    if name.len() > MAX_SHOWN { word(&name[..MAX_SHOWN]) + "..." } else { word(name) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_written_in_binary_units() {
        assert_eq!([0, 1023, 1024, 3 << 19, u64::MAX].map(human), ["0B", "1023B", "1.00K", "1.50M", "16.00E"]);
    }

    #[test]
    fn a_duration_takes_the_largest_unit_of_which_it_has_two() {
        assert_eq!([1, 119, 120, 86_400].map(duration), ["1 second", "119 seconds", "2 minutes", "24 hours"]);
    }

    #[test]
    fn any_name_is_one_word_in_which_neither_a_terminal_nor_a_shell_finds_anything() {
        let name: Vec<u8> = (0..=255).chain(*br"\$(x)").collect();
        let word = word(&name);
        assert!(word.bytes().all(|byte| (b' '..=b'~').contains(&byte) && !b"$`!".contains(&byte)), "{word}");
        assert_eq!(resp::split_words(word.as_bytes()), Some(vec![name]));
    }
}
