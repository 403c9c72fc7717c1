//! A value from the items of a payload. What the decoder cannot see to be wrong is refused here.

use collections::{
    Array, Collection, Consumer, End, Group, Hash, History, List, MAX_USUAL, Owned, Pending, Set, Sorted, Stream,
    StreamId, Token, Type, Window,
};
use pages::{Account, BlobDraft, MAX_UNSHARED, Text};
use rdb::{Item, Kind, PayloadError};
use store::Value;

use crate::commands::arrays::double_text;
use crate::commands::streams::idempotence::default_window;
use crate::error::{Error, Outcome};
use crate::keyspace::{Expiry, Keyspace};

/// Redis's last deadline for a field.
const LAST_FIELD_DEADLINE: u64 = (1 << 48) - 1;
/// Counts are replied as signed numbers.
const GREATEST_COUNT: u64 = i64::MAX as u64;

pub(crate) enum Builder {
    Short(Vec<u8>),
    Long(BlobDraft),
    Hash(Owned<Hash>),
    Set(Owned<Set>),
    Sorted(Owned<Sorted>),
    List(Owned<List>),
    Stream(Box<StreamBuilder>),
    Array(Owned<Array>),
}

fn ensure(is_sound: bool) -> Outcome {
    if is_sound { Ok(()) } else { Err(bad_format()) }
}

fn bad_format() -> Error {
    Error::other(PayloadError::BadFormat)
}

/// No more than some items add to the data, once they are stored.
#[derive(Default)]
pub(super) struct Measure {
    pub least: usize,
    entries: u64,
    /// The names of a stream's first entry, unless they are too long to be kept only once, and their bytes.
    usual: Vec<Box<[u8]>>,
    usual_bytes: usize,
    /// While an entry has the usual names: how many have come, and their bytes.
    matched: Option<(usize, usize)>,
    /// The length of the name of the producer whose tokens are coming.
    producer: usize,
}

impl Measure {
    pub fn add(&mut self, item: Item<&[u8]>, keys: &Keyspace) {
        if let Item::Entry { fields, .. } = item {
            self.entries += 1;
            self.matched = (fields == self.usual.len() as u64).then_some((0, 0));
        }
        self.least += match item {
            _ if Builder::is_dead(item, keys) => 0,
            // An integer is shorter than its digits.
            Item::Element(element) if element.len() <= 20 => element.len().min(1),
            Item::Indexed { value, .. } if value.len() <= 20 => value.len().div_ceil(3),
            Item::EntryField { name, value } => self.growth_by_name(name) + value.len() + 1,
            Item::Consumer { name, .. } => Consumer::footprint(name.len()),
            Item::Producer { name, .. } => {
                self.producer = name.len();
                0
            }
            Item::Token { name, .. } => Token::footprint(self.producer, name.len()),
            item => item.size(),
        };
    }

    fn growth_by_name(&mut self, name: &[u8]) -> usize {
        if self.entries == 1 {
            self.usual_bytes += name.len() + 1;
            if self.usual_bytes <= MAX_USUAL { self.usual.push(name.into()) } else { self.usual.clear() }
        }
        match self.matched.take() {
            Some((count, bytes)) if self.usual.get(count).is_some_and(|usual| **usual == *name) => {
                self.matched = Some((count + 1, bytes + name.len()));
                0
            }
            // An entry with any other name keeps all of its own.
            matched => matched.map_or(0, |(_, bytes)| bytes) + name.len(),
        }
    }
}

impl Builder {
    pub fn new(kind: Kind) -> Builder {
        match kind {
            Kind::String => Builder::Short(Vec::new()),
            Kind::Hash => Builder::Hash(Owned::default()),
            Kind::Set => Builder::Set(Owned::default()),
            Kind::SortedSet => Builder::Sorted(Owned::default()),
            Kind::List => Builder::List(Owned::default()),
            Kind::Stream => Builder::Stream(Box::default()),
            Kind::Array => Builder::Array(Owned::default()),
        }
    }

    /// Whether this item is a field that has expired, and is left out.
    pub fn is_dead(item: Item<&[u8]>, keys: &Keyspace) -> bool {
        matches!(item, Item::Field { deadline: Some(deadline), .. } if deadline < keys.horizon.0.cast_unsigned())
    }

