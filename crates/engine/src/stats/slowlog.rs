//! The commands that took longest.

use std::collections::VecDeque;
use std::time::Duration;

use resp::{Args, OwnedArgs};
use store::UnixMillis;

use crate::acl::redacted;
use crate::client::Client;
use crate::command::Command;

/// As in Redis, an entry keeps this many words and this much of each.
const MAX_WORDS: usize = 32;
const MAX_WORD: usize = 128;

pub(crate) struct SlowCommand {
    pub id: u64,
    pub at: UnixMillis,
    pub took: Duration,
    pub words: Vec<Vec<u8>>,
    pub address: String,
    pub client_name: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct SlowLog {
    /// Newest first.
    pub entries: VecDeque<SlowCommand>,
    next_id: u64,
}

impl SlowLog {
    pub fn push(&mut self, command: &Command, args: Args<'_>, took: Duration, at: UnixMillis, client: &Client) {
        let redacted = redacted(command, args);
        let args = redacted.as_ref().map_or(args, OwnedArgs::args);
        let shown = if args.len() > MAX_WORDS { MAX_WORDS - 1 } else { args.len() };
        let mut words: Vec<_> = args.iter().take(shown).map(shorten).collect();
        if shown < args.len() {
            words.push(format!("... ({} more arguments)", args.len() - shown).into_bytes());
        }
        let (address, client_name) = (client.peer.address.clone(), client.labels.lock().name.clone());
        self.entries.push_front(SlowCommand { id: self.next_id, at, took, words, address, client_name });
        self.next_id += 1;
    }
}

fn shorten(word: &[u8]) -> Vec<u8> {
    match word.split_at_checked(MAX_WORD) {
        Some((start, rest @ [_, ..])) => [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
        _ => word.to_vec(),
    }
}
