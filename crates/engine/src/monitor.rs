//! `MONITOR`: showing commands as they run.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use resp::{Args, Reply};

use crate::acl::redacted;
use crate::client::{Client, Session};
use crate::command::{Command, Flags};
use crate::context::Context;

/// A long word is quoted this much at a time, since that can make it four times as long.
const QUOTED_AT_ONCE: usize = 16 * 1024;

#[derive(Default)]
pub(crate) struct Monitors {
    any: AtomicBool,
    /// It is locked while a line is posted, so all monitors see one order.
    clients: Mutex<Vec<Arc<Client>>>,
}

impl Monitors {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub fn join(&self, session: &mut Session) {
        session.is_monitor = true;
        session.client.is_monitor.store(true, Relaxed);
        let mut clients = self.clients.lock();
        clients.push(session.client.clone());
        self.any.store(true, Relaxed);
    }

    pub fn leave(&self, session: &mut Session) {
        if mem::take(&mut session.is_monitor) {
            session.client.is_monitor.store(false, Relaxed);
            let mut clients = self.clients.lock();
            clients.retain(|client| client.id != session.client.id);
            self.any.store(!clients.is_empty(), Relaxed);
        }
    }
}

impl Context<'_> {
    /// Shows a call to the monitors, unless it is one for operators.
    pub fn show_to_monitors(&mut self, command: &Command, args: Args<'_>) {
        if command.is(Flags::ADMIN) {
            return;
        }
        let redacted = redacted(command, args);
        let args = redacted.as_ref().map_or(args, |redacted| redacted.args());
        let peer = &self.session.client.peer;
        let (scheme, source) = match peer.address.strip_suffix(":0") {
            _ if self.session.is_in_script => ("", "lua"),
            Some(path) if peer.is_unix => ("unix:", path),
            _ => ("", &peer.address[..]),
        };
        let monitors = self.engine.monitors.clients.lock();
        // The engine's clock has only milliseconds.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let head = format!("+{}.{:06} [{} {scheme}{source}]", now.as_secs(), now.subsec_micros(), self.session.db);
        for monitor in monitors.iter() {
            self.keys.books.post.send(monitor, |frames| write_line(frames, &head, args));
        }
    }
}

fn write_line(frames: &mut Reply, head: &str, args: Args<'_>) {
    frames.encoded(head.as_bytes());
    for word in args.iter() {
        frames.encoded(b" \"");
        for quoted in word.chunks(QUOTED_AT_ONCE).map(resp::quote) {
            frames.encoded(&quoted.as_bytes()[1..quoted.len() - 1]);
        }
        frames.encoded(b"\"");
    }
    frames.encoded(b"\r\n");
}

#[cfg(test)]
mod tests {
    use crate::Peer;
    use crate::testing::Rig;

    #[test]
    fn a_long_word_is_quoted_whole_and_a_unix_socket_is_named() {
        let mut rig = Rig::new("");
        rig.connections[0] = rig.executor.connect(Peer { address: "/s:0".into(), is_unix: true, ..Peer::default() });
        rig.call_on(1, "MONITOR");
        rig.call_with(&[b"EXISTS", &b"a\xff".repeat(20_000)]);
        let expected = format!("[0 unix:/s] \"EXISTS\" \"{}\"", "a\\xff".repeat(20_000));
        assert_eq!(rig.answer(1).split_once(' ').unwrap().1, expected);
    }

    #[test]
    fn reset_ends_the_watch() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("MONITOR\nGET k"), "+OK -ERR Replica can't interact with the keyspace");
        assert_eq!(rig.call("RESET\nGET k"), "+RESET $-1");
        assert!(!rig.executor.engine.monitors.any());
    }
}
