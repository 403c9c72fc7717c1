//! Keeping each quota's keys under it, and each shard's ledger true.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use resp::Args;
use store::{Db, Key, Place};

use super::room::{KEY_OVERHEAD, SMALL_WRITE};
use super::{Books, Claim, Keyspace, Room, Shard};
use crate::command::{Categories, Command, Flags, KeySpec, KeyUse, Scope};
use crate::context::Step;
use crate::error::{Error, Outcome};
use crate::rules::{Ledger, Number, Rule, Weight};
use crate::stats::Counter;

impl Shard {
    /// Brings the ledger and a worker's matcher to the newer of their rules.
    #[inline]
    pub(super) fn align(&mut self, books: &mut Books) {
        if self.rules_version != books.matcher.rules.version {
            self.realign(books);
        }
    }

    #[cold]
    fn realign(&mut self, books: &mut Books) {
        books.matcher.follow(&books.engine.rules());
        if self.rules_version != books.matcher.rules.version {
            self.recount(books);
        }
    }

    /// Begins a new ledger. It must follow any change that the old one was not told of.
    pub(super) fn recount(&mut self, books: &mut Books) {
        books.matcher.follow(&books.engine.rules());
        self.ledger = Ledger::new(books.engine, &books.matcher.rules, &self.store);
        self.rules_version = books.matcher.rules.version;
        books.engine.is_counting.store(true, Relaxed);
    }

    /// What the ledger has of a key before it is changed, if there is a ledger.
    #[inline(always)]
    pub(super) fn weigh(&mut self, place: Option<Place>, books: &mut Books) -> Option<Option<Weight>> {
        self.ledger.as_ref()?;
        self.align(books);
        Some(place.map(|place| Weight::of(self.store.entry(place))))
    }

    /// Follows the change. `place` is where the key is now.
    #[inline(never)]
    pub(super) fn reweigh(
        &mut self,
        db: Db,
        key: Key<'_>,
        old: Option<Weight>,
        place: Option<Place>,
        books: &mut Books,
    ) {
        let new = place.map(|place| Weight::of(self.store.entry(place)));
        if let Some(ledger) = self.ledger.as_mut().filter(|_| old != new) {
            ledger.note(&mut books.matcher, db, key, old, new);
        }
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.ledger.as_deref()
    }
}

impl Rule {
    /// By how many bytes its keys would be over the quota if they grew by `growth`: all of them, and those that stay.
    #[inline]
    fn excess(&self, growth: usize) -> (i64, i64) {
        let (usage, room) = (&self.usage.0, self.quota.unwrap_or(i64::MAX) - growth as i64);
        (usage.bytes.load(Relaxed) - room, usage.fixed.load(Relaxed) - room)
    }

    fn refuse_for_quota(&self) -> Error {
        self.refuse("OOM", format_args!("the quota of {} bytes", self.quota.unwrap_or(0)))
    }
}

impl Keyspace {
    /// A replica's primary and a file have had their quotas.
    #[inline(always)]
    pub fn has_quotas(&self) -> bool {
        self.books.matcher.has_quotas && !self.standing.is_replaying
    }

    /// Refuses a write for which a key's quota could not make room. Otherwise it may take that over for a moment.
    pub fn check_quota(&mut self, name: &[u8], growth: usize) -> Outcome {
        let Some(number) = (self.has_quotas() && !self.is_in_quota).then(|| self.terms(name).quota).flatten() else {
            return Ok(());
        };
        let rule = self.books.matcher.rules.rule(number);
        let (excess, fixed_excess) = rule.excess(growth);
        if fixed_excess > 0 && growth > 0 {
            self.books.counters[Counter::RefusedWrites] += 1;
            return Err(rule.refuse_for_quota());
        }
        self.is_over_quota |= excess > 0;
        Ok(())
    }

    /// The same for all that the running command will write.
    pub(super) fn enter_quota(&mut self, name: &[u8], growth: usize) -> Outcome {
        self.check_quota(name, growth).map(|()| self.is_in_quota = true)
    }

