//! One worker's way into the keyspace. Every read and write passes through here, which keeps the accounts and emits
//! the effects.

mod adaptive;
#[cfg(test)]
mod adaptive_tests;
mod announce;
mod audience;
mod blessing;
#[cfg(test)]
mod collection_tests;
mod collections;
mod compressing;
#[cfg(test)]
mod compression_tests;
mod editing;
mod effect;
mod eviction;
mod explaining;
mod loading;
mod local;
mod lookahead;
mod quotas;
mod room;
mod scripted;
mod shard;
mod slot;
mod snapshots;
mod standing;
mod terms;
#[cfg(test)]
mod tests;
mod upkeep;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::collections::Collection;
use config::{EvictionPolicy, Settings};
use pages::{Arena, Successor};
use parking_lot::Mutex;
use store::shadow::Act;
use store::{Census, Compressor, Db, Entry, Inflater, Key, Recency, Stamp, UnixMillis, Usage};

use self::adaptive::Learner;
pub(crate) use self::adaptive::TABLE_BYTES_PER_KEY;
pub(crate) use self::effect::{Cause, Effect};
use self::eviction::Victims;
pub(crate) use self::eviction::{compared_per_victim, evicts_only_volatile};
pub(crate) use self::loading::Arrival;
use self::lookahead::Lookahead;
pub(crate) use self::lookahead::Targets;
pub(crate) use self::room::{Claim, Room};
use self::shard::Books;
pub(crate) use self::shard::Shard;
pub(crate) use self::slot::{Expiry, Slot, string_of};
use self::standing::{DAWN, Standing};
pub(crate) use self::watch::Watches;
use crate::blocking::{Errands, Lines};
use crate::client::{Pause, Session};
use crate::context::Step;
use crate::diagnostics::Vitals;
use crate::engine::Engine;
use crate::events::Herald;
use crate::executor::SLICE;
use crate::locks::{Apart, Held, ShardSet};
use crate::memory::Limits;
use crate::rules::Number;
use crate::stats::Counter;
use crate::whatif::Sampler;

pub(crate) struct Keyspace {
    pub engine: &'static Engine,
    held: Held<Apart<Mutex<Shard>>, Apart<Mutex<()>>>,
    pub books: Books,
    pub worker: usize,
    /// Where this worker gets pages for keys.
    pub arena: Arena,
    /// An empty buffer in which packed collections are changed.
    scratch: Vec<u8>,
    compressor: Compressor,
    /// It holds the last compressed string that was read.
    inflater: Inflater,
    /// The database that commands act on.
    pub db: Db,
    /// Read for each batch, and again once another worker has read a later one. It stands still during a command or transaction.
    pub now: UnixMillis,
    /// Keys and fields whose deadlines are before this are dead. It is the present, unless commands are being replayed.
    pub horizon: UnixMillis,
    pub standing: Standing,
    /// A hash without its dead fields, for a read that may not remove them.
    living: Option<Collection>,
    local_keys: local::LocalKeys,
    refreshed: Instant,
    pub recency: Recency,
    pub settings: Arc<Settings>,
    pub settings_version: u64,
    pub limits: Limits,
    /// What this round's commands have been allowed to add to the clients' account, which has yet to show it.
    pub promised: usize,
    pub pause: Pause,
    pub random: fastrand::Rng,
    /// Whether a read counts as a use of the key.
    pub reads_touch: bool,
    pub in_transaction: bool,
    /// How long one connection may keep the worker with slow work in this round.
    pub slice: Duration,
    lookahead: Lookahead,
    pub sampler: Sampler,
    /// The growth that the running command has been allowed.
    granted: usize,
    /// Its quotas have let it in, so they do not stop it half-way.
    is_in_quota: bool,
    /// The copy of a large string that the running command has found it must wait for.
    awaited: Option<Arc<Successor>>,
    /// Bytes that may be inserted before the LRU clock ticks.
    until_tick: isize,
    learner: Learner,
    victims: Victims,
    /// The same for each quota that has had to evict.
    victims_of_quotas: HashMap<Number, Victims>,
    /// The quota of the write that is being admitted, with the version of the rules.
    own_quota: Option<(u64, Number)>,
    /// This worker has let a write take a quota over its limit.
    pub is_over_quota: bool,
    /// The shard at which background work goes on.
    hand: usize,
    unwatched: Vec<Watches>,
    pub errands: Errands,
    pub vitals: Vitals,
    /// What a long script holds while this worker serves others.
    pub suspended: Option<Box<scripted::Suspended>>,
}

