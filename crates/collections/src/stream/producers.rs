//! What makes adding idempotent: the *tokens* under which producers have lately added entries.
//!
//! A producer keeps its newest tokens, up to the window's size. Each lasts for the window's seconds from the time in its
//! entry's id. A producer has no row of its own: its name, after its length, starts the names of its tokens' rows.

use std::ops::Range;

use smallvec::SmallVec;

use super::code::{self, decode, encode};
use super::groups::{id_in, pending_name};
use super::tables::{Table, Tables};
use super::{Stream, StreamId, id_word};
use crate::draft::word;
use crate::{Draft, End, View};

/// A token whose time is later than this, in some four thousand years, does not expire.
const LATEST_EXPIRY: u64 = 1 << 47;

/// How long a stream remembers tokens, and how many of each producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub seconds: u32,
    pub size: u32,
}

impl Window {
    pub const GREATEST: Window = Window { seconds: 86_400, size: 10_000 };

    /// Whether the token of an entry is dead at a time.
    pub fn has_passed(self, id: StreamId, millis: u64) -> bool {
        self.expiry(id.millis).is_some_and(|time| time < millis)
    }

    fn expiry(self, millis: u64) -> Option<u64> {
        Some(millis.saturating_add(u64::from(self.seconds) * 1000)).filter(|&time| time < LATEST_EXPIRY)
    }
}

impl Default for Window {
    fn default() -> Window {
        Window { seconds: 100, size: 100 }
    }
}

/// A stream's window, and its counts. The default takes no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tracking {
    pub window: Window,
    /// Those that have a token now.
    pub producers: u64,
    /// The tokens that were ever remembered.
    pub added: u64,
    /// The entries that were left out as repeats.
    pub duplicates: u64,
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub producer: &'a [u8],
    pub name: &'a [u8],
    pub id: StreamId,
}

impl Token<'_> {
    /// The least that a token with names of these lengths adds to the data. Each of its three rows has the producer,
    /// and two have the token.
    pub fn footprint(producer: usize, name: usize) -> usize {
        3 * producer + 2 * name
    }
}

type Name = SmallVec<[u8; 128]>;

fn joined(parts: &[&[u8]]) -> Name {
    let mut name = Name::new();
    parts.iter().for_each(|part| name.extend_from_slice(part));
    name
}

fn under(producer: &[u8], rest: &[u8]) -> Name {
    joined(&[&encode([producer.len() as u64]), producer, rest])
}

/// The producer in such a name, and the rest.
fn split(mut name: &[u8]) -> (&[u8], &[u8]) {
    let len = code::take(&mut name);
    name.split_at(len as usize)
}

impl Tables {
    fn turns_of(&self, producer: &[u8]) -> Range<usize> {
        self.between(Table::TURNS, &under(producer, b""), &under(producer, &encode([u64::MAX])))
    }

    fn oldest(&self, ranks: Range<usize>) -> Option<&[u8]> {
        self.rows(ranks, End::Front).next().map(|[name, _]| name)
    }
}

impl<'a> View<'a, Stream> {
    pub fn tracking(self) -> Tracking {
        self.tables().get(Table::TRACKING, b"").map_or_else(Tracking::default, |record| {
            let [seconds, size, producers, added, duplicates] = decode(record);
            Tracking { window: Window { seconds: seconds as u32, size: size as u32 }, producers, added, duplicates }
        })
    }

    /// The id of the entry that a producer added under a token.
    pub fn recall(self, producer: &[u8], token: &[u8]) -> Option<StreamId> {
        self.tables().get(Table::TOKENS, &under(producer, token)).map(id_in)
    }

    /// By producer, and then from the oldest. They start with the one of rank `first`.
    pub fn tokens(self, first: usize) -> impl ExactSizeIterator<Item = Token<'a>> {
        self.table(Table::TURNS, first).map(move |[turn, name]| {
            let (producer, _) = split(turn);
            Token { producer, name, id: self.recall(producer, name).expect("a token has its turn") }
        })
    }

    pub fn token_count(self, producer: &[u8]) -> usize {
        self.tables().turns_of(producer).len()
    }
}

