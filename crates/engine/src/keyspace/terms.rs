//! What key rules make of a write: its lifetime, and whether it is too large.

use collections::{Type, View};
use store::{Entry, Lifetime, UnixMillis};

use super::{Effect, Keyspace, Slot};
use crate::command::Flags;
use crate::error::Outcome;
use crate::rules::Terms;

/// Where the deadline that a write leaves comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// A length of time that the command gave.
    Relative,
    /// The command asked for there to be none.
    Persisted,
    Other,
}

impl Keyspace {
    #[inline(always)]
    pub fn terms(&mut self, name: &[u8]) -> &Terms {
        self.books.matcher.terms(name)
    }

    pub fn is_protected(&mut self, name: &[u8]) -> bool {
        self.terms(name).protects
    }

    /// Whether rules may bear on the running command's writes. Those that are replayed have had their rules.
    #[inline(always)]
    pub(super) fn is_governed(&self) -> bool {
        self.books.matcher.governs && !self.standing.is_replaying
    }

    /// Whether a key may hold a value of so many bytes, and of so many elements if it is a collection.
    #[inline(always)]
    pub fn check_size(&mut self, name: &[u8], bytes: usize, elements: usize) -> Outcome {
        if self.is_governed() { self.check_size_by_rules(name, bytes, elements) } else { Ok(()) }
    }

    #[inline(never)]
    fn check_size_by_rules(&mut self, name: &[u8], bytes: usize, elements: usize) -> Outcome {
        let (rules, terms) = self.books.matcher.judge(name);
        match (terms.max_size, terms.max_elements) {
            (Some((most, by)), _) if bytes > most => {
                Err(rules.rule(by).refuse("ERR", format_args!("the max-size of {most} bytes")))
            }
            (_, Some((most, by))) if elements > most => {
                Err(rules.rule(by).refuse("ERR", format_args!("the max-elements of {most}")))
            }
            _ => Ok(()),
        }
    }

    /// The same for the value that another key of the current database holds.
    pub fn check_transfer(&mut self, source: &[u8], target: &[u8], is_copy: bool) -> Outcome {
        if self.books.matcher.rules.all.is_empty() {
            return Ok(());
        }
        let measure = |entry: Entry<'_>| match entry.collection() {
            Some(contents) => (contents.size(), contents.len()),
            None => (entry.string_len().unwrap_or(0), 0),
        };
        let Some((bytes, elements)) = self.find(source).map(measure) else { return Ok(()) };
        self.check_size(target, bytes, elements)?;
        let [from, to] = [source, target].map(|name| self.terms(name).quota);
        let growth = if !is_copy && from == to { 0 } else { bytes };
        self.check_quota(target, growth)
    }

    /// The same for a collection that is being changed. One that is too large already may shrink or stay as it is.
    pub(super) fn check_growth(&mut self, name: &[u8], old: (usize, usize), new: (usize, usize)) -> Outcome {
        let grown = |old, new| if new > old { new } else { 0 };
        self.check_size(name, grown(old.0, new.0), grown(old.1, new.1))
    }

    /// Tries a change on a copy, for a command that has to change something else first.
    pub fn rehearse<T: Type>(&mut self, name: &[u8], change: impl FnOnce(&mut collections::Draft<'_, T>)) -> Outcome {
        if !self.has_size_limit(name) {
            return Ok(());
        }
        let mut copy = self.inspect::<T>(name)?.duplicate();
        let old = extent(copy.view());
        change(&mut copy.draft(&self.arena));
        self.check_growth(name, old, extent(copy.view()))
    }

    #[inline]
    pub(super) fn has_size_limit(&mut self, name: &[u8]) -> bool {
        self.is_governed()
            && Some(self.terms(name)).is_some_and(|terms| terms.max_size.or(terms.max_elements).is_some())
    }

    /// For a command that adds only what it then takes away.
    pub fn waive_size_limits(&mut self) {
        self.books.quill.flags.remove(Flags::ADDS_DATA);
    }
}

/// Its bytes and its elements.
pub(super) fn extent<T: Type>(view: View<'_, T>) -> (usize, usize) {
    (view.size(), view.len())
}

impl Slot<'_, '_> {
    /// Whether a string of this length may simply take the old one's place.
    #[inline(always)]
    pub(super) fn is_left_alone(keys: &mut Keyspace, name: &[u8], len: usize) -> bool {
        len < keys.terms(name).untouched_below
    }

    /// The lifetime that the key gets when a write would leave it with this one.
    #[inline(always)]
    pub(super) fn governed(&mut self, lifetime: Lifetime, origin: Origin) -> Lifetime {
        if self.is_retimed() { self.keys.lifetime_by_rules(self.key.bytes, lifetime, origin) } else { lifetime }
    }

    #[inline(always)]
    fn is_retimed(&mut self) -> bool {
        self.keys.is_governed() && self.keys.terms(self.key.bytes).retimes
    }

    /// Follows a write of the key that left its lifetime as it was.
    #[inline(always)]
    pub(super) fn govern(&mut self) {
        if self.is_retimed() {
            self.govern_by_rules();
        }
    }

    #[inline(never)]
    fn govern_by_rules(&mut self) {
        let Some(old) = self.entry().map(Entry::lifetime) else { return };
        let new = self.governed(old, Origin::Other);
        if new != old {
            self.retime(new);
        }
    }

    /// Follows a write of a whole string whose lifetime rules have chosen, which the command's own words do not tell.
    #[cold]
    pub(super) fn journal_lifetime(&mut self, lifetime: Lifetime) {
        if !self.keys.books.quill.spells() {
            self.keys.books.journal(Effect::Retime { db: self.db, key: self.key.bytes, lifetime });
        }
    }
}

impl Keyspace {
    #[inline(never)]
    fn lifetime_by_rules(&mut self, name: &[u8], lifetime: Lifetime, origin: Origin) -> Lifetime {
        let (terms, now) = (self.books.matcher.terms(name), self.now);
        let is_lease = lifetime.lease.is_lock();
        let relative = match (lifetime.deadline, origin) {
            (Some(deadline), Origin::Relative) if !is_lease => Some(deadline.since(now)).filter(|&millis| millis > 0),
            (None, Origin::Other | Origin::Relative) => terms.default_ttl,
            _ => None,
        };
        let spread = |millis: i64| (i128::from(millis) * i128::from(terms.jitter_percent) / 100).min(1 << 50) as i64;
        let deadline =
            relative.map(|millis| now.plus(millis).plus(self.random.i64(0..=spread(millis)))).or(lifetime.deadline);
        let cap = terms.max_ttl.map(|millis| now.plus(millis));
        Lifetime { deadline: cap.map(|cap| cap.min(deadline.unwrap_or(UnixMillis::NEVER))).or(deadline), ..lifetime }
    }
}
