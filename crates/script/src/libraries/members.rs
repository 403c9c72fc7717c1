//! Puts the members of encoded tables in a fixed order.
//!
//! LuaJIT's order depends on when each key's string was made, but scripts compare and hash what they encode. So the
//! members are written as they come, and then sorted by the slot that Lua 5.1 gives each key. That is also Redis's
//! order, unless keys collide.

use std::ops::Range;

use super::BYTES_PER_STEP;
use crate::fault::Outcome;
use crate::lua::{Kind, Lua};

/// Only so much of a key is hashed.
const HASHED_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    Number(i64),
    Hash(u32),
}

impl Rank {
    /// Of the key that lies below its value.
    #[inline]
    pub fn of_key(lua: &Lua<'_>) -> Rank {
        Rank::of(lua, -2)
    }

    #[inline]
    pub fn of(lua: &Lua<'_>, slot: i32) -> Rank {
        if lua.kind(slot) != Kind::String {
            return Rank::Number(lua.number(slot) as i64);
        }
        let key = lua.bytes(slot);
        let mix = |hash: u32, &byte: &u8| hash ^ (hash << 5).wrapping_add(hash >> 2).wrapping_add(byte.into());
        Rank::Hash(key.iter().rev().take(HASHED_BYTES).fold(key.len() as u32, mix))
    }

    /// Its place in a table of so many entries.
    #[inline]
    pub fn among(self, entries: usize) -> Rank {
        if let Rank::Hash(hash) = self { Rank::Hash(hash & (entries.next_power_of_two() as u32 - 1)) } else { self }
    }
}

/// The members of all the tables that are being written, outermost first.
#[derive(Default)]
pub(super) struct Members(Vec<(Rank, Range<usize>)>);

impl Members {
    /// Marks the start of a table.
    pub fn open(&self) -> usize {
        self.0.len()
    }

    /// A table's members follow each other in the output without gaps.
    #[inline]
    pub fn add(&mut self, rank: Rank, bytes: Range<usize>) {
        self.0.push((rank, bytes));
    }

    /// Reorders the members added since `mark`, which are the end of `out`.
    pub fn close(&mut self, lua: &mut Lua<'_>, mark: usize, out: &mut Vec<u8>) -> Outcome {
        let members = &mut self.0[mark..];
        if let [(_, first), _, ..] = members {
            let (start, end, entries) = (first.start, out.len(), members.len());
            lua.afford(2 * end - start)?;
            lua.context.work((end - start) / BYTES_PER_STEP)?;
            let place = |rank: Rank| rank.among(entries);
            members.sort_unstable_by(|(left, left_bytes), (right, right_bytes)| {
                place(*left).cmp(&place(*right)).then_with(|| out[left_bytes.clone()].cmp(&out[right_bytes.clone()]))
            });
            members.iter().for_each(|(_, bytes)| out.extend_from_within(bytes.clone()));
            out.drain(start..end);
        }
        self.0.truncate(mark);
        Ok(())
    }
}
