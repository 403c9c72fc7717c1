//! The types of values: which texts each accepts, and the one form in which `CONFIG GET` gives them back.

use crate::ValueError;
use crate::place::starts_comment;

const UNITS: [(&str, u64); 8] = [
    ("", 1),
    ("b", 1),
    ("k", 1_000),
    ("kb", 1 << 10),
    ("m", 1_000_000),
    ("mb", 1 << 20),
    ("g", 1_000_000_000),
    ("gb", 1 << 30),
];
/// The last two are Valkey's.
const SHUTDOWN_FLAGS: &[&str] = &["default", "save", "nosave", "now", "force", "safe", "failover"];

/// The type and range of a directive's value. Ranges include both ends.
#[derive(Clone, Copy)]
pub(crate) enum Syntax {
    Switch,
    Integer(i64, i64),
    /// Any count is accepted, and moved into the range.
    Clamped(i64, i64),
    PowerOfTwo(i64, i64),
    /// Bytes, with an optional unit.
    Memory(u64, u64),
    /// Bytes, or -1 for no limit.
    MemoryOrUnlimited,
    MemoryOrPercent,
    /// A file mode in octal.
    Permissions,
    OneOf(&'static [&'static str]),
    SomeOf(&'static [&'static str]),
    Text,
    FileName,
    /// Any number of words. A live setting's field gives them their meaning.
    Words,
    SavePoints,
    OomScores,
    ShutdownFlags,
    /// A host and a port, or `no one`.
    Primary,
}

impl Syntax {
    /// Whether a value is a list of words, which may come as separate arguments or as one.
    pub fn is_list(self) -> bool {
        matches!(
            self,
            Self::SomeOf(_) | Self::Words | Self::SavePoints | Self::OomScores | Self::ShutdownFlags | Self::Primary
        )
    }

    /// Checks the value `text` of the directive `name`, and returns its canonical form.
    pub fn normalize(self, name: &'static str, text: &[u8]) -> Result<Vec<u8>, ValueError> {
        let canonical = match self {
            Self::Switch => {
                let spellings = &["yes", "no"];
                spellings[choose(spellings, text).map_err(|_| ValueError::NotYesOrNo)?].to_owned()
            }
            Self::Integer(min, max) => integer(text, min, max)?.to_string(),
            Self::Clamped(min, max) => integer(text, 0, i32::MAX.into())?.clamp(min, max).to_string(),
            Self::PowerOfTwo(min, max) => match integer(text, min, max)? {
                number if number.count_ones() == 1 => number.to_string(),
                _ => return Err(ValueError::NotPowerOfTwo(name)),
            },
            Self::Memory(min, max) => within(memory(text).ok_or(ValueError::NotMemory)?, min, max)?.to_string(),
            Self::MemoryOrUnlimited if text == b"-1" => "-1".to_owned(),
            Self::MemoryOrUnlimited => memory(text).ok_or(ValueError::NotMemory)?.to_string(),
            Self::MemoryOrPercent => memory_or_percent(text)?,
            Self::Permissions => format!("{:o}", permissions(text)?),
            Self::OneOf(names) => names[choose(names, text)?].to_owned(),
            Self::SomeOf(names) => some_of(names, text)?.join(" "),
            Self::ShutdownFlags => shutdown_flags(text)?,
            Self::Primary if text.eq_ignore_ascii_case(b"no one") => String::new(),
            _ => return self.check_verbatim(name, text).map(|()| text.to_vec()),
        };
        Ok(canonical.into_bytes())
    }

