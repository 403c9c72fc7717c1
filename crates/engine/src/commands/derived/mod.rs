//! Commands whose result can take long to work out from some keys, their *sources*.
//!
//! Brief work, and any inside a transaction, is done at once on the keys themselves. Long work is a job on frozen
//! sources, with no shard held. A reply is then of the instant at which the command began. A store is of the instant at
//! which it ends: it locks its keys, and starts again unless the sources are still as they were frozen.
//!
//! A store's result counts as data while it grows, so making room for it could evict a source. One that cannot fit
//! beside its sources is refused, and none starts again without a source that it may have evicted itself.

mod packing;
mod snapshot;

use collections::{Contents, Owned, Type, View};
use pages::{Arena, Text};
use resp::Reply;
use smallvec::SmallVec;
use store::{Compressed, Entry, Value};

use self::snapshot::Snapshot;
pub(super) use self::snapshot::Version;
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};
use crate::events::Event;
use crate::keyspace::{Claim, Keyspace, Room};
use crate::stats::Counter;

/// The room that is made before each step of a store. A step should add no more than about twice this.
const STEP_ROOM: usize = 16 * 1024;
/// A store whose sources have changed under so many tries does its work under the locks.
const SLICED_TRIES: u32 = 2;
/// One part in so many of the data is taken to stay when keys are evicted, as their tables do for a while.
const LINGERING_SHARE: i64 = 32;

