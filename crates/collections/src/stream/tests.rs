use std::collections::BTreeMap;

use super::*;
use crate::testing::{Trial, accounts, arena, text};
use crate::{Contents, Owned, Paged};

const ALL: RangeInclusive<StreamId> = StreamId::MIN..=StreamId::MAX;

#[derive(Clone, Default, PartialEq)]
struct PlainGroup {
    last_id: StreamId,
    /// When each was seen.
    consumers: BTreeMap<Vec<u8>, u64>,
    /// Owner, time and deliveries.
    pending: BTreeMap<StreamId, (Vec<u8>, u64, u64)>,
}

#[derive(Clone, Default, PartialEq)]
struct Model {
    entries: BTreeMap<StreamId, Vec<[Vec<u8>; 2]>>,
    history: History,
    groups: BTreeMap<Vec<u8>, PlainGroup>,
}

fn id(millis: u64, sequence: u64) -> StreamId {
    StreamId { millis, sequence }
}

fn plain_fields(entry: StreamEntry<'_>) -> Vec<[Vec<u8>; 2]> {
    entry.fields().map(|field| field.map(Vec::from)).collect()
}

fn plain_group(view: View<'_, Stream>, group: &Group<'_>) -> PlainGroup {
    let row = |pending: Pending| {
        (pending.id, (view.owner(group, &pending).to_vec(), pending.delivered_at, pending.deliveries))
    };
    let pending: BTreeMap<_, _> = view.pending(group, ALL, End::Front).map(row).collect();
    for consumer in view.consumers(group, 0) {
        let own = pending.clone().into_iter().filter(|(_, (owner, ..))| owner == consumer.name);
        assert!(view.owned(group, &consumer, ALL).map(row).eq(own));
    }
    let consumers = view.consumers(group, 0).map(|consumer| (consumer.name.to_vec(), consumer.seen_at)).collect();
    PlainGroup { last_id: group.last_id, consumers, pending }
}

fn plain(view: View<'_, Stream>) -> Model {
    Model {
        entries: view.iter().map(|entry| (entry.id, plain_fields(entry))).collect(),
        history: view.history(),
        groups: view.groups(0).map(|group| (group.name.to_vec(), plain_group(view, &group))).collect(),
    }
}

/// One of a few, of which some are long.
fn few(random: &mut fastrand::Rng, count: u8) -> Vec<u8> {
    let number = random.u8(..count);
    vec![number; usize::from(number).pow(3) % 400]
}

fn some_id(model: &Model, random: &mut fastrand::Rng) -> StreamId {
    let near = id(random.u64(..=model.history.last_id.millis), random.u64(..300));
    model.entries.range(near..).next().filter(|_| random.u8(..8) > 0).map_or(near, |(&id, _)| id)
}

fn change_entries(draft: &mut Draft<'_, Stream>, model: &mut Model, random: &mut fastrand::Rng) {
    let (last, chosen) = (model.history.last_id, some_id(model, random));
    match random.u8(..40) {
        0..4 => {
            assert_eq!(draft.remove(chosen), model.entries.contains_key(&chosen));
            if model.entries.remove(&chosen).is_some() {
                model.history.max_deleted_id = model.history.max_deleted_id.max(chosen);
            }
        }
        4 => {
            let count = random.usize(..20);
            draft.trim(count);
            (0..count).for_each(|_| drop(model.entries.pop_first()));
        }
        5 => {
            model.history = History { last_id: id(last.millis + 1, 0), max_deleted_id: chosen, ..model.history };
            draft.set_history(model.history);
        }
        roll => {
            let new =
                if roll < 10 { id(last.millis + 1, 0) } else { id(last.millis, last.sequence + random.u64(1..99)) };
            let fields: Vec<_> = (0..random.u8(1..3)).map(|_| [few(random, 2), text(random)]).collect();
            draft.add(new, fields.iter().map(|[name, value]| [&name[..], value]));
            model.entries.insert(new, fields);
            model.history = History { last_id: new, entries_added: model.history.entries_added + 1, ..model.history };
        }
    }
    let (view, ids) = (draft.view(), chosen..=id(chosen.millis + 1, 7));
    assert!(view.get(chosen).map(plain_fields).as_ref() == model.entries.get(&chosen));
    let found = view.items(view.between(ids.clone()), End::Back).map(|entry| entry.id);
    assert!(found.eq(model.entries.range(ids).rev().map(|(&id, _)| id)));
}

