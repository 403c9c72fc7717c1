//! All that a stream has besides its entries, in one tree. So it is frozen, counted and freed as the entries are.
//!
//! A row's key is its table, and its name orders it there. Groups and consumers have numbers, which are never reused.
//!
//! | Table | Name | Value |
//! |---|---|---|
//! | Usual names | | The names |
//! | Deletions | | The greatest id deleted |
//! | Numbers | | The last one given out |
//! | Groups | Name | Number, last id, entries read, whether it has a queue |
//! | Tracking | | The window for tokens, and their counts |
//! | Tokens | Producer, token | Id |
//! | Their turns | Producer, turn | Token |
//! | Their ages | Time, producer, turn | |
//! | A group's consumers | Name | Number, time seen, time active |
//! | Their names | Number | Name |
//! | Its pending entries | Id | Consumer, time delivered, deliveries, turn in the queue |
//! | Their owners | Consumer, id | |
//! | Their queue | Stage, turn | Id |
//! | Those not yet queued | | The first id |
//! | Expiry | | When the oldest token expires |

use std::ops::Range;

use pages::Arena;

use super::code::{decode, encode};
use crate::tree::{Row, Tree};
use crate::{Cell, End};

#[derive(Clone, Copy)]
pub(super) struct Table(u64);

/// The most tables that a group has, or the stream itself.
const TABLES: u64 = 8;

impl Table {
    pub const USUAL: Table = Table(0);
    pub const DELETIONS: Table = Table(1);
    const NUMBERS: Table = Table(2);
    pub const GROUPS: Table = Table(3);
    pub const TRACKING: Table = Table(4);
    pub const TOKENS: Table = Table(5);
    pub const TURNS: Table = Table(6);
    pub const AGES: Table = Table(7);
    /// It comes last of all, so that each write can look for it without a search.
    pub const EXPIRY: Table = Table(u64::MAX);

    pub fn consumers(group: u64) -> Table {
        Table(group * TABLES)
    }

    pub fn names(group: u64) -> Table {
        Table(group * TABLES + 1)
    }

    pub fn pending(group: u64) -> Table {
        Table(group * TABLES + 2)
    }

    pub fn owners(group: u64) -> Table {
        Table(group * TABLES + 3)
    }

    pub fn queue(group: u64) -> Table {
        Table(group * TABLES + 4)
    }

    pub fn unqueued(group: u64) -> Table {
        Table(group * TABLES + 5)
    }
}

#[derive(Clone, Default)]
pub(super) struct Tables(pub Tree<2>);

impl Tables {
    #[inline(always)]
    pub fn usual_names(&self) -> &[u8] {
        self.0.outermost(End::Front).filter(|row| row.key == Table::USUAL.0).map_or(&[], |row| row.cells[1].bytes())
    }

    #[inline(always)]
    pub fn token_expiry(&self) -> Option<i64> {
        let row = self.0.outermost(End::Back).filter(|row| row.key == Table::EXPIRY.0)?;
        Some(decode::<1>(row.cells[1].bytes())[0] as i64)
    }

    #[inline]
    pub fn get(&self, table: Table, name: &[u8]) -> Option<&[u8]> {
        self.0.seek(table.0, name).1.map(|row| row.cells[1].bytes())
    }

    /// How many rows of any table come before this one.
    pub fn rank(&self, table: Table, name: &[u8]) -> usize {
        self.0.rank(self.0.seek(table.0, name).0)
    }

    /// The ranks of a table's rows from one name to another, both included.
    pub fn between(&self, table: Table, first: &[u8], last: &[u8]) -> Range<usize> {
        let (start, (spot, found)) = (self.rank(table, first), self.0.seek(table.0, last));
        start..start.max(self.0.rank(spot) + usize::from(found.is_some()))
    }

    pub fn all(&self, table: Table) -> Range<usize> {
        self.0.rank_of_key(table.0)..self.0.rank_of_key(table.0 + 1)
    }

    /// Names and values.
    pub fn rows(&self, ranks: Range<usize>, from: End) -> impl ExactSizeIterator<Item = [&[u8]; 2]> {
        let mut rows = self.0.rows(ranks.clone(), from);
        ranks.map(move |_| rows.next().expect("the ranks are of rows").cells.map(Cell::bytes))
    }

    /// Adds a row or changes its value. `old` is shown the value that it had.
    pub fn swap<T>(
        &mut self,
        arena: &Arena,
        table: Table,
        [name, value]: [&[u8]; 2],
        old: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let (spot, found) = self.0.seek(table.0, name);
        let row = Row { key: table.0, cells: [name.into(), value.into()] };
        let Some(found) = found else {
            self.0.insert_ordered(arena, spot, &row);
            return None;
        };
        let seen = old(&found.cells[1]);
        match found.cells[1].inline() {
            Some(old) if old == value => {}
            Some(old) if old.len() == value.len() => self.0.value_mut(arena, spot, value.len()).copy_from_slice(value),
            _ => self.0.replace(arena, spot, &row),
        }
        Some(seen)
    }

    pub fn put(&mut self, arena: &Arena, table: Table, name: &[u8], value: &[u8]) {
        self.swap(arena, table, [name, value], |_| ());
    }

    /// Removes a row. `old` is shown the value that it had.
    pub fn remove<T>(&mut self, arena: &Arena, table: Table, name: &[u8], old: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (spot, found) = self.0.seek(table.0, name);
        let seen = old(&found?.cells[1]);
        self.0.remove(arena, spot);
        Some(seen)
    }

    /// Empties a group's tables, in a time that does not depend on their size.
    pub fn clear_group(&mut self, arena: &Arena, group: u64) {
        self.0.remove_range(arena, self.all(Table::consumers(group)).start..self.all(Table::unqueued(group)).end);
    }

    /// A number that is new, and not zero.
    pub fn next_number(&mut self, arena: &Arena) -> u64 {
        let [last] = decode(self.get(Table::NUMBERS, b"").unwrap_or_default());
        self.put(arena, Table::NUMBERS, b"", &encode([last + 1]));
        last + 1
    }
}
