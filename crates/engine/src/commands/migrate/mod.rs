//! `MIGRATE`: moving keys to another server while this one goes on serving them.
//!
//! It works in *rounds*. The keys are frozen, a thread delivers them, and then each is deleted if it still is what was
//! delivered. One that has changed is delivered again, and one that has gone is deleted at the target too.

mod couriers;
mod delivery;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use collections::{Hash, Kind};
use config::Address;
use resp::Args;
use store::{Entry, UnixMillis};

pub(crate) use self::couriers::Migrations;
use self::couriers::Ticket;
use self::delivery::{Fault, Receipt};
use super::arguments::{integer, is};
use super::derived::{Source, Version};
use crate::command::{Command, KeySpec, KeyUse, Search, TABLE, flags, tips};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};
use crate::keyspace::Keyspace;

/// How often a key is delivered before it is taken to change too fast for that.
const MOST_DELIVERIES: u32 = 5;
/// What a timeout of zero or less stands for.
const DEFAULT_TIMEOUT_MILLIS: u64 = 1000;
const MOVED: KeyUse = flags!(KeyUse: RW ACCESS DELETE);

const KEPT_CHANGING: Error = Error::Said(
    "ERR A key changed each time that it was sent, so it stays here. Inside MULTI, MIGRATE makes its writers wait",
);

pub(super) const COMMANDS: &[Command] = &[Command::new("migrate", -6, migrate)
    .flags(flags!(Flags: WRITE SECRET))
    .categories(flags!(Categories: KEYSPACE DANGEROUS))
    .keys(&[
        KeySpec::new(3, Search::UnlessListed, MOVED),
        KeySpec::new(6, Search::Listed, MOVED.union(KeyUse::INCOMPLETE)),
    ])
    .tips(tips::VARYING)
    .docs(
        "host port key database timeout [COPY] [REPLACE] [AUTH password|AUTH2 username password] [KEYS key [key ...]]",
        "Moves keys to another server, without holding up other clients.",
    )];

/// A connection is used again only for the same, so nobody comes by another's rights at the target.
#[derive(Clone, PartialEq, Eq)]
struct Target {
    address: Address,
    /// The arguments of `AUTH`, or none.
    credentials: Vec<Box<[u8]>>,
    /// The revision of the settings of TLS, if that is used.
    tls: Option<u64>,
}

/// What stays the same from round to round.
struct Route {
    target: Target,
    db: i64,
    timeout: Duration,
    _ticket: Ticket,
}

/// A key at the start of a round. One that is missing is to be deleted at the target.
struct Cargo {
    name: Box<[u8]>,
    version: Version,
    deadline: Option<UnixMillis>,
}

impl Cargo {
    fn of(name: &[u8], entry: Option<Entry<'_>>) -> Cargo {
        Cargo { name: name.into(), version: Version::of(Source::of(entry)), deadline: entry.and_then(Entry::deadline) }
    }

    fn is_withdrawal(&self) -> bool {
        matches!(self.version, Version::Missing)
    }

    fn is_still(&self, entry: Option<Entry<'_>>) -> bool {
        self.version.is_still(Source::of(entry)) && self.deadline == entry.and_then(Entry::deadline)
    }
}

struct Round {
    route: Arc<Route>,
    cargo: Vec<Cargo>,
    replaces: bool,
}

#[derive(Default)]
struct Options<'a> {
    copies: bool,
    replaces: bool,
    credentials: Vec<Box<[u8]>>,
    listed: Option<Args<'a>>,
}

impl Options<'_> {
    fn parse(args: Args<'_>) -> Outcome<Options<'_>> {
        let (mut options, mut at) = (Options::default(), 6);
        while let Some(word) = args.get(at) {
            at += 1;
            if is(word, "COPY") {
                options.copies = true;
            } else if is(word, "REPLACE") {
                options.replaces = true;
            } else if is(word, "AUTH") || is(word, "AUTH2") {
                let places = at..at + if is(word, "AUTH") { 1 } else { 2 };
                at = places.end;
                options.credentials =
                    places.map(|at| args.get(at).map(Box::from).ok_or(Error::Syntax)).collect::<Outcome<_>>()?;
            } else if !is(word, "KEYS") {
                return Err(Error::Syntax);
            } else if args[3].is_empty() {
                return Ok(Options { listed: Some(args.skip(at)), ..options });
            } else {
                return Err(Error::Said(
                    "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string",
                ));
            }
        }
        Ok(options)
    }
}

fn migrate(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let Options { copies, replaces, credentials, listed } = Options::parse(args)?;
    let (millis, db) = (integer(&args[5])?, integer(&args[4])?);
    // A key that was named twice would seem to have gone the second time.
    let mut seen = HashSet::new();
    let names: Vec<_> =
        listed.map_or_else(|| vec![&args[3]], |listed| listed.iter().filter(|&name| seen.insert(name)).collect());

    let ticket = match cx.engine.migrations.ticket(cx.keys.db, &names) {
        Some(ticket) => ticket,
        // The other migration cannot end while this one's shards are locked.
        None if cx.keys.in_transaction => return Err(Error::Said("ERR A key is being migrated by another client")),
        None => return Err(Error::HeldBack),
    };
    // That removes their dead fields.
    for name in &names {
        if cx.keys.find(name).and_then(Entry::kind) == Some(Kind::Hash) {
            cx.keys.inspect::<Hash>(name)?;
        }
    }
    let cargo: Vec<_> =
        names.iter().filter_map(|name| cx.keys.read(name).map(|entry| Cargo::of(name, Some(entry)))).collect();
    if cargo.is_empty() {
        cx.reply.status("NOKEY");
        return Ok(());
    }

    let port = integer(&args[2]).ok().and_then(|port| port.try_into().ok()).ok_or(Fault::Connecting.into_error())?;
    let address = Address { host: String::from_utf8_lossy(&args[1]).into(), port };
    let tls = cx.keys.settings.tls_cluster.then_some(cx.keys.settings.tls_revision);
    let timeout = Duration::from_millis(if millis > 0 { millis as u64 } else { DEFAULT_TIMEOUT_MILLIS });
    let route = Arc::new(Route { target: Target { address, credentials, tls }, db, timeout, _ticket: ticket });
    let stage = Stage::Waiting(Instant::now());
    let round = Arc::new(Round { route, cargo, replaces });
    cx.defer(Migration {
        copied: round.copied(),
        round,
        stage,
        copies,
        deliveries: 1,
        has_moved: false,
        failure: None,
    });
    Ok(())
}

