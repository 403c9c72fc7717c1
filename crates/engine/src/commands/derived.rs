//! Commands whose result can take long to work out from some keys, their *sources*.
//!
//! Brief work, and any inside a transaction, is done at once on the keys themselves. Long work is a job on frozen
//! sources, with no shard held. A reply is then of the instant at which the command began. A store is of the instant at
//! which it ends: it locks its keys, and starts again unless the sources are still as they were frozen.

use std::collections::HashMap;

use collections::{Collection, Contents, Owned, Type, View};
use pages::{Arena, Text};
use resp::Reply;
use smallvec::SmallVec;
use store::Entry;

use super::strings::frozen::Frozen;
use crate::client::Pause;
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};
use crate::keyspace::{Claim, Expiry, Keyspace, Room, string_of};

/// The room that is made before each step of a store. A step should add no more than about twice this.
const STEP_ROOM: usize = 16 * 1024;
/// A store whose sources have changed under so many tries does its work under the locks.
const SLICED_TRIES: u32 = 2;

/// What a key holds.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Missing,
    String(Text<'a>),
    Collection(Contents<'a>),
}

impl<'a> Source<'a> {
    pub fn of(entry: Option<Entry<'a>>) -> Source<'a> {
        match entry.and_then(Entry::collection) {
            Some(contents) => Source::Collection(contents),
            None => string_of(entry).ok().flatten().map_or(Source::Missing, Source::String),
        }
    }

    /// A missing key holds an empty collection.
    #[inline]
    pub fn view<T: Type>(self) -> Outcome<View<'a, T>> {
        match self {
            Source::Missing => Ok(View::default()),
            Source::Collection(contents) => contents.view().ok_or(Error::WrongType),
            Source::String(_) => Err(Error::WrongType),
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
            Sources::Frozen(snapshot) => snapshot.places.len(),
        }
    }

    #[inline]
    pub fn get(self, index: usize) -> Source<'a> {
        match self {
            Sources::Live(sources) => sources[index],
            Sources::Frozen(snapshot) => snapshot.versions[snapshot.places[index]].source(),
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
        while work.step(sources, &arena)? != Step::Done {}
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
        let destination = destination.into();
        cx.defer(Storing { snapshot, destination, work, is_ready: false, is_outdated: false, tries: 1, claim: None });
        return Ok(());
    }
    work.store(cx.keys, destination, cx.reply)
}

/// Ends a store of a collection, and replies with its length.
pub(super) fn store_collection<T: Type>(keys: &mut Keyspace, destination: &[u8], value: Owned<T>, reply: &mut Reply) {
    reply.count(value.view().len());
    keys.store(destination, value, Expiry::Never);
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

/// What a key held.
enum Version {
    Missing,
    String(Frozen),
    Collection(Collection),
}

impl Version {
    fn of(source: Source<'_>) -> Version {
        match source {
            Source::Missing => Version::Missing,
            Source::String(text) => Version::String(Frozen::of(Some(text))),
            Source::Collection(contents) => Version::Collection(contents.freeze()),
        }
    }

    #[inline]
    fn source(&self) -> Source<'_> {
        match self {
            Version::Missing => Source::Missing,
            Version::String(Frozen::Copied(bytes)) => Source::String(Text::Bytes(bytes)),
            Version::String(Frozen::Shared(blob)) => Source::String(Text::Blob(blob)),
            Version::Collection(collection) => Source::Collection(collection.contents()),
        }
    }

    fn is_still(&self, now: Source<'_>) -> bool {
        match (now, self.source()) {
            (Source::Missing, Source::Missing) => true,
            (Source::String(Text::Bytes(now)), Source::String(Text::Bytes(then))) => now == then,
            // A write to a blob that is shared copies it.
            (Source::String(Text::Blob(now)), Source::String(Text::Blob(then))) => std::sync::Arc::ptr_eq(now, then),
            (Source::Collection(now), Source::Collection(then)) => now.is_still(then),
            _ => false,
        }
    }
}

/// Sources at one instant. A key is frozen once, however often it is named.
pub(super) struct Snapshot {
    names: Vec<Box<[u8]>>,
    versions: Vec<Version>,
    /// For each source, its place among those.
    places: Vec<usize>,
    /// The bytes of all this but for what it shares with keys.
    copied: usize,
}

impl Snapshot {
    fn take<'k>(keys: &Keyspace, names: impl Iterator<Item = &'k [u8]>) -> Snapshot {
        let (mut distinct, mut versions, mut seen, mut copied) = (Vec::new(), Vec::new(), HashMap::new(), 0);
        let mut add = |name: &[u8]| {
            let source = Source::of(keys.find(name));
            let packed = if let Source::Collection(Contents::Packed(_, bytes)) = source { bytes.len() } else { 0 };
            copied += size_of::<(Box<[u8]>, Version)>() + name.len() + packed;
            distinct.push(name.into());
            versions.push(Version::of(source));
            versions.len() - 1
        };
        let places: Vec<_> = names.map(|name| *seen.entry(name).or_insert_with(|| add(name))).collect();
        Snapshot { names: distinct, versions, copied: copied + size_of_val(&places[..]), places }
    }

    fn is_still(&self, keys: &Keyspace) -> bool {
        self.names.iter().zip(&self.versions).all(|(name, version)| version.is_still(Source::of(keys.find(name))))
    }

    fn names(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.places.iter().map(|&place| &*self.names[place])
    }

    fn memory(&self) -> usize {
        let of = |version: &Version| if let Version::String(string) = version { string.memory() } else { 0 };
        self.copied + self.versions.iter().map(of).sum::<usize>()
    }

    fn kept(&self) -> usize {
        let of = |version: &Version| match version {
            Version::Collection(Collection::Paged(paged)) => paged.kept(),
            _ => 0,
        };
        self.versions.iter().map(of).sum()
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
    tries: u32,
    claim: Option<Claim>,
}

impl<W: Product> Storing<W> {
    fn advance(&mut self, cx: &mut Context<'_>) -> Outcome<Step> {
        if cx.keys.pause != Pause::Nothing {
            return Ok(Step::Blocked);
        }
        match cx.keys.admit(STEP_ROOM, self.claim.as_ref()) {
            Room::Made => {}
            Room::Coming => return Ok(Step::More),
            Room::Blocked => return Ok(Step::Blocked),
            Room::Refused => return Err(Error::OutOfMemory),
        }
        if !self.is_ready {
            self.is_ready = self.work.step(Sources::Frozen(&self.snapshot), &cx.keys.arena)? == Step::Done;
            return Ok(Step::More);
        }
        let Storing { snapshot, destination, work, tries, is_outdated, .. } = self;
        let outcome = cx.keys.with_keys(snapshot.names().chain([&**destination]), |keys| {
            *is_outdated = *is_outdated || !snapshot.is_still(keys);
            if *is_outdated && let Some(fresh) = attempt(keys, snapshot.names(), work, *tries < SLICED_TRIES)? {
                return Ok(Some(fresh));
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
