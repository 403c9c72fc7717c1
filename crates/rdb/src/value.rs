//! Values: a type byte, and a body whose layout depends on it. A file puts the key between the two.

use crate::PayloadError;
use crate::encoding::Reader;

pub(crate) const TYPE_STRING: u8 = 0;

/// A decoded value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    String(Vec<u8>),
}

impl Value {
    pub(crate) fn read(type_byte: u8, body: &mut Reader<'_>) -> Result<Self, PayloadError> {
        let unsupported = match type_byte {
            TYPE_STRING => return body.string().map(Self::String),
            1 | 10 | 14 | 18 => "list",
            2 | 11 | 20 => "set",
            3 | 5 | 12 | 17 => "zset",
            4 | 9 | 13 | 16 | 22..=25 => "hash",
            6 | 7 => "module",
            15 | 19 | 21 | 26 | 27 => "stream",
            28 => "array",
            _ => return Err(PayloadError::BadFormat),
        };
        Err(PayloadError::UnsupportedType(unsupported))
    }
}
