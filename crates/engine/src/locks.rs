//! The locking rule: only the holder of the single token may wait for a shard while it holds another, and nobody
//! waits for the token while holding a shard. Every wait is brief; a caller that is turned away tries again later.

use std::ops::DerefMut;
use std::time::Duration;

use store::MAX_SHARDS;

/// Longer than any ordinary command holds a shard, and short enough for a worker's other connections not to notice.
const BRIEF: Duration = Duration::from_micros(200);

/// A mutex. The trait lets the model checker supply its own.
pub(crate) trait Lock: 'static {
    type Guard: DerefMut;

    fn try_now(&'static self) -> Option<Self::Guard>;
    fn try_briefly(&'static self) -> Option<Self::Guard>;
}

/// A value on cache lines of its own, so that workers who use its neighbours do not slow each other.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Apart<T>(pub T);

impl<T: 'static> Lock for Apart<parking_lot::Mutex<T>> {
    type Guard = parking_lot::MutexGuard<'static, T>;

    #[inline]
    fn try_now(&'static self) -> Option<Self::Guard> {
        self.0.try_lock()
    }

    #[inline]
    fn try_briefly(&'static self) -> Option<Self::Guard> {
        self.0.try_lock_for(BRIEF)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ShardSet([u64; MAX_SHARDS / 64]);

impl ShardSet {
    pub fn all(count: usize) -> ShardSet {
        let mut set = ShardSet::default();
        (0..count).for_each(|shard| set.insert(shard));
        set
    }

    #[inline]
    pub fn insert(&mut self, shard: usize) {
        self.0[shard / 64] |= 1 << (shard % 64);
    }

    #[inline]
    fn remove(&mut self, shard: usize) -> bool {
        let (word, bit) = (&mut self.0[shard / 64], 1 << (shard % 64));
        std::mem::replace(word, *word & !bit) & bit != 0
    }

    fn iter(self) -> impl Iterator<Item = usize> {
        self.0.into_iter().enumerate().flat_map(|(index, mut word)| {
            std::iter::from_fn(move || {
                let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
                word &= word - 1;
                Some(index * 64 + bit)
            })
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    No,
    Briefly,
}

/// The shards that one worker has locked.
pub(crate) struct Held<S: Lock, T: Lock> {
    shards: &'static [S],
    token: &'static T,
    /// The token, while it is kept for scripts.
    kept_token: Option<T::Guard>,
    token_is_stuck: bool,
    guards: Box<[Option<S::Guard>]>,
    taken: Vec<usize>,
    /// Shards for which the last wait was in vain. They are not waited for again, or a worker with many connections
    /// parked on one would do little else.
    stuck: ShardSet,
    /// It holds every shard, and keeps them from one command to the next.
    alone: bool,
}

type Shard<S> = <<S as Lock>::Guard as std::ops::Deref>::Target;

impl<S: Lock, T: Lock> Held<S, T> {
    pub fn new(shards: &'static [S], token: &'static T, alone: bool) -> Self {
        let keep = |shard: &'static S| alone.then(|| shard.try_now().expect("nobody else uses the keyspace"));
        Held {
            shards,
            token,
            kept_token: None,
            token_is_stuck: false,
            guards: shards.iter().map(keep).collect(),
            taken: Vec::new(),
            stuck: ShardSet::default(),
            alone,
        }
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.guards.len()
    }

    #[inline(always)]
    pub fn get(&self, shard: usize) -> &Shard<S> {
        self.guards[shard].as_ref().expect("the command declared this key")
    }

    #[inline(always)]
    pub fn get_mut(&mut self, shard: usize) -> &mut Shard<S> {
        self.guards[shard].as_mut().expect("the command declared this key")
    }

    /// Locks a shard while none is held. False means that it is busy.
    #[inline(always)]
    pub fn lock_one(&mut self, shard: impl FnOnce() -> usize) -> bool {
        debug_assert!(self.taken.is_empty());
        self.alone || self.take(shard(), Wait::Briefly)
    }

    /// Takes every shard until [`Self::share`], if none is busy. False means that it did not, or had them already.
    pub fn monopolise(&mut self) -> bool {
        let took = !self.alone && self.take_each(ShardSet::all(self.count()), Wait::No);
        if took {
            self.alone = true;
            self.taken.clear();
        }
        took
    }

    pub fn share(&mut self) {
        self.alone = false;
        self.guards.iter_mut().for_each(|guard| *guard = None);
    }

    /// Locks all of `wanted` or none, while none is held.
    #[inline]
    pub fn lock_all(&mut self, wanted: impl FnOnce() -> ShardSet) -> bool {
        debug_assert!(self.taken.is_empty());
        if self.alone {
            return true;
        }
        let wanted = wanted();
        if self.kept_token.is_some() {
            return self.take_each(wanted, Wait::Briefly);
        }
        self.take_each(wanted, Wait::No)
            || self.take_token().is_some_and(|_token| self.take_each(wanted, Wait::Briefly))
    }

    fn take_token(&mut self) -> Option<T::Guard> {
        let token = if self.token_is_stuck { self.token.try_now() } else { self.token.try_briefly() };
        self.token_is_stuck = token.is_none();
        token
    }

    /// Takes the token until [`Self::drop_token`], while no shard is held. False means that it is busy.
    #[inline]
    pub fn keep_token(&mut self) -> bool {
        debug_assert!(self.taken.is_empty());
        if self.kept_token.is_none() {
            self.kept_token = self.take_token();
        }
        self.kept_token.is_some()
    }

    #[inline]
    pub fn drop_token(&mut self) {
        self.kept_token = None;
    }

    /// For the keeper of the token: locks more shards. If one is busy, it keeps those that it has.
    #[inline]
    pub fn lock_more(&mut self, wanted: impl FnOnce() -> ShardSet) -> bool {
        debug_assert!(self.kept_token.is_some());
        self.alone || wanted().iter().all(|shard| self.guards[shard].is_some() || self.take(shard, Wait::Briefly))
    }

    /// Gives away all that is held. To what is left, those shards and the token are busy.
    pub fn set_aside(&mut self) -> Self {
        std::mem::replace(self, Held::new(self.shards, self.token, false))
    }

    fn take_each(&mut self, wanted: ShardSet, wait: Wait) -> bool {
        let locked = wanted.iter().all(|shard| self.take(shard, wait));
        if !locked {
            self.release();
        }
        locked
    }

    #[inline]
    fn take(&mut self, shard: usize, wait: Wait) -> bool {
        let (lock, is_stuck) = (&self.shards[shard], self.stuck.remove(shard));
        let Some(guard) = (if wait == Wait::No || is_stuck { lock.try_now() } else { lock.try_briefly() }) else {
            if wait == Wait::Briefly || is_stuck {
                self.stuck.insert(shard);
            }
            return false;
        };
        self.guards[shard] = Some(guard);
        self.taken.push(shard);
        true
    }

    /// Locks one shard more for a moment, if it is not held already. It waits only if no other is held.
    #[inline]
    pub fn borrow(&mut self, shard: usize) -> Option<Borrowed> {
        if self.guards[shard].is_some() {
            return Some(Borrowed(false));
        }
        self.take(shard, if self.taken.is_empty() { Wait::Briefly } else { Wait::No }).then_some(Borrowed(true))
    }

    #[inline]
    pub fn give_back(&mut self, Borrowed(locked): Borrowed) {
        if let Some(shard) = self.taken.pop_if(|_| locked) {
            self.guards[shard] = None;
        }
    }

    /// Locks a shard if that needs no waiting, until [`Self::release`].
    #[inline(always)]
    pub fn hold_if_free(&mut self, shard: usize) {
        if self.guards[shard].is_none() {
            self.take(shard, Wait::No);
        }
    }

    #[inline(always)]
    pub fn get_if_held(&self, shard: usize) -> Option<&Shard<S>> {
        self.guards[shard].as_deref()
    }

    /// Looks at a shard if that needs no waiting.
    #[inline(always)]
    pub fn glance<R>(&self, shard: usize, look: impl FnOnce(&Shard<S>) -> R) -> Option<R> {
        let locked;
        let guard = match &self.guards[shard] {
            Some(guard) => Some(guard),
            None => {
                locked = self.shards[shard].try_now();
                locked.as_ref()
            }
        };
        Some(look(guard?))
    }

    #[inline(always)]
    pub fn release(&mut self) {
        while let Some(shard) = self.taken.pop() {
            self.guards[shard] = None;
        }
    }
}

#[must_use]
pub(crate) struct Borrowed(bool);

#[cfg(test)]
mod tests {
    use shuttle::sync::{Mutex, MutexGuard};
    use shuttle::thread;

    use super::*;

    /// Waits here never time out, so the rule alone must keep the model from deadlock.
    impl<T: 'static> Lock for Mutex<T> {
        type Guard = MutexGuard<'static, T>;

        fn try_now(&'static self) -> Option<Self::Guard> {
            self.try_lock().ok()
        }

        fn try_briefly(&'static self) -> Option<Self::Guard> {
            self.lock().ok()
        }
    }

    type Model = Held<Mutex<i32>, Mutex<()>>;

    fn explore(workers: &'static [fn(&mut Model)]) {
        let scenario = move || {
            let (shards, token) = (&*Vec::from([0, 0, 0].map(Mutex::new)).leak(), &*Box::leak(Box::default()));
            let spawn =
                |work: &'static fn(&mut Model)| thread::spawn(move || work(&mut Held::new(shards, token, false)));
            workers.iter().map(spawn).collect::<Vec<_>>().into_iter().for_each(|worker| worker.join().unwrap());
        };
        shuttle::Runner::new(shuttle::scheduler::RandomScheduler::new_from_seed(1, 5000), Default::default())
            .run(scenario);
    }

    fn transfer(held: &mut Model, from: usize, to: usize) {
        let mut wanted = ShardSet::default();
        wanted.insert(from);
        wanted.insert(to);
        assert!(held.lock_all(|| wanted));
        *held.get_mut(from) -= 1;
        thread::yield_now();
        *held.get_mut(to) += 1;
        held.release();
    }

    fn script(held: &mut Model, first: usize, second: usize) {
        let only = |shard| {
            let mut wanted = ShardSet::default();
            wanted.insert(shard);
            move || wanted
        };
        assert!(held.keep_token() && held.lock_all(only(first)));
        *held.get_mut(first) -= 1;
        assert!(held.lock_more(only(second)));
        *held.get_mut(second) += 1;
        held.release();
        transfer(held, first, second);
        held.drop_token();
    }

    fn audit(held: &mut Model) {
        assert!(held.lock_all(|| ShardSet::all(3)));
        assert_eq!((0..3).map(|shard| held.get(shard)).sum::<i32>(), 0);
        held.release();
    }

    fn seize(held: &mut Model) {
        let alone = held.monopolise();
        transfer(held, 1, 0);
        if alone {
            held.share();
        }
    }

    fn reach_back(held: &mut Model) {
        assert!(held.lock_one(|| 2));
        held.glance(1, |_| {});
        if let Some(borrowed) = held.borrow(0) {
            held.give_back(borrowed);
        }
        held.release();
    }

    #[test]
    fn workers_that_keep_the_rule_never_deadlock_or_see_half_a_command() {
        explore(&[|held| transfer(held, 0, 2), |held| transfer(held, 2, 1), audit, reach_back, seize]);
    }

    #[test]
    fn scripts_that_lock_in_any_order_never_deadlock_or_are_seen_half_done() {
        explore(&[|held| script(held, 2, 0), |held| script(held, 0, 2), |held| transfer(held, 2, 1), audit, seize]);
    }

    #[test]
    #[should_panic(expected = "deadlock")]
    fn the_model_catches_a_worker_that_waits_without_the_token() {
        explore(&[audit, reach_back, |held| {
            assert!(held.lock_one(|| 2) && held.take(0, Wait::Briefly));
            held.release();
        }]);
    }
}