impl Round {
    /// Its bytes but for those of the values that it shares with keys.
    fn copied(&self) -> usize {
        self.cargo.iter().map(|cargo| size_of::<Cargo>() + cargo.name.len() + cargo.version.copied()).sum()
    }
}

enum Stage {
    /// For a thread, since then.
    Waiting(Instant),
    Underway(Receiver<Receipt>),
    /// For each key, whether the target has taken it.
    Delivered(Vec<bool>),
}

struct Migration {
    round: Arc<Round>,
    copied: usize,
    stage: Stage,
    copies: bool,
    deliveries: u32,
    has_moved: bool,
    /// The first.
    failure: Option<Error>,
}

impl Migration {
    fn advance(&mut self, cx: &mut Context<'_>) -> Step {
        let blocks = cx.keys.in_transaction;
        match &self.stage {
            Stage::Waiting(since) => match cx.engine.migrations.dispatch(cx.engine, &self.round, blocks) {
                Some(receiver) => self.stage = Stage::Underway(receiver),
                None if since.elapsed() < self.round.route.timeout => return Step::Blocked,
                None => return self.give_up(),
            },
            Stage::Underway(receiver) => {
                let receipt = if blocks { receiver.recv().map_err(TryRecvError::from) } else { receiver.try_recv() };
                let Receipt { taken, fault } = match receipt {
                    Ok(receipt) => receipt,
                    Err(TryRecvError::Empty) => return Step::Blocked,
                    Err(TryRecvError::Disconnected) => return self.give_up(),
                };
                self.failure = self.failure.take().or(fault.map(Fault::into_error));
                self.stage = Stage::Delivered(taken);
            }
            Stage::Delivered(_) if self.copies => return Step::Done,
            Stage::Delivered(taken) => {
                match cx.keys.may_write_now() {
                    Ok(true) => {}
                    Ok(false) => return Step::Blocked,
                    Err(error) => {
                        self.failure = Some(error);
                        return Step::Done;
                    }
                }
                let taken =
                    self.round.cargo.iter().zip(taken).filter(|&(cargo, &is_taken)| is_taken && !cargo.is_withdrawal());
                let taken = taken.map(|(cargo, _)| cargo);
                let names = taken.clone().map(|cargo| &*cargo.name);
                let Some(outdated) = cx.keys.with_keys(names, |keys| settle(keys, taken, &mut self.has_moved)) else {
                    return Step::Blocked;
                };
                return self.follow_up(outdated);
            }
        }
        Step::More
    }

    fn give_up(&mut self) -> Step {
        self.failure.get_or_insert(Fault::Connecting.into_error());
        Step::Done
    }

    /// Begins a round for the keys of which the target has an outdated version, if there are any.
    fn follow_up(&mut self, mut cargo: Vec<Cargo>) -> Step {
        if cargo.is_empty() {
            return Step::Done;
        }
        if self.deliveries == MOST_DELIVERIES && !cargo.iter().all(Cargo::is_withdrawal) {
            self.failure.get_or_insert(KEPT_CHANGING);
            cargo.iter_mut().for_each(|cargo| cargo.version = Version::Missing);
        }
        self.round = Arc::new(Round { route: self.round.route.clone(), cargo, replaces: true });
        (self.copied, self.stage) = (self.round.copied(), Stage::Waiting(Instant::now()));
        self.deliveries += 1;
        Step::More
    }
}

/// Deletes the keys that the target has as they are, and freezes the others afresh.
fn settle<'a>(keys: &mut Keyspace, taken: impl Iterator<Item = &'a Cargo>, has_moved: &mut bool) -> Vec<Cargo> {
    let mut outdated = Vec::new();
    for cargo in taken {
        let mut slot = keys.slot(&cargo.name);
        if cargo.is_still(slot.entry()) {
            *has_moved |= slot.remove();
        } else {
            outdated.push(Cargo::of(&cargo.name, slot.entry()));
        }
    }
    outdated
}

impl Job for Migration {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let step = self.advance(cx);
        if step == Step::Done {
            match self.failure.take() {
                Some(error) => cx.meter.fail(TABLE.find(b"migrate"), true, error, cx.reply),
                None if self.copies || self.has_moved => cx.reply.ok(),
                None => cx.reply.status("NOKEY"),
            }
        }
        step
    }

    fn memory(&self) -> usize {
        self.copied
    }

    fn kept(&self) -> usize {
        self.round.cargo.iter().map(|cargo| cargo.version.kept()).sum()
    }
}
