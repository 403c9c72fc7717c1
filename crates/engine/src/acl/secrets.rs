//! Keeping passwords out of what others can read.

use resp::{Args, OwnedArgs};

use crate::command::{Command, Flags};

pub(super) const REDACTED: &[u8] = b"(redacted)";

/// A call's words with its secrets blanked out, if it may have any. The call need not make sense.
pub(crate) fn redacted(command: &Command, args: Args<'_>) -> Option<OwnedArgs> {
    if !command.is(Flags::SECRET) {
        return None;
    }
    let (mut words, mut hidden) = (OwnedArgs::default(), 0usize);
    for (at, word) in args.iter().enumerate() {
        words.push(if hidden > 0 { REDACTED } else { word });
        // A hidden word still announces, since the word that hid it may have been only a value that looks like a name.
        hidden = announced(command, at, word).max(hidden.saturating_sub(1));
    }
    Some(words)
}

/// How many secret words follow this one.
fn announced(command: &Command, at: usize, word: &[u8]) -> usize {
    let is = |name: &str| word.eq_ignore_ascii_case(name.as_bytes());
    let ends_in = |end: &[u8; 4]| word.last_chunk::<4>().is_some_and(|last| last.eq_ignore_ascii_case(end));
    match command.name {
        "hello" => 2 * usize::from(is("auth")),
        "migrate" => usize::from(is("auth")) + 2 * usize::from(is("auth2")),
        "config|set" => [b"pass", b"auth", b"user"].into_iter().any(ends_in).into(),
        // Of any other command, only the name is shown.
        name if at == name.matches('|').count() => usize::MAX,
        _ => 0,
    }
}