impl Keyspace {
    pub fn new(engine: &'static Engine, worker: usize) -> Keyspace {
        let (settings_version, settings, now) = (engine.settings_version(), engine.settings(), engine.host.now());
        let limits = Limits::new(&settings, engine);
        Keyspace {
            engine,
            worker,
            arena: Arena::new(&engine.pool, worker % limits.arenas),
            scratch: Vec::new(),
            compressor: Compressor::default(),
            inflater: Inflater::default(),
            held: Held::new(&engine.shards, &engine.token, settings.threads == 1),
            books: Books::new(engine, worker, &settings, &limits),
            db: 0,
            now,
            horizon: now,
            standing: Standing::default(),
            living: None,
            local_keys: Default::default(),
            refreshed: Instant::now(),
            recency: engine.clock.recency(&settings, now, worker),
            limits,
            promised: 0,
            pause: Pause::Nothing,
            settings,
            settings_version,
            random: fastrand::Rng::new(),
            reads_touch: true,
            in_transaction: false,
            slice: SLICE,
            lookahead: Lookahead::default(),
            sampler: Sampler::new(now),
            granted: 0,
            is_in_quota: false,
            awaited: None,
            until_tick: 0,
            learner: Learner::default(),
            victims: Victims::default(),
            victims_of_quotas: HashMap::new(),
            own_quota: None,
            is_over_quota: false,
            hand: fastrand::usize(..engine.shards.len()),
            unwatched: Vec::new(),
            errands: Errands::default(),
            vitals: Vitals::default(),
            suspended: None,
        }
    }

    /// Catches up with the time and the settings.
    pub fn refresh(&mut self) {
        self.read_time();
        self.books.observer.adapt(self.now);
        self.engine.clock.observe(self.now, &self.recency);
        self.refresh_settings();
        self.read_clock();
    }

    #[inline(never)]
    fn read_time(&mut self) {
        self.now = self.engine.clock.read(&*self.engine.host);
        self.horizon = if self.standing.is_replaying { DAWN } else { self.now };
        self.books.fates.now = self.now;
        self.living = None;
    }

    /// Follows a command's locking. Whoever had its shards before may have known a later time, and removed a key that had
    /// died by then. By an earlier time, other keys with that deadline would still be alive.
    #[inline(always)]
    fn keep_pace(&mut self, is_locked: bool) -> bool {
        if self.engine.clock.latest() != self.now {
            self.read_time();
        }
        is_locked
    }

    #[inline]
    fn read_clock(&mut self) {
        self.recency = self.engine.clock.recency(&self.settings, self.now, self.worker);
        self.books.recency = self.recency;
    }

    /// Does so again in a long round of turns, once the time that it knows may be a millisecond old.
    #[inline]
    pub fn catch_up(&mut self, instant: Instant) {
        if instant - self.refreshed >= Duration::from_micros(500) {
            self.refreshed = instant;
            self.refresh();
        }
    }

    pub fn refresh_settings(&mut self) {
        let version = self.engine.settings_version();
        if version != self.settings_version {
            (self.settings_version, self.settings) = (version, self.engine.settings());
            self.limits = Limits::new(&self.settings, self.engine);
            self.arena = Arena::new(&self.engine.pool, self.worker % self.limits.arenas);
            self.books.fates.budget = self.limits.diagnostics.fates;
            self.read_clock();
            (self.victims, self.victims_of_quotas) = Default::default();
            self.books.matcher.follow(&self.engine.rules());
            self.books.herald = Herald::new(&self.settings);
            self.books.post.follow(&self.settings);
        }
        // After the version, so that all that was announced with it is seen.
        self.refresh_standing();
    }

    /// Sets the database and how reads count, for one connection's commands.
    #[inline]
    pub fn act_for(&mut self, session: &Session) {
        let by_writes =
            matches!(self.settings.maxmemory_policy, EvictionPolicy::AllKeysLrm | EvictionPolicy::VolatileLrm);
        (self.db, self.reads_touch) = (session.db, !session.no_touch() && !by_writes);
        self.books.actor.client = session.client.id;
    }

