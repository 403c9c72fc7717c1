//! Changing part of a string, and writing large ones.
//!
//! A blob cannot be changed in place while it is shared, nor grow past its span. An edit then copies a slice of it into
//! its successor and has the command run again. All who wait work on that one copy, and whoever completes it swaps it
//! in and edits it under the same lock, so readers cannot starve them.

use std::ops::Range;
use std::sync::Arc;

use pages::{Account, BlobDraft, MAX_COPIED_AT_ONCE, Successor, Text};
use store::{Entry, Lease, Lifetime, Record, Value};

use super::effect::Effect;
use super::slot::MAX_LEASE_VALUE;
use super::{Expiry, Slot};
use crate::error::{Error, Outcome};
use crate::stats::Counter;

impl Slot<'_, '_> {
    /// Lets `change` write a range of the value, which is first created or padded with zeros as need be.
    pub fn edit<T>(&mut self, range: Range<usize>, change: impl FnOnce(&mut [u8]) -> T) -> Outcome<T> {
        let len = self.string_len()?.unwrap_or(0).max(range.end);
        self.prepare_edit(len)?;
        match self.entry().map(|entry| entry.lifetime()) {
            None => {
                self.set(&[], Expiry::Never)?;
                // Creating and editing are one change.
                self.keys.books.counters[Counter::Changes] -= 1;
            }
            Some(Lifetime { deadline: Some(deadline), lease }) if lease.is_lock() && len > MAX_LEASE_VALUE => {
                self.retime(Lifetime { deadline: Some(deadline), lease: Lease::None });
            }
            Some(_) => self.touch(),
        }
        self.store_plain();
        let (db, key, place) = (self.db, self.key.bytes, self.place.expect("the key was created"));
        let (place, result) = self.alter(|store, _| {
            let (place, value) = store.edit(place, len);
            (place, (place, change(&mut value[range.clone()])))
        });
        self.changed(|store| {
            let Value::String(text) = store.entry(place).value() else { unreachable!("it was edited") };
            Effect::Patch { db, key, offset: range.start, bytes: &text.bytes()[range.clone()] }
        });
        self.govern();
        Ok(result)
    }

    /// Makes sure that no edit of this command can fail or wait, if it leaves the string no longer than `len`.
    #[inline]
    pub fn prepare_edit(&mut self, len: usize) -> Outcome {
        self.keys.check_size(self.key.bytes, len, 0)?;
        if self.keys.has_quotas() {
            self.keys.enter_quota(self.key.bytes, self.growth(len))?;
        }
        if len <= MAX_COPIED_AT_ONCE { self.reserve(len) } else { self.prepare_large_edit(len) }
    }

    fn prepare_large_edit(&mut self, len: usize) -> Outcome {
        // A snapshot takes its share of the blob now, so that the copy which that calls for is made in slices.
        if let Some(place) = self.place {
            self.shard().store.preserve(place);
        }
        self.string_len()?;
        let Some(old) = self.entry().and_then(Entry::blob).filter(|blob| blob.bytes().len() > MAX_COPIED_AT_ONCE)
        else {
            return self.reserve(len);
        };
        let begun = old.next_capacity();
        // If another edit waits for a longer span, a change in place would spoil its copy.
        if Arc::strong_count(old) == 1 && len.max(begun) <= old.capacity() {
            return self.reserve(len);
        }
        let (old, shared) = (old.clone(), old.successor());
        if begun < len {
            self.reserve_copy(len, &shared)?;
        }
        let (mut successor, mut most) = (shared.lock(), BlobDraft::SLICE);
        successor.take_if(|draft| draft.capacity() < len);
        let draft = successor.get_or_insert_with(|| {
            let account = self.spare_account(old.bytes().len());
            // A copy that fits no account must not outlast this command.
            most = if account.is_some() { most } else { usize::MAX };
            BlobDraft::with_capacity(
                &self.keys.engine.pool,
                old.bytes().len(),
                len,
                account.unwrap_or(Account::Clients),
            )
        });
        draft.copy_some(old.bytes(), if self.keys.in_transaction { usize::MAX } else { most });
        let Some(new) = successor.take_if(|draft| draft.is_whole()).map(BlobDraft::finish) else {
            self.keys.awaited = Some(shared.clone());
            return Err(Error::NotYet);
        };
        let entry = self.entry().expect("it holds the old blob");
        let (lifetime, stamp) = (entry.lifetime(), entry.stamp());
        self.write(&Record { value: Value::String(Text::Blob(&new)), lifetime, stamp, edited: true }, 0);
        self.keys.books.settle(self.shard, self.keys.held.get_mut(self.shard));
        self.reserve(len)
    }

    /// Only the first to want a copy claims room for it, since one will do for all.
    fn reserve_copy(&mut self, len: usize, copy: &Arc<Successor>) -> Outcome {
        // A command that has been granted something holds the copy through its own claim.
        if Arc::strong_count(copy) > 1 && self.keys.granted == 0 && !self.keys.in_transaction {
            return Err(Error::NotYet);
        }
        let outcome = self.reserve(len);
        if let Err(Error::NeedsRoom(_)) = outcome {
            self.keys.awaited = Some(copy.clone());
        }
        outcome
    }

    /// An account that can spare `len` bytes for a string that is going to replace this key's.
    pub fn spare_account(&self, len: usize) -> Option<Account> {
        // What merely takes the old value's place should cost no key meanwhile.
        let is_passing = self.growth(len) < len / 2;
        if is_passing && self.keys.engine.client_memory() + len <= self.keys.limits.clients / 2 {
            return Some(Account::Clients);
        }
        (self.keys.data() + len as i64 <= self.keys.limits.data).then_some(Account::Data)
    }

    /// Gives the key a string that has had its room while it was written.
    pub fn set_drafted(&mut self, draft: BlobDraft, expiry: Expiry) -> Outcome {
        self.keys.enter_quota(self.key.bytes, self.growth(draft.capacity()))?;
        self.keys.granted = usize::MAX;
        self.set(draft.finish().bytes(), expiry)
    }
}