    /// The same for several strings that are written together.
    pub(super) fn check_quotas_of<'a>(&mut self, writes: impl Iterator<Item = (&'a [u8], usize)>) -> Outcome {
        let mut growths = Growths::new();
        for (name, len) in writes {
            if let Some(number) = self.terms(name).quota {
                add(&mut growths, number, name, self.slot(name).growth(len));
            }
        }
        growths.into_iter().try_for_each(|(_, name, growth)| self.check_quota(name, growth))
    }

    /// For a call whose shards are locked already.
    pub fn check_quotas(&mut self, command: &Command, args: Args<'_>) -> Outcome {
        self.growth_by_quota([(command, args)])
            .into_iter()
            .try_for_each(|(_, name, growth)| self.check_quota(name, growth))
    }

    /// What some calls add to each quota, with one of its keys.
    #[inline(always)]
    fn growth_by_quota<'a>(&mut self, calls: impl IntoIterator<Item = (&'a Command, Args<'a>)>) -> Growths<'a> {
        let mut growths = Growths::new();
        for (command, args) in calls.into_iter().filter(|(command, _)| command.is(Flags::ADDS_DATA)) {
            let writes = |spec: &&KeySpec| spec.usage.intersects(KeyUse::UPDATE | KeyUse::INSERT);
            let names = || command.keys.iter().filter(writes).flat_map(|spec| spec.keys(args));
            let mut each = None;
            for name in names() {
                let Some(number) = self.terms(name).quota else { continue };
                let growth = *each.get_or_insert_with(|| {
                    let bytes = args.skip(1).iter().map(<[u8]>::len).sum::<usize>();
                    // A large string tells what it needs once it has seen the one that it replaces.
                    let is_told_later = bytes > SMALL_WRITE && command.categories.contains(Categories::STRING);
                    if is_told_later { 0 } else { bytes / names().count() + KEY_OVERHEAD }
                });
                add(&mut growths, number, name, growth);
            }
        }
        growths
    }

    /// Does as [`Self::admit`] while there are rules.
    #[inline(always)]
    pub fn admit_by_rules(
        &mut self,
        command: &Command,
        args: Args<'_>,
        bytes: usize,
        claim: Option<&Claim>,
    ) -> Outcome<Room> {
        let Scope::Key(position) = command.scope else {
            return self.admit_to_quotas([(command, args)], |keys| keys.admit(bytes, claim));
        };
        let (rules, terms) = self.books.matcher.hold(&args[position]);
        let room = match terms.quota.map(|number| rules.rule(number).excess(bytes + KEY_OVERHEAD).0) {
            Some(excess) if excess > 0 || self.excess() + bytes as i64 > 0 || claim.is_some() => {
                self.admit_to_quotas([(command, args)], |keys| keys.admit(bytes, claim))
            }
            _ => Ok(self.admit(bytes, claim)),
        };
        if !matches!(room, Ok(Room::Made)) {
            self.books.matcher.release();
        }
        room
    }

    /// Makes room for some calls, with no shard locked: in their quotas, and then by `admit` in the server.
    #[inline(never)]
    pub fn admit_to_quotas<'a>(
        &mut self,
        calls: impl IntoIterator<Item = (&'a Command, Args<'a>)>,
        admit: impl FnOnce(&mut Keyspace) -> Room,
    ) -> Outcome<Room> {
        let growths = if self.has_quotas() { self.growth_by_quota(calls) } else { Growths::new() };
        let version = self.books.matcher.rules.version;
        for &(number, name, growth) in &growths {
            if self.books.matcher.rules.version != version {
                return Ok(Room::Coming);
            }
            if self.books.matcher.rules.rule(number).excess(growth).0 > 0 {
                match self.shrink_quota(number, growth) {
                    Room::Made => {}
                    Room::Refused => self.check_quota(name, growth)?,
                    waiting => return Ok(waiting),
                }
            }
        }
        self.own_quota = growths.first().map(|&(number, ..)| (version, number));
        let room = admit(self);
        self.own_quota = None;
        Ok(room)
    }

    /// Works for a slice of time towards room for `growth` more bytes in a quota.
    pub(super) fn shrink_quota(&mut self, number: Number, growth: usize) -> Room {
        let (rules, mut started) = (self.books.matcher.rules.clone(), None);
        for steps in 1.. {
            let (excess, fixed_excess) = rules.rule(number).excess(growth);
            if excess <= 0 {
                break;
            }
            let is_late = steps % 16 == 0 && started.get_or_insert_with(Instant::now).elapsed() > self.slice;
            if is_late || self.books.matcher.rules.version != rules.version {
                return Room::Coming;
            }
            // The dead go first, and nothing is evicted for a write that would be refused all the same.
            let step = match self.reclaim(self.now) {
                Step::Done if fixed_excess > 0 && growth > 0 => Step::Done,
                Step::Done => self.evict_from(number),
                step => step,
            };
            match step {
                Step::More => {}
                Step::Blocked => return Room::Blocked,
                Step::Done => return Room::Refused,
            }
        }
        Room::Made
    }

    /// Brings back under its quota whatever is over it, as after a rule is set or a script has run.
    pub fn shed_quotas(&mut self) -> Step {
        self.is_over_quota = false;
        let (rules, mut result) = (self.books.matcher.rules.clone(), Step::Done);
        for number in (0..rules.all.len() as Number).filter(|&number| rules.rule(number).excess(0).0 > 0) {
            match self.shrink_quota(number, 0) {
                Room::Made | Room::Refused => {}
                Room::Coming => return Step::More,
                Room::Blocked => result = Step::Blocked,
            }
            if self.books.matcher.rules.version != rules.version {
                return Step::More;
            }
        }
        result
    }

    /// Counts some of the keys that were there before the rules. `Done` means that every ledger is complete.
    pub fn count_keys(&mut self) -> Step {
        self.round(|shard, books| {
            shard.align(books);
            shard.ledger.as_mut().is_some_and(|ledger| ledger.count_some(&mut books.matcher, &shard.store))
        })
    }

    /// The same as a chore, which costs nothing once that is done.
    pub fn tend_ledgers(&mut self) -> Step {
        let flag = &self.engine.is_counting;
        let step = if flag.load(Relaxed) && flag.swap(false, Relaxed) { self.count_keys() } else { Step::Done };
        if step != Step::Done {
            flag.store(true, Relaxed);
        }
        step
    }
}

type Growths<'a> = smallvec::SmallVec<[(Number, &'a [u8], usize); 2]>;

#[inline]
fn add<'a>(growths: &mut Growths<'a>, number: Number, name: &'a [u8], growth: usize) {
    match growths.iter_mut().find(|(other, ..)| *other == number) {
        Some((.., sum)) => *sum += growth,
        None => growths.push((number, name, growth)),
    }
}
