//! Who waits for which key, in order of arrival.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use collections::Kind;
use store::{Db, Hash, Key};

use super::{Blocking, Waiter, Want};
use crate::keyspace::Keyspace;

/// About what it takes to be the only waiter for a key. Most of it is the smallest node of a B-tree.
pub(super) const LINE_MEMORY: usize = 400;
/// How many of the latest notes a new one is compared with. A repeat that is missed costs only time.
const RECENT_NOTES: usize = 16;

struct Line {
    db: Db,
    name: Arc<[u8]>,
    /// All that any of its waiters has wanted.
    want: Want,
    by_ticket: BTreeMap<u64, Arc<Waiter>>,
    /// How many of them the key's removal would wake.
    minding_removal: usize,
}

impl Line {
    fn is_for(&self, db: Db, name: &[u8]) -> bool {
        self.db == db && *self.name == *name
    }

    fn note(&self, is_removal: bool) -> Note {
        Note { db: self.db, name: self.name.clone(), is_removal, last_ticket: 0 }
    }
}

/// Says that a key which is waited for has changed.
pub(crate) struct Note {
    pub(super) db: Db,
    pub(super) name: Arc<[u8]>,
    pub(super) is_removal: bool,
    /// Waiters up to this one have had their chance.
    pub(super) last_ticket: u64,
}

pub(crate) type Notes = VecDeque<Note>;

/// One shard's lines. They are found by the hash that a write has at hand, so that other keys pay little.
#[derive(Default)]
pub(crate) struct Lines(BTreeMap<Hash, Vec<Line>>);

impl Lines {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn find(&self, db: Db, key: Key<'_>) -> Option<&Line> {
        self.0.get(&key.hash)?.iter().find(|line| line.is_for(db, key.bytes))
    }

    #[inline(always)]
    pub fn note_write(&self, db: Db, key: Key<'_>, notes: &mut Notes) {
        if !self.is_empty() {
            self.note(db, key, false, notes);
        }
    }

    pub fn note_removal(&self, db: Db, key: Key<'_>, notes: &mut Notes) {
        self.note(db, key, true, notes);
    }

    #[inline(never)]
    fn note(&self, db: Db, key: Key<'_>, is_removal: bool, notes: &mut Notes) {
        let Some(line) = self.find(db, key).filter(|line| !is_removal || line.want.is_met_by(None)) else { return };
        let is_repeat = |note: &Note| Arc::ptr_eq(&note.name, &line.name) && note.is_removal == is_removal;
        if !notes.iter().rev().take(RECENT_NOTES).any(is_repeat) {
            // A script can go round any number of keys for ever.
            if notes.len() == notes.capacity() && notes.len() > RECENT_NOTES {
                let mut seen = HashSet::new();
                notes.retain(|note| note.last_ticket > 0 || seen.insert((note.name.as_ptr(), note.is_removal)));
                notes.reserve(notes.len());
            }
            notes.push_back(line.note(is_removal));
        }
    }

    /// For a change to whole databases.
    pub fn note_all(&self, is_changed: impl Fn(Db) -> bool, notes: &mut Notes) {
        notes.extend(self.0.values().flatten().filter(|line| is_changed(line.db)).map(|line| line.note(false)));
    }

    /// The first waiter after a ticket, unless nobody in the line wants what the key holds.
    pub(super) fn next(&self, db: Db, key: Key<'_>, holds: Option<Kind>, after: u64) -> Option<Arc<Waiter>> {
        let line = self.find(db, key).filter(|line| line.want.is_met_by(holds))?;
        line.by_ticket.range(after + 1..).next().map(|(_, waiter)| waiter.clone())
    }

    fn join(&mut self, key: Key<'_>, waiter: &Arc<Waiter>, counts: &Blocking) {
        let lines = self.0.entry(key.hash).or_insert_with(|| Vec::with_capacity(1));
        let found = lines.iter().position(|line| line.is_for(waiter.db, key.bytes));
        let at = found.unwrap_or_else(|| {
            lines.push(Line {
                db: waiter.db,
                name: key.bytes.into(),
                want: waiter.want,
                by_ticket: BTreeMap::new(),
                minding_removal: 0,
            });
            counts.keys.fetch_add(1, Relaxed);
            lines.len() - 1
        });
        let line = &mut lines[at];
        line.want.0 |= waiter.want.0;
        if line.by_ticket.insert(waiter.ticket, waiter.clone()).is_none() && waiter.want.is_met_by(None) {
            line.minding_removal += 1;
            counts.keys_minding_removal.fetch_add((line.minding_removal == 1).into(), Relaxed);
        }
    }

    fn leave(&mut self, key: Key<'_>, waiter: &Waiter, counts: &Blocking) {
        let Some(lines) = self.0.get_mut(&key.hash) else { return };
        let Some(at) = lines.iter().position(|line| line.is_for(waiter.db, key.bytes)) else { return };
        let line = &mut lines[at];
        if line.by_ticket.remove(&waiter.ticket).is_some() && waiter.want.is_met_by(None) {
            line.minding_removal -= 1;
            counts.keys_minding_removal.fetch_sub((line.minding_removal == 0).into(), Relaxed);
        }
        if line.by_ticket.is_empty() {
            lines.swap_remove(at);
            counts.keys.fetch_sub(1, Relaxed);
        }
        if lines.is_empty() {
            self.0.remove(&key.hash);
        }
    }
}

impl Waiter {
    /// Has it called again, in its turn, as if the first of its keys had changed. No shard need be locked.
    pub(super) fn note_alarm(&self, notes: &mut Notes) {
        let Some(name) = self.keys.args().get(0) else { return };
        // The alarms of one line tend to ring together.
        let is_repeat = |note: &Note| note.db == self.db && *note.name == *name && note.last_ticket < self.ticket;
        if !notes.iter().rev().take(RECENT_NOTES).any(is_repeat) {
            notes.push_back(Note { db: self.db, name: name.into(), is_removal: false, last_ticket: 0 });
        }
    }
}

/// The waiter's keys must be locked.
impl Keyspace {
    pub(super) fn join_lines(&mut self, waiter: &Arc<Waiter>) {
        let counts = &self.engine.blocking.0;
        waiter.keys.args().iter().for_each(|name| self.with_lines(name, |lines, key| lines.join(key, waiter, counts)));
    }

    pub(super) fn leave_lines(&mut self, waiter: &Waiter) {
        let counts = &self.engine.blocking.0;
        waiter.keys.args().iter().for_each(|name| self.with_lines(name, |lines, key| lines.leave(key, waiter, counts)));
    }
}
