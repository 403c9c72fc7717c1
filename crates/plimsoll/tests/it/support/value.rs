//! A reply in either protocol, with every distinction that the wire makes.

use std::fmt;
use std::io::{self, BufRead};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Status(String),
    Error(String),
    Int(i64),
    Bulk(Vec<u8>),
    Array(Vec<Value>),
    /// RESP2's `$-1`.
    NilBulk,
    /// RESP2's `*-1`.
    NilArray,
    /// RESP3's `_`.
    Null,
    Bool(bool),
    Double(String),
    BigNumber(String),
    /// The text, with its format in front: `txt:…`.
    Verbatim(Vec<u8>),
    /// Keys and values in turn, as RESP2 would send them.
    Map(Vec<Value>),
    Set(Vec<Value>),
    Push(Vec<Value>),
}

impl Value {
    pub fn ok() -> Self {
        Self::status("OK")
    }

    pub fn status(text: &str) -> Self {
        Self::Status(text.into())
    }

    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().to_vec())
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        let Self::Int(int) = self else { panic!("expected an integer, got {self:?}") };
        *int
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        let Self::Error(text) = self else { panic!("expected an error, got {self:?}") };
        text
    }

    /// The contents of any kind of string.
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Status(text) => text.as_bytes(),
            Self::Bulk(bytes) => bytes,
            Self::Verbatim(bytes) => &bytes["txt:".len()..],
            _ => panic!("expected a string, got {self:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).expect("the reply is UTF-8")
    }

    /// The elements of any kind of aggregate.
    #[track_caller]
    pub fn items(&self) -> &[Value] {
        match self {
            Self::Array(items) | Self::Map(items) | Self::Set(items) | Self::Push(items) => items,
            _ => panic!("expected an aggregate, got {self:?}"),
        }
    }

    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        if input.read_until(b'\n', &mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let malformed = || io::Error::new(io::ErrorKind::InvalidData, format!("bad reply at {:?}", Escaped(&line)));
        let [kind, body @ .., b'\r', b'\n'] = &line[..] else { return Err(malformed()) };
        let text = String::from_utf8_lossy(body);
        let length = || text.parse::<usize>().map_err(|_| malformed());
        let mut elements = |count| (0..count).map(|_| Self::read(input)).collect::<io::Result<_>>();
        Ok(match (kind, body) {
            (b'+', _) => Self::Status(text.into()),
            (b'-', _) => Self::Error(text.into()),
            (b':', _) => Self::Int(text.parse().map_err(|_| malformed())?),
            (b',', _) => Self::Double(text.into()),
            (b'(', _) => Self::BigNumber(text.into()),
            (b'#', b"t" | b"f") => Self::Bool(body == b"t"),
            (b'_', b"") => Self::Null,
            (b'$', b"-1") => Self::NilBulk,
            (b'*', b"-1") => Self::NilArray,
            (b'*', _) => Self::Array(elements(length()?)?),
            (b'%', _) => Self::Map(elements(length()? * 2)?),
            (b'~', _) => Self::Set(elements(length()?)?),
            (b'>', _) => Self::Push(elements(length()?)?),
            (b'$' | b'=', _) => {
                let mut bytes = vec![0; length()? + 2];
                input.read_exact(&mut bytes)?;
                if bytes.split_off(bytes.len() - 2) != b"\r\n" {
                    return Err(malformed());
                }
                if *kind == b'$' { Self::Bulk(bytes) } else { Self::Verbatim(bytes) }
            }
            _ => return Err(malformed()),
        })
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(text) => write!(out, "+{text}"),
            Self::Error(text) => write!(out, "-{text:?}"),
            Self::Int(int) => write!(out, ":{int}"),
            Self::Bulk(bytes) => Escaped(bytes).fmt(out),
            Self::Array(items) => write!(out, "{items:?}"),
            Self::NilBulk => out.write_str("nil bulk"),
            Self::NilArray => out.write_str("nil array"),
            Self::Null => out.write_str("null"),
            Self::Bool(bool) => write!(out, "{bool}"),
            Self::Double(text) => write!(out, "double {text}"),
            Self::BigNumber(text) => write!(out, "big number {text}"),
            Self::Verbatim(bytes) => write!(out, "verbatim {:?}", Escaped(bytes)),
            Self::Map(items) => write!(out, "map {items:?}"),
            Self::Set(items) => write!(out, "set {items:?}"),
            Self::Push(items) => write!(out, "push {items:?}"),
        }
    }
}

/// Shows bytes in quotes, and only the ends of a long run.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Debug for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const END: usize = 30;
        let len = self.0.len();
        if len <= 3 * END {
            return write!(out, "\"{}\"", self.0.escape_ascii());
        }
        write!(out, "\"{}…{}\" ({len} bytes)", self.0[..END].escape_ascii(), self.0[len - END..].escape_ascii())
    }
}