    /// Checks a value of one of the types that are kept as they were written.
    fn check_verbatim(self, name: &'static str, text: &[u8]) -> Result<(), ValueError> {
        let is_save_point = |point: &[&[u8]]| match point {
            [seconds, changes] => integer(seconds, 1, i64::MAX).and(integer(changes, 0, i64::MAX)).is_ok(),
            _ => false,
        };
        // The words of a comment would count as items, and the others would not be read back from a file.
        let is_odd =
            |word: &&[u8]| starts_comment(word) || word.iter().any(|it| it.is_ascii_control() || b"\"'".contains(it));
        let words = words(text);
        match self {
            Self::FileName if text.is_empty() => Err(ValueError::Empty),
            Self::FileName if text.iter().any(|byte| b"/\\".contains(byte)) => Err(ValueError::NotFileName(name)),
            Self::Words if words.iter().any(is_odd) => Err(ValueError::OddItem),
            Self::SavePoints if !words.chunks(2).all(is_save_point) => Err(ValueError::SavePoints),
            Self::OomScores if words.len() != 3 => Err(ValueError::Arity),
            Self::OomScores if words.iter().any(|word| integer(word, -2000, 2000).is_err()) => {
                Err(ValueError::OomScores)
            }
            Self::Primary => match words[..] {
                [] => Ok(()),
                [_host, port] => integer(port, 0, u16::MAX.into()).map(drop),
                _ => Err(ValueError::Arity),
            },
            _ => Ok(()),
        }
    }
}

/// The words of a list. As in Redis, exactly one space separates them.
pub(crate) fn words(text: &[u8]) -> Vec<&[u8]> {
    if text.is_empty() { Vec::new() } else { text.split(|&byte| byte == b' ').collect() }
}

/// The position of `text` among `names`, in any letter case.
pub(crate) fn choose(names: &'static [&'static str], text: &[u8]) -> Result<usize, ValueError> {
    names.iter().position(|name| name.as_bytes().eq_ignore_ascii_case(text)).ok_or(ValueError::NotOneOf(names))
}

/// A number of bytes such as `2gb`. Redis takes a unit alone, as a template with an unset variable leaves it, for zero,
/// and lets a product wrap around. Either would set a limit that nobody asked for, so here they are `None`.
pub(crate) fn memory(text: &[u8]) -> Option<u64> {
    let (digits, unit) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let (_, scale) = UNITS.iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(unit))?;
    let count: u64 = if text.is_empty() { 0 } else { str::from_utf8(digits).ok()?.parse().ok()? };
    count.checked_mul(*scale)
}

pub(crate) fn permissions(text: &[u8]) -> Result<u32, ValueError> {
    match str::from_utf8(text).ok().and_then(|digits| u32::from_str_radix(digits, 8).ok()) {
        Some(mode @ ..=0o777) => Ok(mode),
        Some(_) => Err(ValueError::PermissionsOutOfRange),
        None => Err(ValueError::NotOctal),
    }
}

fn integer(text: &[u8], min: i64, max: i64) -> Result<i64, ValueError> {
    within(resp::parse_i64(text).ok_or(ValueError::NotInteger)?, min, max)
}

fn within<T: PartialOrd + Into<i128>>(number: T, min: T, max: T) -> Result<T, ValueError> {
    if number < min || number > max {
        return Err(ValueError::OutOfRange { min: min.into(), max: max.into() });
    }
    Ok(number)
}

fn memory_or_percent(text: &[u8]) -> Result<String, ValueError> {
    match text.strip_suffix(b"%").and_then(resp::parse_i64) {
        Some(0) => Ok("0".to_owned()),
        Some(percent @ 1..=100) => Ok(format!("{percent}%")),
        Some(101..) => Err(ValueError::PercentOutOfRange),
        _ => Ok(memory(text).ok_or(ValueError::NotMemoryOrPercent)?.to_string()),
    }
}

/// At least one of `names`, each once and in their declared order.
fn some_of(names: &'static [&'static str], text: &[u8]) -> Result<Vec<&'static str>, ValueError> {
    let mut chosen = text.split(|&byte| byte == b' ').map(|word| choose(names, word)).collect::<Result<Vec<_>, _>>()?;
    chosen.sort_unstable();
    chosen.dedup();
    Ok(chosen.into_iter().map(|position| names[position]).collect())
}

fn shutdown_flags(text: &[u8]) -> Result<String, ValueError> {
    match some_of(SHUTDOWN_FLAGS, text)?.as_slice() {
        flags if flags.contains(&"save") && flags.contains(&"nosave") => Err(ValueError::SaveAndNoSave),
        ["default", others @ ..] if !others.is_empty() => Ok(others.join(" ")),
        flags => Ok(flags.join(" ")),
    }
}
