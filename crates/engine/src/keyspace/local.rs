//! Keys that clients have written on a writable replica. No primary will say when they go, so their worker sees to it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use resp::Args;
use store::{Db, Entry, UnixMillis};

use super::Keyspace;
use crate::client::Pause;
use crate::command::{Command, Flags};
use crate::context::Step;

type Name = (Db, Arc<[u8]>);

#[derive(Default)]
pub(super) struct LocalKeys {
    deadlines: HashMap<Name, UnixMillis>,
    in_order: BTreeSet<(UnixMillis, Name)>,
}

impl Keyspace {
    /// Follows a client's write on a replica, whose keys are still locked.
    #[cold]
    pub fn note_local_write(&mut self, command: &Command, args: Args<'_>) {
        command.keys_in(args).for_each(|key| self.note_local_key(key));
    }

    /// The same for one key.
    pub fn note_local_key(&mut self, key: &[u8]) {
        let (deadline, name) = (self.find(key).and_then(Entry::deadline), (self.db, Arc::from(key)));
        let LocalKeys { deadlines, in_order } = &mut self.local_keys;
        deadlines.remove(&name).inspect(|&old| _ = in_order.remove(&(old, name.clone())));
        if let Some(deadline) = deadline {
            deadlines.insert(name.clone(), deadline);
            in_order.insert((deadline, name));
        }
    }

    /// Removes one of them that has died.
    pub fn expire_local_key(&mut self) -> Step {
        let is_due = |(deadline, _): &&(UnixMillis, Name)| *deadline < self.now && self.pause == Pause::Nothing;
        let Some((_, name)) = self.local_keys.in_order.first().filter(is_due).cloned() else { return Step::Done };
        self.books.quill.flags = Flags::WRITE;
        let is_done = self.with_keys([&*name.1], |keys| _ = keys.slot_in(name.0, &name.1)).is_some();
        self.books.quill.flags = Flags::empty();
        if !is_done {
            return Step::Blocked;
        }
        self.local_keys.in_order.pop_first();
        self.local_keys.deadlines.remove(&name);
        Step::More
    }
}
