//! One connection's tracking.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU8, AtomicU64};

use bitflags::bitflags;
use resp::Args;

use super::Tracking;
use super::broadcast::{ByPrefix, check_overlaps};
use crate::client::{Client, Gauge, Session};
use crate::command::{Command, Scope};
use crate::context::Context;
use crate::engine::Engine;
use crate::error::Outcome;

/// A client that has left stays in memory until its last item goes. That weighs as much as this many items.
const ITEMS_PER_CLIENT: isize = 32;

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Mode: u8 {
        const ON = 1;
        const BCAST = 1 << 1;
        const OPTIN = 1 << 2;
        const OPTOUT = 1 << 3;
        const NOLOOP = 1 << 4;
        const BROKEN_REDIRECT = 1 << 5;
    }
}

/// A connection's tracking, as every worker can see it. A worker that finds the client in a shard has taken that
/// shard's lock since these were set.
#[derive(Default)]
pub(crate) struct Tracked {
    mode: AtomicU8,
    /// The id of the client that gets its messages, or zero.
    redirect: AtomicU64,
    /// How many items it has added to the table.
    items: AtomicIsize,
    /// What its prefixes take of the clients' account.
    pub prefix_bytes: Gauge,
}

impl Tracked {
    pub fn mode(&self) -> Mode {
        Mode::from_bits_retain(self.mode.load(Relaxed))
    }

    pub fn is_on(&self) -> bool {
        self.mode().contains(Mode::ON)
    }

    pub fn follows_reads(&self) -> bool {
        self.mode() & (Mode::ON | Mode::BCAST) == Mode::ON
    }

    /// Its letters among the flags of `CLIENT LIST`.
    pub fn flags(&self) -> &'static str {
        let mode = self.mode();
        match (mode.contains(Mode::BROKEN_REDIRECT), mode.contains(Mode::BCAST)) {
            _ if !mode.contains(Mode::ON) => "",
            (false, false) => "t",
            (true, false) => "tR",
            (false, true) => "tB",
            (true, true) => "tRB",
        }
    }

    /// As `CLIENT GETREDIR` gives it.
    pub fn redirection(&self) -> i64 {
        if self.is_on() { self.redirect.load(Relaxed) as i64 } else { -1 }
    }

    pub(super) fn redirect(&self) -> Option<u64> {
        Some(self.redirect.load(Relaxed)).filter(|&id| id != 0)
    }

    pub(super) fn note_broken_redirect(&self) {
        _ = self.mode.fetch_update(Relaxed, Relaxed, |mode| (mode != 0).then_some(mode | Mode::BROKEN_REDIRECT.bits()));
    }

    pub(super) fn count_item(&self) {
        self.items.fetch_add(1, Relaxed);
    }
}

impl Client {
    pub(super) fn hears_of_writes_by(&self, writer: Option<u64>) -> bool {
        writer != Some(self.id) || !self.tracked.mode().contains(Mode::NOLOOP)
    }
}

/// A connection's tracking, as its own worker knows it.
#[derive(Default)]
pub(crate) struct Tracker(Option<Box<State>>);

struct State {
    engine: &'static Engine,
    prefixes: ByPrefix<()>,
    /// `CLIENT CACHING` has made an exception of the running command, or of the next.
    is_excepted: bool,
}

impl Tracker {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn prefixes(&self) -> Vec<&[u8]> {
        self.0.iter().flat_map(|state| state.prefixes.keys()).map(|prefix| &**prefix).collect()
    }

    pub fn is_excepted(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.is_excepted)
    }

    pub fn make_exception(&mut self) {
        self.0.iter_mut().for_each(|state| state.is_excepted = true);
    }
}

impl Tracking {
    /// Turns a connection's tracking off.
    pub fn leave(&self, session: &mut Session) {
        let (Some(state), client) = (session.tracker.0.take(), &session.client) else { return };
        client.tracked.mode.store(0, Relaxed);
        self.clients.fetch_sub(1, Relaxed);
        state.prefixes.keys().for_each(|prefix| self.followers.0.write().remove(state.engine, prefix, client));
        if let items @ 1.. = client.tracked.items.swap(0, Relaxed) {
            self.stale.fetch_add(items + ITEMS_PER_CLIENT, Relaxed);
        }
    }
}

impl Context<'_> {
    /// Turns tracking on, or changes its options and adds to its prefixes. No prefix stands for the empty one.
    pub fn start_tracking(&mut self, mode: Mode, redirect: Option<u64>, prefixes: &[&[u8]]) -> Outcome {
        let (engine, Session { tracker, client, .. }) = (self.engine, &mut *self.session);
        let given = prefixes;
        let prefixes = if mode.contains(Mode::BCAST) && prefixes.is_empty() { &[&b""[..]] } else { prefixes };
        if !prefixes.is_empty() {
            engine.tracking.followers.0.read().check_room(prefixes, &self.keys.limits)?;
        }
        // This copies the prefixes, so it comes after they are known to fit.
        check_overlaps(tracker.0.as_ref().map_or(&ByPrefix::new(), |state| &state.prefixes), given)?;
        let state = tracker.0.get_or_insert_with(|| {
            engine.tracking.clients.fetch_add(1, Relaxed);
            Box::new(State { engine, prefixes: ByPrefix::new(), is_excepted: false })
        });
        client.tracked.redirect.store(redirect.unwrap_or(0), Relaxed);
        client.tracked.mode.store((mode | Mode::ON).bits(), Relaxed);
        for &prefix in prefixes {
            if state.prefixes.insert(prefix.into(), ()).is_none() {
                engine.tracking.followers.0.write().add(engine, prefix, client);
            }
        }
        Ok(())
    }

    /// Uses up `CLIENT CACHING`, which lasts for one command or for a whole transaction.
    pub fn spend_caching(&mut self) {
        if let Some(state) = &mut self.session.tracker.0 {
            state.is_excepted &= self.session.transaction.is_some();
        }
    }
}

/// These are called only for a connection whose tracking is on.
impl Context<'_> {
    /// Comes before each command that the client sent runs.
    pub fn begin_tracked(&mut self) {
        let Session { client, last_command, transaction, .. } = &*self.session;
        let mut commands = transaction.iter().flat_map(|it| &it.queue).map(|(command, _)| command).chain(last_command);
        // Redis broadcasts a script's writes even to its caller under NOLOOP, and a cache may count on that.
        let is_anonymous = client.tracked.mode().contains(Mode::BCAST) && commands.any(|it| it.scope == Scope::Script);
        self.keys.books.writer = Some(client.id).filter(|_| !is_anonymous);
    }

    /// Comes after each handler, those inside transactions and scripts too, while its shards are locked.
    pub fn track(&mut self, command: &Command, args: Args<'_>) {
        let Session { tracker, client, .. } = &*self.session;
        let unwanted = Mode::BCAST | if tracker.is_excepted() { Mode::OPTOUT } else { Mode::OPTIN };
        if !client.tracked.mode().intersects(unwanted) {
            self.keys.remember_reads(client, command, args);
        }
    }

    /// Closes what [`Self::begin_tracked`] opened. A command that has not run is going to be tried again.
    pub fn end_tracked(&mut self, command: &Command, has_run: bool) {
        self.keys.books.writer = None;
        if has_run && !command.name.starts_with("client|") {
            self.spend_caching();
        }
    }
}
