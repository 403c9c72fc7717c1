//! The arguments of a native function, checked as Lua's own functions check theirs. The first is number 1.

use super::{Kind, Lua, Table};
use crate::fault::{Fault, Outcome};

impl<'a> Lua<'a> {
    #[inline]
    pub fn arguments(&self) -> i32 {
        self.arguments
    }

    /// `None` if there are not so many.
    #[inline]
    pub fn argument_kind(&self, number: i32) -> Option<Kind> {
        (number <= self.arguments).then(|| self.kind(number))
    }

    pub fn is_given(&self, number: i32) -> bool {
        self.argument_kind(number).is_some_and(|kind| kind != Kind::Nil)
    }

    pub fn require_argument(&self, number: i32) -> Outcome {
        self.argument_kind(number).map(drop).ok_or_else(|| Fault::argument(number, "value expected"))
    }

    #[inline]
    pub fn bytes_argument(&self, number: i32) -> Outcome<&'a [u8]> {
        let bytes = (1..=self.arguments).contains(&number).then(|| self.unbound_bytes(number)).flatten();
        bytes.ok_or_else(|| self.wrong_type(number, "string"))
    }

    #[inline]
    pub fn number_argument(&self, number: i32) -> Outcome<f64> {
        let is_number = number <= self.arguments && self.is_numeric(number);
        if is_number { Ok(self.number(number)) } else { Err(self.wrong_type(number, "number")) }
    }

    #[inline]
    pub fn integer_argument(&self, number: i32) -> Outcome<i64> {
        self.number_argument(number).map(crate::number::truncate)
    }

    pub fn optional_integer(&self, number: i32) -> Outcome<Option<i64>> {
        self.is_given(number).then(|| self.integer_argument(number)).transpose()
    }

    #[inline]
    pub fn table_argument(&self, number: i32) -> Outcome<Table> {
        self.table(number).filter(|_| number <= self.arguments).ok_or_else(|| self.wrong_type(number, "table"))
    }

    #[cold]
    pub fn wrong_type(&self, number: i32, expected: &str) -> Fault {
        let found = self.argument_kind(number).map_or("no value", Kind::name);
        Fault::argument(number, format!("{expected} expected, got {found}"))
    }
}
