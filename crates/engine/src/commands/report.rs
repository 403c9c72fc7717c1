//! Replies that are nested maps and lists.

use resp::Reply;
use store::UnixMillis;

pub(super) enum Report {
    Null,
    Bool(bool),
    Integer(i64),
    Ratio(f64),
    Bytes(Vec<u8>),
    List(Vec<Report>),
    Map(Vec<(&'static str, Report)>),
}

/// A map: `report! { "name" => value, … }`.
macro_rules! report {
    ($($name:literal => $value:expr),* $(,)?) => {
        $crate::commands::report::Report::Map(vec![$(($name, $value.into())),*])
    };
}
pub(super) use report;

impl Report {
    /// An estimate of a whole number.
    pub fn rounded(value: impl Into<f64>) -> Report {
        Report::Integer(value.into().round() as i64)
    }

    /// To four places, or null if `whole` is nothing.
    pub fn share(part: f64, whole: f64) -> Report {
        if whole > 0.0 { Report::Ratio((part / whole * 1e4).round() / 1e4) } else { Report::Null }
    }

    /// The fields of two maps.
    pub fn and(self, more: Report) -> Report {
        let (Report::Map(mut fields), Report::Map(more)) = (self, more) else { unreachable!("both are maps") };
        fields.extend(more);
        Report::Map(fields)
    }

    pub fn write(&self, reply: &mut Reply) {
        match self {
            Report::Null => reply.null(),
            Report::Bool(value) => reply.boolean(*value),
            Report::Integer(value) => reply.integer(*value),
            Report::Ratio(value) => reply.double(*value),
            Report::Bytes(bytes) => reply.bulk(bytes),
            Report::List(items) => {
                reply.array(items.len());
                items.iter().for_each(|item| item.write(reply));
            }
            Report::Map(fields) => {
                reply.map(fields.len());
                for (name, value) in fields {
                    reply.bulk(name.as_bytes());
                    value.write(reply);
                }
            }
        }
    }
}

macro_rules! from {
    ($($type:ty => |$value:ident| $report:expr;)*) => {
        $(impl From<$type> for Report {
            fn from($value: $type) -> Report {
                $report
            }
        })*
    };
}

from! {
    bool => |value| Report::Bool(value);
    i64 => |value| Report::Integer(value);
    u16 => |value| Report::Integer(value.into());
    u64 => |value| Report::Integer(value as i64);
    usize => |value| Report::Integer(value as i64);
    UnixMillis => |value| Report::Integer(value.0);
    &[u8] => |value| Report::Bytes(value.into());
    &str => |value| Report::Bytes(value.into());
}

impl<T: Into<Report>> From<Option<T>> for Report {
    fn from(value: Option<T>) -> Report {
        value.map_or(Report::Null, T::into)
    }
}

impl FromIterator<Report> for Report {
    fn from_iter<I: IntoIterator<Item = Report>>(items: I) -> Report {
        Report::List(items.into_iter().collect())
    }
}