/// What a key holds.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Missing,
    String(Text<'a>),
    Compressed(Compressed<'a>),
    Collection(Contents<'a>),
}

impl<'a> Source<'a> {
    pub fn of(entry: Option<Entry<'a>>) -> Source<'a> {
        match entry.map(Entry::value) {
            None => Source::Missing,
            Some(Value::String(text)) => Source::String(text),
            Some(Value::Compressed(compressed)) => Source::Compressed(compressed),
            Some(Value::Collection(contents)) => Source::Collection(contents),
        }
    }

    /// A missing key holds an empty collection.
    #[inline]
    pub fn view<T: Type>(self) -> Outcome<View<'a, T>> {
        match self {
            Source::Missing => Ok(View::default()),
            Source::Collection(contents) => contents.view().ok_or(Error::WrongType),
            Source::String(_) | Source::Compressed(_) => Err(Error::WrongType),
        }
    }
}

/// A command's sources, in the order in which it named them.
#[derive(Clone, Copy)]
pub(super) enum Sources<'a> {
    Live(&'a [Source<'a>]),
    Frozen(&'a Snapshot),
}

impl<'a> Sources<'a> {
    pub fn len(self) -> usize {
        match self {
            Sources::Live(sources) => sources.len(),
            Sources::Frozen(snapshot) => snapshot.len(),
        }
    }

    #[inline]
    pub fn get(self, index: usize) -> Source<'a> {
        match self {
            Sources::Live(sources) => sources[index],
            Sources::Frozen(snapshot) => snapshot.get(index),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effort {
    /// A few steps, which add no more than a small write does.
    Brief,
    Long,
}

/// Work on some sources, which are the same from one [`Self::begin`] to the next.
pub(super) trait Derivation: Send + 'static {
    /// Checks the sources' types, and forgets whatever it has worked out before. This must be quick.
    fn begin(&mut self, sources: Sources<'_>) -> Outcome<Effort>;

    /// Works for some tens of microseconds. A store's arena is for data, and a read's is for scratch.
    fn step(&mut self, sources: Sources<'_>, arena: &Arena) -> Outcome<Step>;

    /// See [`Job::memory`].
    fn memory(&self) -> usize {
        0
    }

    /// See [`Job::kept`]. The sources are counted already.
    fn kept(&self) -> usize {
        0
    }
}

pub(super) trait Answer: Derivation {
    fn reply(&mut self, sources: Sources<'_>, reply: &mut Reply);
}

pub(super) trait Product: Derivation {
    /// The least data that the result is known to come to, from its sources or from what there is of it so far.
    fn least_size(&self) -> usize {
        0
    }

    /// Writes the result and replies, with the destination locked. After [`Error::NeedsRoom`] it is called again.
    fn store(&mut self, keys: &mut Keyspace, destination: &[u8], reply: &mut Reply) -> Outcome;
}

/// Does a command that replies with what it works out. Each source counts as read.
pub(super) fn answer<'k>(
    cx: &mut Context<'_>,
    names: impl Iterator<Item = &'k [u8]> + Clone,
    mut work: impl Answer,
) -> Outcome {
    names.clone().for_each(|name| _ = cx.keys.read(name));
    let (live, arena) = (find(cx.keys, names.clone()), Arena::scratch(&cx.engine.pool));
    let sources = Sources::Live(&live);
    if work.begin(sources)? == Effort::Long && !cx.keys.in_transaction {
        drop(live);
        cx.defer(Answering { snapshot: Snapshot::take(cx.keys, names), arena, work });
    } else {
        while work.step(sources, &arena)? != Step::Done {
            // Nobody else watches over work that is no job.
            if work.memory() + work.kept() > cx.keys.limits.spare {
                return Err(Error::OutOfMemory);
            }
        }
        work.reply(sources, cx.reply);
    }
    Ok(())
}

/// Does a command that stores what it works out. Each source counts as read, and may be the destination too.
pub(super) fn store<'k>(
    cx: &mut Context<'_>,
    destination: &[u8],
    names: impl Iterator<Item = &'k [u8]> + Clone,
    mut work: impl Product,
) -> Outcome {
    names.clone().for_each(|name| _ = cx.keys.read(name));
    let may_defer = !cx.keys.in_transaction;
    if let Some(snapshot) = attempt(cx.keys, names, &mut work, may_defer)? {
        cx.defer(Storing::new(snapshot, destination, work));
        return Ok(());
    }
    work.store(cx.keys, destination, cx.reply)
}

/// Ends a store of a collection, and replies with its length.
pub(super) fn store_collection<T: Type>(
    keys: &mut Keyspace,
    event: Event,
    destination: &[u8],
    value: Owned<T>,
    reply: &mut Reply,
) -> Outcome {
    let len = value.view().len();
    keys.store_as(event, destination, value).map(|()| reply.count(len))
}

#[inline]
fn find<'a, 'k>(keys: &'a Keyspace, names: impl Iterator<Item = &'k [u8]>) -> SmallVec<[Source<'a>; 8]> {
    names.map(|name| Source::of(keys.find(name))).collect()
}

/// Begins a store's work with its keys locked. It finishes that, or else returns the sources for a job to go on with.
fn attempt<'k>(
    keys: &mut Keyspace,
    names: impl Iterator<Item = &'k [u8]> + Clone,
    work: &mut impl Product,
    may_defer: bool,
) -> Outcome<Option<Snapshot>> {
    let live = find(keys, names.clone());
    if work.begin(Sources::Live(&live))? == Effort::Brief {
        while work.step(Sources::Live(&live), &keys.arena)? != Step::Done {}
        return Ok(None);
    }
    drop(live);
    let snapshot = Snapshot::take(keys, names);
    if may_defer {
        return Ok(Some(snapshot));
    }
    // Room cannot be made with shards locked, so this may finish over the limit.
    while work.step(Sources::Frozen(&snapshot), &keys.arena)? != Step::Done {
        keys.admit_overdraft()?;
    }
    Ok(None)
}

/// Works towards room for a job to write `bytes`, or what it has claimed, and is done once there is. No shard may be
/// locked.
pub(super) fn await_room(keys: &mut Keyspace, bytes: usize, claim: Option<&Claim>) -> Outcome<Step> {
    match keys.admit(bytes, claim) {
        Room::Made => Ok(Step::Done),
        Room::Coming => Ok(Step::More),
        Room::Blocked => Ok(Step::Blocked),
        Room::Refused => Err(Error::OutOfMemory),
    }
}

/// Ends a job with its error, if it has met one.
pub(super) fn or_fail(cx: &mut Context<'_>, outcome: Outcome<Step>) -> Step {
    outcome.unwrap_or_else(|error| {
        cx.meter.fail(cx.session.last_command, true, error, cx.reply);
        Step::Done
    })
}

struct Answering<W> {
    snapshot: Snapshot,
    arena: Arena,
    work: W,
}

impl<W: Answer> Job for Answering<W> {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let sources = Sources::Frozen(&self.snapshot);
        let outcome = self.work.step(sources, &self.arena);
        if outcome == Ok(Step::Done) {
            self.work.reply(sources, cx.reply);
        }
        or_fail(cx, outcome)
    }

    fn memory(&self) -> usize {
        self.snapshot.memory() + self.work.memory()
    }

    fn kept(&self) -> usize {
        self.snapshot.kept() + self.work.kept()
    }
}

struct Storing<W> {
    snapshot: Snapshot,
    destination: Box<[u8]>,
    work: W,
    /// Whether the result of the snapshot is complete.
    is_ready: bool,
    /// Whether the sources have been seen to differ from the snapshot. The work may then be of neither.
    is_outdated: bool,
    /// Whether making room for it has cost any key.
    has_evicted: bool,
    tries: u32,
    claim: Option<Claim>,
}

impl<W: Product> Storing<W> {
    fn new(snapshot: Snapshot, destination: &[u8], work: W) -> Self {
        let (destination, is_ready, is_outdated, has_evicted) = (destination.into(), false, false, false);
        Storing { snapshot, destination, work, is_ready, is_outdated, has_evicted, tries: 1, claim: None }
    }

    /// Whether the result can have its room only at the cost of a source.
    fn crowds_out_sources(&self, keys: &Keyspace) -> bool {
        let (usage, limit, result) = (keys.usage(), keys.limits.data, self.work.least_size() as i64);
        let tables = (keys.shard_count() * store::Shard::EMPTY_TABLE_BYTES) as i64;
        let staying = usage.brief_leases + tables + limit / LINGERING_SHARE;
        // Sources that share pages hold less than their sum, but never more than all the data.
        let sources = (self.snapshot.data as i64 + staying).min(usage.data);
        result > 0 && sources + result + STEP_ROOM as i64 > limit
    }

    fn advance(&mut self, cx: &mut Context<'_>) -> Outcome<Step> {
        if !cx.keys.may_write_now()? {
            return Ok(Step::Blocked);
        }
        if self.crowds_out_sources(cx.keys) {
            return Err(Error::OutOfMemory);
        }
        let evicted = cx.keys.books.counters[Counter::EvictedKeys];
        let room = await_room(cx.keys, STEP_ROOM, self.claim.as_ref())?;
        self.has_evicted |= cx.keys.books.counters[Counter::EvictedKeys] != evicted;
        if room != Step::Done {
            return Ok(room);
        }
        if !self.is_ready {
            self.is_ready = self.work.step(Sources::Frozen(&self.snapshot), &cx.keys.arena)? == Step::Done;
            return Ok(Step::More);
        }
        let Storing { snapshot, destination, work, tries, is_outdated, has_evicted, .. } = self;
        let outcome = cx.keys.with_keys(snapshot.names().chain([&**destination]), |keys| {
            // A replica must have lost a source that has died, before it works the result out for itself.
            snapshot.names().for_each(|name| _ = keys.slot(name));
            let drift = snapshot.drift(keys, destination);
            let may_have_evicted_a_source = *has_evicted && drift.has_gone;
            *is_outdated |= drift.has_changed || drift.has_gone && !may_have_evicted_a_source;
            if *is_outdated && may_have_evicted_a_source {
                return Err(Error::OutOfMemory);
            }
            if *is_outdated && let Some(fresh) = attempt(keys, snapshot.names(), work, *tries < SLICED_TRIES)? {
                return Ok(Some(fresh));
            }
            if may_have_evicted_a_source {
                keys.books.quill.spell_out();
            }
            work.store(keys, destination, cx.reply).map(|()| None)
        });
        cx.keys.end_grant();
        match outcome {
            None => return Ok(Step::Blocked),
            Some(Ok(None)) => return Ok(Step::Done),
            Some(Ok(Some(fresh))) => {
                (self.snapshot, self.tries, self.claim) = (fresh, self.tries + 1, None);
                (self.is_ready, self.is_outdated) = (false, false);
            }
            Some(Err(Error::NeedsRoom(bytes))) => self.claim = Some(Claim::new(cx.engine, bytes)),
            Some(Err(error)) => return Err(error),
        }
        Ok(Step::More)
    }
}

impl<W: Product> Job for Storing<W> {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let outcome = self.advance(cx);
        or_fail(cx, outcome)
    }

    fn memory(&self) -> usize {
        self.snapshot.memory() + self.destination.len() + self.work.memory()
    }

    fn kept(&self) -> usize {
        self.snapshot.kept() + self.work.kept()
    }
}