    /// The accounts, with this worker's unpublished changes.
    #[inline]
    pub fn usage(&self) -> Usage {
        let (published, own) = (self.engine.accounts.usage(), self.books.unpublished);
        Usage {
            data: self.data(),
            uncounted: published.uncounted + own.uncounted,
            brief_leases: published.brief_leases + own.brief_leases,
            long_leases: published.long_leases + own.long_leases,
        }
    }

    #[inline]
    pub fn shard_count(&self) -> usize {
        self.held.count()
    }

    #[inline]
    pub fn shard_of(&self, name: &[u8]) -> usize {
        self.engine.hasher.key(name).hash.shard(self.shard_count())
    }
}

/// Locking, which is the executor's business.
impl Keyspace {
    pub fn lock_shards(&mut self, wanted: impl FnOnce() -> ShardSet) -> bool {
        let is_locked = self.held.lock_all(wanted);
        self.keep_pace(is_locked)
    }

    /// Holds every shard until [`Self::share`], if that needs no waiting. True means that it must be called.
    pub fn monopolise(&mut self) -> bool {
        self.held.monopolise()
    }

    pub fn share(&mut self) {
        self.held.share();
    }

    /// Ends a command.
    #[inline(always)]
    pub fn unlock(&mut self) {
        self.books.commit();
        self.held.release();
        self.lookahead.end_command();
        self.end_grant();
    }

    /// Works on a shard that need not be locked yet. `None` means that it is busy.
    #[inline]
    pub fn visit<T>(&mut self, number: usize, work: impl FnOnce(&mut Shard, &mut Books) -> T) -> Option<T> {
        self.holding(number, |keys| work(keys.held.get_mut(number), &mut keys.books))
    }

    #[inline(always)]
    fn holding<T>(&mut self, number: usize, work: impl FnOnce(&mut Keyspace) -> T) -> Option<T> {
        let borrowed = self.held.borrow(number)?;
        let result = work(self);
        self.books.settle(number, self.held.get_mut(number));
        if !self.in_transaction {
            self.books.commit();
        }
        self.held.give_back(borrowed);
        Some(result)
    }

    /// For a job: works on keys that its command declared, as a handler would. `None` means that a shard is busy.
    pub fn with_keys<'k, T>(
        &mut self,
        names: impl IntoIterator<Item = &'k [u8]>,
        work: impl FnOnce(&mut Keyspace) -> T,
    ) -> Option<T> {
        if self.in_transaction {
            return Some(work(self));
        }
        let mut wanted = ShardSet::default();
        names.into_iter().for_each(|name| wanted.insert(self.shard_of(name)));
        let result = self.lock_shards(|| wanted).then(|| work(self))?;
        self.unlock();
        Some(result)
    }
}

/// Keys that the command declared.
impl Keyspace {
    /// Reads about a key. It counts as a hit or a miss, but not as a use.
    #[inline]
    pub fn peek(&mut self, name: &[u8]) -> Option<Entry<'_>> {
        let mut slot = self.slot(name);
        slot.count_read();
        slot.into_entry()
    }

    /// The same, but a miss is not announced.
    pub fn examine(&mut self, name: &[u8]) -> Option<Entry<'_>> {
        let mut slot = self.slot(name);
        let (counter, act) = if slot.exists() { (Counter::Hits, Act::Peek) } else { (Counter::Misses, Act::Miss) };
        slot.keys.books.counters[counter] += 1;
        slot.sample(act);
        slot.into_entry()
    }

    /// Looks a key up in order to change it.
    #[inline(always)]
    pub fn slot<'k>(&mut self, name: &'k [u8]) -> Slot<'_, 'k> {
        self.slot_in(self.db, name)
    }

    /// Works on the lines of blocked clients in a key's shard.
    pub fn with_lines<T>(&mut self, name: &[u8], work: impl FnOnce(&mut Lines, Key<'_>) -> T) -> T {
        let key = self.engine.hasher.key(name);
        work(&mut self.held.get_mut(key.hash.shard(self.shard_count())).lines, key)
    }

    /// Whole seconds for which a key with this stamp has certainly not been used. `None` under LFU.
    pub fn idle_seconds(&self, stamp: Stamp) -> Option<i64> {
        self.engine.clock.idle_seconds(self.recency, stamp, self.now)
    }

    /// The stamp of a key that was last used so many seconds ago.
    pub fn idle_stamp(&self, seconds: i64) -> Stamp {
        let Some(tick) = self.recency.tick() else { return self.recency.fresh() };
        self.recency.with_tick(self.engine.clock.log.lock().tick_at(self.now.seconds() - seconds, tick).min(tick))
    }
}

