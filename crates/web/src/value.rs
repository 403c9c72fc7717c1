//! Replies in RESP2. Whatever is missing from one reads as null, so no page depends on its shape.

use std::io::{self, BufRead, ErrorKind, Read};

#[derive(Debug, PartialEq)]
pub enum Value {
    Null,
    Error(String),
    /// A string or a number.
    Bytes(Vec<u8>),
    /// A map has its names and values in turn.
    List(Vec<Value>),
}

impl Value {
    pub fn read(input: &mut impl BufRead) -> io::Result<Value> {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line)?;
        let [kind, body @ .., b'\r', b'\n'] = &line[..] else { return Err(ErrorKind::UnexpectedEof.into()) };
        Ok(match (kind, resp::parse_i64(body).and_then(|length| u64::try_from(length).ok())) {
            (b'-', _) => Value::Error(String::from_utf8_lossy(body).into()),
            (b'+' | b':', _) => Value::Bytes(body.into()),
            (b'*', Some(length)) => Value::List((0..length).map(|_| Value::read(input)).collect::<io::Result<_>>()?),
            (b'$', Some(length)) => {
                let mut bytes = Vec::new();
                input.by_ref().take(length).read_to_end(&mut bytes)?;
                input.read_exact(&mut [0; 2])?;
                Value::Bytes(bytes)
            }
            _ => Value::Null,
        })
    }

    pub fn is_null(&self) -> bool {
        *self == Value::Null
    }

    pub fn items(&self) -> &[Value] {
        if let Value::List(items) = self { items } else { &[] }
    }

    pub fn bytes(&self) -> &[u8] {
        if let Value::Bytes(bytes) = self { bytes } else { &[] }
    }

    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).unwrap_or_default()
    }

    pub fn number(&self) -> Option<f64> {
        number(self.text())
    }

    /// A number that is always there.
    pub fn figure(&self) -> f64 {
        self.number().unwrap_or_default()
    }

    pub fn is_true(&self) -> bool {
        self.text() == "1"
    }
}

impl std::ops::Index<&str> for Value {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        let mut pairs = self.items().as_chunks().0.iter();
        pairs.find(|[name, _]| name.text() == field).map_or(&Value::Null, |[_, value]| value)
    }
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// The value of `name` in a list such as `keys=3,expires=2`, or in a line of `CLIENT LIST`.
pub fn part<'a>(list: &'a str, separator: char, name: &str) -> &'a str {
    list.split(separator).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
}

pub fn numeric_part(list: &str, separator: char, name: &str) -> f64 {
    number(part(list, separator, name)).unwrap_or_default()
}

/// The text of `INFO`.
#[derive(Default)]
pub struct Info(String);

impl From<Value> for Info {
    fn from(reply: Value) -> Info {
        Info(String::from_utf8_lossy(reply.bytes()).into())
    }
}

impl Info {
    /// The fields whose names begin so, each with the rest of its name.
    pub fn family(&self, prefix: &str) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(move |line| line.strip_prefix(prefix)?.rsplit_once(':'))
    }

    pub fn text(&self, field: &str) -> &str {
        self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default()
    }

    pub fn number(&self, field: &str) -> Option<f64> {
        number(self.text(field))
    }

    pub fn figure(&self, field: &str) -> f64 {
        self.number(field).unwrap_or_default()
    }

    /// The part of the memory that its limit applies to.
    pub fn data(&self) -> f64 {
        self.figure("used_memory") - self.figure("mem_not_counted_for_evict")
    }

    /// `keys` or `expires`, over all databases.
    pub fn total(&self, name: &str) -> f64 {
        self.family("db").fold(0.0, |sum, (_, counts)| sum + numeric_part(counts, ',', name))
    }
}
