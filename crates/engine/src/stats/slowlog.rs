//! The commands that took longest.

use std::collections::VecDeque;
use std::time::Duration;

use resp::Args;
use store::UnixMillis;

use crate::client::Client;
use crate::command::{Command, Flags};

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
        let shown = if args.len() > MAX_WORDS { MAX_WORDS - 1 } else { args.len() };
        let mut words: Vec<_> = args.iter().take(shown).map(shorten).collect();
        if command.is(Flags::SECRET) {
            redact(command, &mut words);
        }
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

/// Hides what follows each word that announces a secret, whether or not the command made sense.
fn redact(command: &Command, words: &mut [Vec<u8>]) {
    let mut hidden = 0usize;
    for word in words {
        let announced = match word.to_ascii_lowercase().as_slice() {
            b"auth" if command.name == "auth" => usize::MAX,
            b"auth" => 2,
            name if name.ends_with(b"pass") || name.ends_with(b"auth") || name.ends_with(b"user") => 1,
            _ => 0,
        };
        if hidden > 0 {
            *word = b"(redacted)".to_vec();
        }
        // A hidden word still announces, since the word that hid it may have been only a value that looks like a name.
        hidden = announced.max(hidden.saturating_sub(1));
    }
}