impl Draft<'_, Stream> {
    /// Changes the record, and works out when the oldest token expires.
    fn track(&mut self, change: impl FnOnce(&mut Tracking)) {
        let mut tracking = self.view().tracking();
        change(&mut tracking);
        let (Tracking { window, producers, added, duplicates }, (stream, arena)) = (tracking, self.parts());
        let record = encode([window.seconds.into(), window.size.into(), producers, added, duplicates]);
        stream.tables.put(arena, Table::TRACKING, b"", &record);
        let oldest = stream.tables.oldest(stream.tables.all(Table::AGES)).map(|age| decode::<1>(age)[0]);
        match oldest.and_then(|millis| window.expiry(millis)) {
            Some(time) => stream.tables.put(arena, Table::EXPIRY, b"", &encode([time])),
            None => _ = stream.tables.remove(arena, Table::EXPIRY, b"", |_| ()),
        }
    }

    /// Another window than the present one starts with no tokens. Neither of its figures may be zero.
    pub fn set_window(&mut self, window: Window) {
        if window != self.view().tracking().window {
            let (Stream { tables, .. }, arena) = self.parts();
            tables.0.remove_range(arena, tables.all(Table::TOKENS).start..tables.all(Table::AGES).end);
            self.track(|tracking| (tracking.window, tracking.producers) = (window, 0));
            self.note(1, &["XCFGSET"], || {
                vec![b"IDMP-DURATION".into(), word(window.seconds), b"IDMP-MAXSIZE".into(), word(window.size)]
            });
        }
    }

    /// No command can set the counts, so as in Redis this and the next are not logged.
    pub fn set_token_counts(&mut self, added: u64, duplicates: u64) {
        let old = self.view().tracking();
        if (old.added, old.duplicates) != (added, duplicates) {
            self.track(|tracking| (tracking.added, tracking.duplicates) = (added, duplicates));
        }
    }

    pub fn count_duplicate(&mut self) {
        self.track(|tracking| tracking.duplicates = tracking.duplicates.saturating_add(1));
    }

    /// Remembers a token that its producer does not have. The log can be replayed only if the stream has the entry.
    pub fn remember(&mut self, Token { producer, name, id }: Token<'_>) {
        let (window, (Stream { tables, .. }, arena)) = (self.view().tracking().window, self.parts());
        let earlier = tables.turns_of(producer);
        let last = tables.rows(earlier.clone(), End::Back).next().map_or(0, |[turn, _]| decode::<1>(split(turn).1)[0]);
        let leaving = tables.oldest(earlier.clone()).filter(|_| earlier.len() >= window.size as usize).map(Name::from);
        let turn = under(producer, &encode([last + 1]));
        tables.put(arena, Table::TOKENS, &under(producer, name), &pending_name(id));
        tables.put(arena, Table::TURNS, &turn, name);
        tables.put(arena, Table::AGES, &joined(&[&encode([id.millis]), &turn]), b"");
        leaving.into_iter().for_each(|turn| self.forget(&turn));
        self.track(|tracking| {
            tracking.added = tracking.added.saturating_add(1);
            tracking.producers += u64::from(earlier.is_empty());
        });
        self.note(1, &["XIDMPRECORD"], || vec![producer.into(), name.into(), id_word(id)]);
    }

    fn forget(&mut self, turn: &[u8]) {
        let (Stream { tables, .. }, arena) = self.parts();
        let name = tables.remove(arena, Table::TURNS, turn, |token| under(split(turn).0, token)).expect("it was seen");
        let id = tables.remove(arena, Table::TOKENS, &name, id_in).expect("a token has its turn");
        tables.remove(arena, Table::AGES, &joined(&[&encode([id.millis]), turn]), |_| ());
    }

    fn expire(&mut self, turn: &[u8]) {
        self.forget(turn);
        let was_last = self.view().token_count(split(turn).0) == 0;
        self.track(|tracking| tracking.producers -= u64::from(was_last));
    }

    /// Remembers a token in place of the dead one of that name, which is likely to be among its producer's oldest.
    pub fn renew(&mut self, token: Token<'_>) {
        let tables = self.view().tables();
        let found = tables.rows(tables.turns_of(token.producer), End::Front).find(|&[_, name]| name == token.name);
        let turn = Name::from(found.expect("a token has its turn")[0]);
        self.expire(&turn);
        self.remember(token);
    }

    /// Forgets up to `most` tokens that are dead at `now`, and returns how many. Whoever replays the log has the ids and
    /// the window to do the same, so this is not logged. A token that comes again before then is renewed.
    pub(super) fn expire_tokens(&mut self, now: i64, most: usize) -> usize {
        let mut count = 0;
        while count < most && self.view().tables().token_expiry().is_some_and(|time| time < now) {
            let tables = self.view().tables();
            let mut turn = tables.oldest(tables.all(Table::AGES)).expect("a token is due");
            code::take(&mut turn);
            let turn = Name::from(turn);
            self.expire(&turn);
            count += 1;
        }
        count
    }
}