fn change_group(draft: &mut Draft<'_, Stream>, model: &mut Model, random: &mut fastrand::Rng) {
    let (name, who, chosen, now) = (few(random, 3), few(random, 9), some_id(model, random), random.u64(..1000));
    assert_eq!(draft.create_group(&name, chosen, None).is_none(), model.groups.contains_key(&name));
    let plain = model.groups.entry(name.clone()).or_insert(PlainGroup { last_id: chosen, ..PlainGroup::default() });
    let mut group = draft.view().group(&name).unwrap();
    let consumer = draft.enlist(&group, &who, now);
    plain.consumers.insert(who.clone(), now);
    match random.u16(..1000) {
        0 => {
            draft.destroy_group(&group);
            model.groups.remove(&name);
            return;
        }
        1..20 => {
            let before = plain.pending.len();
            plain.pending.retain(|_, (owner, ..)| *owner != who);
            plain.consumers.remove(&who);
            assert_eq!(draft.remove_consumer(&group, &consumer), before - plain.pending.len());
        }
        20..60 => {
            (group.last_id, plain.last_id) = (chosen, chosen);
            draft.update_group(&group);
        }
        60..400 => assert_eq!(draft.acknowledge(&group, chosen), plain.pending.remove(&chosen).is_some()),
        400..600 => {
            draft.claim(&group, &consumer, chosen, now / 2, now * 7);
            plain.pending.insert(chosen, (who, now / 2, now * 7));
        }
        _ => {
            let most = random.usize(..9);
            let new: Vec<_> = model.entries.range(plain.last_id.next().unwrap()..).take(most).map(|e| *e.0).collect();
            let ranks = draft.deliver(&mut group, Some(&consumer), most);
            assert!(draft.view().items(ranks, End::Front).map(|entry| entry.id).eq(new.iter().copied()));
            plain.pending.extend(new.iter().map(|&id| (id, (who.clone(), now, 1))));
            plain.last_id = new.last().copied().unwrap_or(plain.last_id);
        }
    }
    let ids = chosen..=id(chosen.millis + 1, 7);
    let found = draft.view().pending(&group, ids.clone(), End::Back).map(|pending| pending.id);
    assert!(found.eq(plain.pending.range(ids).rev().map(|(&id, _)| id)));
}

#[test]
fn a_stream_agrees_with_plain_maps() {
    Trial::run(plain, |draft, model: &mut Model, Trial { random, .. }| {
        if random.bool() { change_entries(draft, model, random) } else { change_group(draft, model, random) }
    });
}

#[test]
fn numbers_sort_as_their_codes_do() {
    let mut numbers: Vec<u64> = (0..64).flat_map(|bits| [(1 << bits) - 1, 1 << bits]).collect();
    numbers.extend([247, 248, u64::MAX]);
    for (&one, &other) in numbers.iter().flat_map(|one| numbers.iter().map(move |other| (one, other))) {
        assert_eq!(decode(&encode([one, other])), [one, other]);
        assert_eq!(encode([one, u64::MAX]).cmp(&encode([other, u64::MAX])), one.cmp(&other));
    }
}

fn filled(arena: &Arena, count: u64, field: [&[u8]; 2]) -> Owned<Stream> {
    let mut stream = Owned::<Stream>::default();
    (1..=count).for_each(|millis| stream.draft(arena).add(id(millis, 0), [field].into_iter()));
    stream
}

#[test]
fn a_stream_with_no_entries_still_exists() {
    let arena = arena();
    let mut stream = filled(&arena, 0, [b"", b""]);
    let mut draft = stream.draft(&arena);
    draft.trim(1);
    assert!(!draft.remove(id(1, 0)) && draft.is_empty());
    draft.set_history(History::default());
    assert!(!draft.is_empty());
    assert!(!Contents::Paged(&Paged::Stream(Stream::default())).is_empty());
}

#[test]
fn all_of_a_stream_lies_in_pages_that_it_counts() {
    let arena = arena();
    let mut stream = filled(&arena, 5000, [b"name", b"value"]);
    let mut draft = stream.draft(&arena);
    let mut group = draft.create_group(b"group", StreamId::MIN, None).unwrap();
    let consumer = draft.enlist(&group, &[b'c'; 1000], 0);
    draft.deliver(&mut group, Some(&consumer), usize::MAX);
    assert_eq!(accounts(&arena), (stream.memory(), 0));
    assert!(size_of::<Paged>() <= 56);
}

#[test]
fn usual_names_are_kept_once() {
    assert!(filled(&arena(), 10_000, [&[b'n'; 100], b"value"]).memory() < 10_000 * 14);
}

#[test]
fn rough_trimming_waits_for_a_batch_and_keeps_to_its_limit() {
    let arena = arena();
    let (small, large) = (filled(&arena, 1000, [b"name", b"value"]), filled(&arena, 20, [b"name", &[0; 20_000]]));
    let rough =
        [(99, 999), (445, 999), (445, 250), (445, 30), (1000, 1000)].map(|(due, most)| small.view().roughly(due, most));
    assert_eq!(rough, [0, 400, 200, 0, 1000]);
    assert_eq!(large.view().roughly(3, 999), 3);
}

#[test]
fn lag_is_unknown_while_a_deleted_entry_lies_ahead() {
    let arena = arena();
    let mut stream = filled(&arena, 5, [b"name", b"value"]);
    let mut draft = stream.draft(&arena);
    let mut group = draft.create_group(b"group", StreamId::MIN, None).unwrap();
    draft.deliver(&mut group, None, 2);
    assert_eq!((group.entries_read, draft.view().lag(&group)), (Some(2), Some(3)));
    draft.remove(id(4, 0));
    assert_eq!(draft.view().lag(&group), None);
    draft.deliver(&mut group, None, 9);
    assert_eq!((group.entries_read, draft.view().lag(&group)), (Some(5), Some(0)));
}