    /// About how much the data grows when this item is added.
    pub fn growth(&self, item: Item<&[u8]>) -> usize {
        match (self, item) {
            (Builder::Short(_), Item::Piece { total, .. }) => total,
            (Builder::Long(_), _) => 0,
            (Builder::Stream(stream), Item::EntryField { .. }) if stream.missing == 1 => {
                stream.strings.len() + item.size()
            }
            (Builder::Stream(stream), Item::Token { name, .. }) => Token::footprint(stream.strings.len(), name.len()),
            (_, Item::Consumer { name, .. }) => Consumer::footprint(name.len()),
            _ => item.size(),
        }
    }

    /// What it has allocated that is not data.
    pub fn memory(&self) -> usize {
        let Builder::Stream(stream) = self else { return 0 };
        stream.strings.capacity() + stream.bounds.capacity() * size_of::<[usize; 3]>()
    }

    pub fn add(&mut self, item: Item<&[u8]>, keys: &Keyspace) -> Outcome {
        let arena = &keys.arena;
        match (&mut *self, item) {
            (Builder::Short(_), Item::Piece { total, .. }) if total > MAX_UNSHARED => {
                *self = Builder::Long(BlobDraft::new(arena.pool(), total, Account::Data));
                return self.add(item, keys);
            }
            (Builder::Short(string), Item::Piece { bytes, .. }) => string.extend_from_slice(bytes),
            (Builder::Long(draft), Item::Piece { bytes, .. }) => draft.next(bytes.len()).copy_from_slice(bytes),
            (Builder::Hash(hash), Item::Field { name, value, deadline }) => {
                ensure(deadline <= Some(LAST_FIELD_DEADLINE))?;
                let (mut hash, deadline) = (hash.draft(arena), deadline.map(u64::cast_signed));
                if Builder::is_dead(item, keys) {
                    return ensure(hash.view().get(name).is_none());
                }
                ensure(hash.insert(name, value))?;
                if deadline.is_some() {
                    hash.set_deadline(name, deadline);
                }
            }
            (Builder::Set(set), Item::Element(member)) => ensure(set.draft(arena).insert(member))?,
            (Builder::Sorted(set), Item::Scored { member, score }) => ensure(set.draft(arena).insert(member, score))?,
            (Builder::List(list), Item::Element(element)) => list.draft(arena).push(End::Back, element.into()),
            (Builder::Array(array), Item::Indexed { index, value }) => ensure(array.draft(arena).set(index, value))?,
            (Builder::Array(array), Item::IndexedDouble { index, value }) => {
                ensure(array.draft(arena).set(index, &double_text(value)))?
            }
            (Builder::Array(array), Item::Cursor(cursor)) => ensure(array.draft(arena).seek(cursor))?,
            (Builder::Stream(stream), item) => stream.add(item, keys)?,
            _ => return Err(bad_format()),
        }
        Ok(())
    }

    /// Makes sure that [`Self::store`] will not have to wait for room. Only a short string has none of its own.
    pub fn reserve(&self, keys: &mut Keyspace, key: &[u8]) -> Outcome {
        if let Builder::Short(string) = self { keys.slot(key).reserve(string.len()) } else { Ok(()) }
    }

