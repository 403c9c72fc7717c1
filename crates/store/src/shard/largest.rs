//! A shard's largest keys, known without a scan.
//!
//! For each measure a *roll* lists every key that is above its floor. A write that takes a key past the roll's gate adds
//! it, and a full roll is cut down to its largest, which raises both. Only a pass over the shard lowers the floor again.

use std::cmp::Reverse;

use super::{Place, Shard};
use crate::key::{Db, Hash};
use crate::value::Entry;

/// What a roll is cut down to, and when.
const KEPT: usize = 32;
const FULL: usize = 96;
/// Keys up to this size raise the gate even if they have shrunk or gone, so that a churn of them soon costs nothing.
/// So do larger ones that have shrunk only by one part in so many.
const SMALL: usize = 4096;
const LITTLE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Bytes,
    /// Of a collection. A string has none.
    Elements,
}

impl Measure {
    #[inline(always)]
    pub fn of(self, entry: Entry<'_>) -> usize {
        match self {
            Measure::Bytes => entry.footprint(),
            Measure::Elements => entry.collection().map_or(0, |contents| contents.len()),
        }
    }
}

#[derive(Default)]
pub(super) struct Roll {
    /// Never above the floor.
    gate: usize,
    floor: usize,
    /// A hash stands for that name in every database. With it is the size that it was listed at.
    listed: Vec<(Hash, usize)>,
    passes: u64,
}

impl Roll {
    /// Any that are underway will have no effect.
    pub fn end_passes(&mut self) {
        self.passes += 1;
    }

    pub fn clear(&mut self) {
        *self = Roll { passes: self.passes + 1, ..Roll::default() };
    }
}

/// A pass that has been begun.
#[derive(Clone, Copy)]
pub struct Pass(Measure, u64);

impl Shard {
    /// Follows any write that may have made a key larger. `old` may be too low.
    #[inline(always)]
    pub(super) fn resized(&mut self, place: Place, measure: Measure, old: usize, new: usize) {
        if self.passes_gate(measure, new) && !self.passes_gate(measure, old) {
            self.enrol_at(place, measure, new);
        }
    }

    #[inline(always)]
    pub(super) fn passes_gate(&self, measure: Measure, size: usize) -> bool {
        size > self.gate(measure)
    }

    #[inline(always)]
    pub(super) fn gate(&self, measure: Measure) -> usize {
        self.rolls[measure as usize].gate
    }

    /// The same for a write that has added no more than `bytes`, which spares most writes a look at their entry.
    #[inline(always)]
    pub(super) fn grown(&mut self, place: Place, bytes: i64) {
        if bytes > 0 {
            let new = self.entry(place).footprint();
            self.resized(place, Measure::Bytes, new.saturating_sub(bytes as usize), new);
        }
    }

    #[cold]
    #[inline(never)]
    fn enrol_at(&mut self, place: Place, measure: Measure, size: usize) {
        self.enrol(measure, self.hasher.key(self.entry(place).key()).hash, size);
    }

    #[cold]
    #[inline(never)]
    fn enrol(&mut self, measure: Measure, hash: Hash, size: usize) {
        let listed = &mut self.rolls[measure as usize].listed;
        if listed.last() == Some(&(hash, size)) {
            return;
        }
        listed.push((hash, size));
        if listed.len() < FULL {
            return;
        }
        let mut listed = std::mem::take(listed);
        listed.sort_unstable();
        listed.dedup_by_key(|(hash, _)| *hash);
        let mut peaks = Vec::new();
        listed.retain_mut(|(hash, size)| {
            let present = self.named_by(*hash).map(|(_, entry)| measure.of(entry)).max();
            let now = present.unwrap_or(0);
            peaks.push(if *size <= SMALL.max(now + now / LITTLE) { now.max(*size) } else { now });
            *size = now;
            present.is_some()
        });
        listed.sort_unstable_by_key(|&(_, size)| Reverse(size));
        peaks.sort_unstable_by_key(|&size| Reverse(size));
        let roll = &mut self.rolls[measure as usize];
        roll.gate = roll.gate.max(*peaks.get(KEPT).unwrap_or(&0));
        roll.floor = roll.floor.max(roll.gate);
        listed.truncate(KEPT);
        roll.listed = listed;
    }

    fn named_by(&self, hash: Hash) -> impl Iterator<Item = (Db, Entry<'_>)> {
        self.tables.iter().filter_map(move |table| Some((table.db, self.entry(self.find_by_hash(table.db, hash)?))))
    }

    /// Shows every key that is larger than the size that it returns, dead ones too, and may show others.
    pub fn largest<'a>(&'a self, measure: Measure, mut visit: impl FnMut(Db, Hash, Entry<'a>)) -> usize {
        let roll = &self.rolls[measure as usize];
        let mut hashes: Vec<_> = roll.listed.iter().map(|&(hash, _)| hash).collect();
        hashes.sort_unstable();
        hashes.dedup();
        hashes.into_iter().for_each(|hash| self.named_by(hash).for_each(|(db, entry)| visit(db, hash, entry)));
        roll.floor
    }

    /// Begins to lower the floor. Each of the shard's keys must then be given to [`Self::pass_by`].
    pub fn begin_pass(&mut self, measure: Measure) -> Pass {
        let roll = &mut self.rolls[measure as usize];
        (roll.gate, roll.passes) = (0, roll.passes + 1);
        Pass(measure, roll.passes)
    }

    pub fn pass_by(&mut self, Pass(measure, _): Pass, hash: Hash, size: usize) {
        if self.passes_gate(measure, size) {
            self.enrol(measure, hash, size);
        }
    }

    /// It has no effect if another pass has begun meanwhile.
    pub fn end_pass(&mut self, Pass(measure, number): Pass) {
        let roll = &mut self.rolls[measure as usize];
        if roll.passes == number {
            roll.floor = roll.gate;
        }
    }
}