/// The whole keyspace, for commands that lock every shard.
impl Keyspace {
    pub fn shards(&self) -> impl Iterator<Item = &store::Shard> {
        (0..self.shard_count()).map(|number| &self.held.get(number).store)
    }

    /// Keys that are dead but not yet removed are counted.
    pub fn census(&self, db: Db) -> Census {
        let mut total = Census::default();
        self.shards().for_each(|shard| total += shard.census(db));
        total
    }

    /// Any key of the current database, dead or alive.
    pub fn random_key(&mut self) -> Option<Entry<'_>> {
        let total = Some(self.census(self.db).keys).filter(|&keys| keys > 0)?;
        let mut skip = self.random.usize(..total);
        let holds_pick =
            |shard: &store::Shard| skip.checked_sub(shard.census(self.db).keys).map(|rest| skip = rest).is_none();
        let number = self.shards().position(holds_pick)?;
        let store = &self.held.get(number).store;
        store.random(self.db, &mut self.random).map(|place| store.entry(place))
    }

    /// Empties one database, or all, at once. The memory is freed in the background, or by [`Self::collect`].
    pub fn flush(&mut self, db: Option<Db>) {
        let flushed = |other| db.is_none_or(|db| db == other);
        let keys = self.shards().flat_map(|shard| shard.databases()).filter(|(db, _)| flushed(*db));
        let keys = keys.map(|(_, census)| census.keys).sum::<usize>();
        self.books.counters[Counter::Changes] += keys as u64;
        // The tape cannot tell of a flush. A small one does the shadows less harm than starting again would.
        let all = self.shards().map(store::Shard::key_count).sum::<usize>();
        if keys * 4 >= all {
            self.restart_shadows(keys == all);
        }
        for number in 0..self.shard_count() {
            let (Shard { fates, store, .. }, books) = (self.held.get_mut(number), &self.books);
            fates.record_flush(store, &self.engine.hasher, db, books.actor, &books.fates);
        }
        self.books.has_removed = true;
        self.change_all(
            Effect::Flush { db },
            |watched| flushed(watched).then_some([watched; 2]),
            |store| store.flush(db),
        );
    }

    pub fn swap_databases(&mut self, a: Db, b: Db) {
        if a != b {
            self.books.counters[Counter::Changes] += 1;
            for number in 0..self.shard_count() {
                let fates = &mut self.held.get_mut(number).fates;
                [a, b].into_iter().for_each(|db| fates.record_break(Some(db), self.books.actor, self.now));
            }
            let involved = |watched| (watched == a || watched == b).then_some([a, b]);
            self.change_all(Effect::Swap { a, b }, involved, |store| store.swap_databases(a, b));
        }
    }

    /// A watch breaks if its key is in either of the databases that `involved` names for it.
    fn change_all(
        &mut self,
        effect: Effect<'_>,
        involved: impl Fn(Db) -> Option<[Db; 2]>,
        change: impl Fn(&mut store::Shard),
    ) {
        for number in 0..self.shard_count() {
            let shard = self.held.get_mut(number);
            let exists = |db, name: &[u8]| shard.store.find(db, self.engine.hasher.key(name)).is_some();
            let changes = |db, name: &[u8]| involved(db).is_some_and(|dbs| dbs.iter().any(|&db| exists(db, name)));
            shard.audience.watchers.touch_where(changes);
            shard.lines.note_all(|db| involved(db).is_some(), &mut self.books.notes);
            change(&mut shard.store);
            if shard.ledger.is_some() {
                shard.recount(&mut self.books);
            }
            self.books.settle(number, shard);
        }
        self.invalidate_all();
        self.books.journal(effect);
    }

    /// Frees some of what flushes left. It needs no shard to be locked.
    pub fn collect(&mut self) -> Step {
        self.reclaim(UnixMillis(i64::MIN + 1))
    }
}
