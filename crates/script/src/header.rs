//! The shebang line of a script or library.

use crate::Error;

pub(crate) const BAD_NAME: &str =
    "Library names can only contain letters, numbers, or underscores(_) and must be at least one character long";

bitflags::bitflags! {
    /// What a script or function declares about itself.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u8 {
        const NO_WRITES = 1;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
    }
}

const FLAG_NAMES: [(Flags, &str); 5] = [
    (Flags::NO_WRITES, "no-writes"),
    (Flags::ALLOW_OOM, "allow-oom"),
    (Flags::ALLOW_STALE, "allow-stale"),
    (Flags::NO_CLUSTER, "no-cluster"),
    (Flags::ALLOW_CROSS_SLOT_KEYS, "allow-cross-slot-keys"),
];

impl Flags {
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        FLAG_NAMES.into_iter().filter(move |&(flag, _)| self.contains(flag)).map(|(_, name)| name)
    }

    pub(crate) fn named(name: &[u8]) -> Option<Flags> {
        FLAG_NAMES.into_iter().find(|(_, known)| known.as_bytes() == name).map(|(flag, _)| flag)
    }
}

/// The shebang line, if there is a whole one, and the code. That keeps the line break, so that lines keep their numbers.
pub(crate) fn split(text: &[u8]) -> (Option<&[u8]>, &[u8]) {
    match text.starts_with(b"#!").then(|| memchr::memchr(b'\n', text)).flatten() {
        Some(end) => (Some(&text[..end]), &text[end..]),
        None => (None, text),
    }
}

/// The flags that a script declares, or `None` if it has no shebang.
pub fn shebang_flags(body: &[u8]) -> Result<Option<Flags>, Error> {
    if !body.starts_with(b"#!") {
        return Ok(None);
    }
    let line = split(body).0.ok_or_else(|| Error::new("ERR Invalid script shebang"))?;
    let words = resp::split_words(line).unwrap_or_default();
    let (engine, options) = words.split_first().ok_or_else(|| Error::new("ERR Invalid engine in script shebang"))?;
    if engine != b"#!lua" {
        return Err(Error::quoting("ERR Unexpected engine in script shebang: ", engine, ""));
    }
    let mut flags = Flags::empty();
    for option in options {
        let names = option.strip_prefix(b"flags=");
        let names = names.ok_or_else(|| Error::quoting("ERR Unknown lua shebang option: ", option, ""))?;
        for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
            let unknown = || Error::quoting("ERR Unexpected flag in script shebang: ", name, "");
            flags |= Flags::named(name).ok_or_else(unknown)?;
        }
    }
    Ok(Some(flags))
}

/// The name that a library's shebang gives it.
pub fn library_name(code: &[u8]) -> Result<Vec<u8>, Error> {
    if !code.starts_with(b"#!") {
        return Err(Error::new("ERR Missing library metadata"));
    }
    let words = split(code).0.and_then(resp::split_words).unwrap_or_default();
    let (engine, options) = words.split_first().ok_or_else(|| Error::new("ERR Invalid library metadata"))?;
    let mut name = None;
    for option in options {
        let Some((_, value)) = option.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name=")) else {
            return Err(Error::quoting("ERR Invalid metadata value given: ", option, ""));
        };
        if name.replace(value).is_some() {
            return Err(Error::new("ERR Invalid metadata value, name argument was given multiple times"));
        }
    }
    let name = name.ok_or_else(|| Error::new("ERR Library name was not given"))?;
    if !is_valid_name(name) {
        return Err(Error::quoting("ERR ", BAD_NAME.as_bytes(), ""));
    }
    if !engine.eq_ignore_ascii_case(b"#!lua") {
        return Err(Error::quoting("ERR Engine '", &engine[2..], "' not found"));
    }
    Ok(name.to_vec())
}

pub(crate) fn is_valid_name(name: &[u8]) -> bool {
    !name.is_empty() && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