    /// Shows the value as the store takes it, unless it is an empty collection.
    pub fn finish<R>(self, take: impl FnOnce(Value<'_>) -> R) -> Option<R> {
        fn finish<T: Type, R>(value: Owned<T>, take: impl FnOnce(Value<'_>) -> R) -> Option<R> {
            (!value.view().is_empty()).then(|| take(Value::Collection(Collection::from(value).contents())))
        }
        match self {
            Builder::Short(string) => Some(take(Value::String(Text::Bytes(&string)))),
            Builder::Long(draft) => Some(take(Value::String(Text::Bytes(draft.finish().bytes())))),
            Builder::Hash(hash) => finish(hash, take),
            Builder::Set(set) => finish(set, take),
            Builder::Sorted(set) => finish(set, take),
            Builder::List(list) => finish(list, take),
            Builder::Stream(stream) => finish(stream.stream, take),
            Builder::Array(array) => finish(array, take),
        }
    }

    /// A hash whose fields were all dead deletes the key.
    pub fn store(self, keys: &mut Keyspace, key: &[u8], expiry: Expiry) -> Outcome {
        match self {
            Builder::Short(string) => keys.slot(key).set(&string, expiry),
            Builder::Long(draft) => keys.slot(key).set_drafted(draft, expiry),
            Builder::Hash(hash) => keys.store(key, hash, expiry),
            Builder::Set(set) => keys.store(key, set, expiry),
            Builder::Sorted(set) => keys.store(key, set, expiry),
            Builder::List(list) => keys.store(key, list, expiry),
            Builder::Stream(stream) => keys.store(key, stream.stream, expiry),
            Builder::Array(array) => keys.store(key, array, expiry),
        }
    }
}

#[derive(Default)]
pub(crate) struct StreamBuilder {
    stream: Owned<Stream>,
    /// The entry that is being gathered, and how many of its fields are still to come.
    id: StreamId,
    missing: u64,
    /// Its names and values. After the entries, the name of the producer whose tokens are coming.
    strings: Vec<u8>,
    /// Where each of its names starts, each value starts, and each value ends.
    bounds: Vec<[usize; 3]>,
    group: Option<Group<'static>>,
    consumer: Option<Consumer<'static>>,
}

fn unpacked(rdb::StreamId { millis, sequence }: rdb::StreamId) -> StreamId {
    StreamId { millis, sequence }
}

impl StreamBuilder {
    fn add(&mut self, item: Item<&[u8]>, keys: &Keyspace) -> Outcome {
        let (mut stream, strings) = (self.stream.draft(&keys.arena), &mut self.strings);
        match (item, &self.group, &self.consumer) {
            (Item::Entry { id, fields }, ..) => {
                (self.id, self.missing) = (unpacked(id), fields);
                ensure(self.id > StreamId::MIN)?;
            }
            (Item::EntryField { name, value }, ..) => {
                let start = strings.len();
                strings.extend_from_slice(name);
                strings.extend_from_slice(value);
                self.bounds.push([start, start + name.len(), strings.len()]);
                self.missing -= 1;
                if self.missing == 0 {
                    let field = |&[name, value, end]: &[usize; 3]| [&strings[name..value], &strings[value..end]];
                    stream.add(self.id, self.bounds.iter().map(field));
                    strings.clear();
                    self.bounds.clear();
                }
            }
            (Item::Meta(meta), ..) => {
                stream.set_history(History {
                    last_id: unpacked(meta.last_id),
                    entries_added: meta.entries_added.min(GREATEST_COUNT),
                    max_deleted_id: unpacked(meta.max_deleted_id),
                });
                stream.set_window(default_window(&keys.settings));
            }
            (Item::Group { name, last_id, entries_read, .. }, ..) => {
                let group = stream.create_group(name, unpacked(last_id), entries_read).ok_or_else(bad_format)?;
                self.group = Some(group.unnamed());
            }
            (Item::Pending { id, delivered_at, deliveries }, Some(group), _) => {
                stream.restore_pending(group, unpacked(id), delivered_at, deliveries.min(GREATEST_COUNT));
            }
            (Item::Consumers(_) | Item::Released(_), ..) => {}
            (Item::Consumer { name, seen_at, active_at, .. }, Some(group), _) => {
                ensure(stream.view().consumer(group, name).is_none())?;
                let mut consumer = stream.enlist(group, name, seen_at);
                consumer.active_at = active_at;
                stream.update_consumer(group, &consumer);
                self.consumer = Some(consumer.unnamed());
            }
            // The decoder sees that as many ids are owned or released as are pending, so none is left over.
            (Item::Owned(id), Some(group), Some(consumer)) => {
                let pending = stream.view().find_pending(group, unpacked(id)).filter(Pending::is_unassigned);
                let pending = pending.ok_or_else(bad_format)?;
                stream.claim(group, consumer, pending.id, pending.delivered_at, pending.deliveries);
            }
            (Item::Unowned(id), Some(group), _) => {
                let pending = stream.view().find_pending(group, unpacked(id)).filter(Pending::is_unassigned);
                stream.release(group, unpacked(id), pending.ok_or_else(bad_format)?.deliveries);
            }
            (Item::Window { seconds, size, .. }, ..) => {
                let greatest = Window::GREATEST;
                ensure((1..=greatest.seconds.into()).contains(&seconds) && (1..=greatest.size.into()).contains(&size))?;
                stream.set_window(Window { seconds: seconds as u32, size: size as u32 });
            }
            (Item::Producer { name, .. }, ..) => name.clone_into(strings),
            (Item::Token { name, id }, ..) => {
                ensure(stream.view().recall(strings, name).is_none())?;
                stream.remember(Token { producer: strings, name, id: unpacked(id) });
            }
            (Item::TokenCounts { added, duplicates }, ..) => {
                stream.set_token_counts(added.min(GREATEST_COUNT), duplicates.min(GREATEST_COUNT));
            }
            _ => return Err(bad_format()),
        }
        Ok(())
    }
}
