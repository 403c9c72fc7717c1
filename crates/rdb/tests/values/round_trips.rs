//! What is written is read back, and both in bounded steps.

use plimsoll_rdb::{StreamFormat, StreamMeta, dump_string};
use proptest::collection::{btree_set, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

fn strings() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        40 => vec(any::<u8>(), 0..10),
        10 => vec(0..2u8, 0..200),
        40 => (any::<i64>(), 0..64u32).prop_map(|(integer, shift)| (integer >> shift).to_string().into_bytes()),
        2 => select(&[63, 64, 125, 126, 4095, 4096, 16_377, 16_378, 32_768, 70_000][..]).prop_map(|len| vec![b'x'; len]),
    ]
}

fn times() -> impl Strategy<Value = u64> {
    0..=i64::MAX as u64
}

fn stream(entries: Vec<(StreamId, Fields)>, groups: u64) -> Vec<Owned> {
    let len = entries.len() as u64;
    let [first_id, last_id] = [entries.first(), entries.last()].map(|entry| entry.map_or(id(0, 0), |entry| entry.0));
    let mut items = Vec::new();
    for (id, fields) in entries {
        items.push(Item::Entry { id, fields: fields.len() as u64 });
        items.extend(fields.into_iter().map(|(name, value)| Item::EntryField { name, value }));
    }
    items.push(Item::Meta(StreamMeta {
        len,
        last_id,
        first_id,
        max_deleted_id: id(0, 1),
        entries_added: len + 1,
        groups,
    }));
    items
}

fn ids(most: usize) -> impl Strategy<Value = Vec<StreamId>> {
    let part = || prop_oneof![0..50u64, any::<u64>()];
    btree_set((part(), part()).prop_map(|(millis, sequence)| id(millis, sequence)), 0..most).prop_map(Vec::from_iter)
}

fn entries() -> impl Strategy<Value = Vec<(StreamId, Fields)>> {
    let name = prop_oneof![9 => Just(b"name".to_vec()), 1 => strings()];
    (ids(250), vec(vec((name, strings()), 1..3), 250)).prop_map(|(ids, fields)| ids.into_iter().zip(fields).collect())
}

fn groups() -> impl Strategy<Value = Vec<Owned>> {
    (strings(), ids(6), option::of(times()), times()).prop_map(|(name, ids, maybe, time)| {
        let mut items = vec![Item::Group {
            name: name.clone(),
            last_id: id(time, 1),
            entries_read: maybe,
            pending: ids.len() as u64,
        }];
        items.extend(ids.iter().map(|&id| Item::Pending { id, delivered_at: time, deliveries: id.sequence }));
        items.push(Item::Consumers(ids.len().div_ceil(2) as u64));
        for owned in ids.rchunks(2) {
            items.push(Item::Consumer {
                name: name.clone(),
                seen_at: time,
                active_at: maybe,
                owned: owned.len() as u64,
            });
            items.extend(owned.iter().copied().map(Item::Owned));
        }
        items
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn lists_and_sets_round_trip(items in vec(strings().prop_map(Item::Element), 1..100)) {
        let len = items.len() as u64;
        prop_assert_eq!(decode(&encode(Shape::List { len }, &items)), Ok((Kind::List, items.clone())));
        prop_assert_eq!(decode(&encode(Shape::Set { len }, &items)), Ok((Kind::Set, items)));
    }

    #[test]
    fn sorted_sets_round_trip(rows in vec((strings(), any::<f64>()), 1..100)) {
        let items: Vec<_> = rows.into_iter().map(|(member, score)| Item::Scored { member, score }).collect();
        prop_assert_eq!(decode(&encode(Shape::SortedSet { len: items.len() as u64 }, &items)), Ok((Kind::SortedSet, items)));
    }

    #[test]
    fn hashes_round_trip_in_the_oldest_version_that_holds_them(
        rows in vec((strings(), strings(), option::of(times())), 1..100),
        deadlines: bool,
    ) {
        let field = |(name, value, deadline): (_, _, Option<u64>)| Item::Field { name, value, deadline: deadline.filter(|_| deadlines) };
        let items: Vec<_> = rows.into_iter().map(field).collect();
        let payload = encode(Shape::Hash { len: items.len() as u64, deadlines }, &items);
        prop_assert_eq!(payload[payload.len() - 10], if deadlines { 12 } else { 11 });
        prop_assert_eq!(decode(&payload), Ok((Kind::Hash, items)));
    }

    #[test]
    fn streams_round_trip_whatever_size_is_claimed(entries in entries(), groups in vec(groups(), 0..3), shift in 0..64) {
        let shape = Shape::Stream { len: entries.len() as u64, bytes: u64::MAX >> shift >> 30, format: StreamFormat::Plain };
        let items = [stream(entries, groups.len() as u64), groups.concat()].concat();
        prop_assert_eq!(decode(&encode(shape, &items)), Ok((Kind::Stream, items)));
    }

    #[test]
    fn a_short_string_is_written_as_it_is_dumped(bytes in vec(0..3u8, 0..300)) {
        prop_assert_eq!(dump_string(&bytes), encode(Shape::String, &[Item::Piece { total: bytes.len(), bytes }]));
    }
}

fn long_string() -> Vec<u8> {
    (0..1_000_000u64).map(|at| (at % 7000 * (at % 7000) / 13 + at / 90_000) as u8).collect()
}

#[test]
fn a_long_string_goes_in_pieces_both_ways() {
    let string = long_string();
    let piece = |bytes: &[u8]| Item::Piece { bytes: bytes.to_vec(), total: string.len() };
    let (plain, compressed) = (encode(Shape::String, &[piece(&string)]), dump_string(&string));
    assert!(plain == encode(Shape::String, &string.chunks(50_000).map(piece).collect::<Vec<_>>()));
    assert!(compressed.len() < string.len() / 2);
    for payload in [plain, compressed] {
        let mut joined = Vec::new();
        for item in decode(&payload).unwrap().1 {
            let Item::Piece { bytes, total } = item else { panic!("{item:?}") };
            assert!(bytes.len() <= STEP_BYTES && total == string.len());
            joined.extend(bytes);
        }
        assert!(joined == string);
    }
}

#[test]
fn long_compressed_fields_are_decompressed_between_pauses() {
    let (string, dump) = (long_string(), dump_string(&long_string()));
    let packed = &dump[1..dump.len() - 10];
    let (_, mut items) = decode_with_pauses(&unsummed(&[&[4, 1], packed, packed].concat())).unwrap();
    let field = items.iter().position(|item| *item != Item::Pause).unwrap();
    assert!(field >= 2 * string.len() / STEP_BYTES);
    assert!(items.remove(field) == Item::Field { name: string.clone(), value: string, deadline: None });
}

#[test]
fn a_long_payload_is_summed_in_steps() {
    let mut payload = encode(Shape::List { len: 1 }, &[Item::Element(long_string())]);
    payload[900_000] ^= 1;
    let mut verifier = Verifier::default();
    let steps: Vec<_> = (0..4).map(|_| verifier.step(&payload)).collect();
    assert_eq!(steps, [Ok(false), Ok(false), Ok(false), Err(PayloadError::VersionOrChecksum)]);
}

#[test]
fn short_items_are_interrupted_by_pauses() {
    let (_, items) =
        decode_with_pauses(&encode(Shape::List { len: 1000 }, &vec![Item::Element(vec![]); 1000])).unwrap();
    assert_eq!(items.split(|item| *item == Item::Pause).map(<[_]>::len).max(), Some(128));
}

#[test]
fn entries_share_their_names_in_nodes_of_a_hundred() {
    // Too long to be compressed with its node, were it repeated.
    let name: Vec<u8> = (0..1000).map(|at| at as u8).collect();
    let items = stream((0..250).map(|at| (id(at, 0), vec![(name.clone(), b"v".to_vec())])).collect(), 0);
    let payload = encode(Shape::Stream { len: 250, bytes: 0, format: StreamFormat::Plain }, &items);
    assert_eq!(payload[1], 3);
    assert!(payload.len() < 10 * name.len());
}

#[test]
fn large_entries_do_not_pile_up_in_a_node() {
    let value = vec![7; 100_000];
    let mut out = Vec::new();
    let mut encoder =
        Encoder::new(Shape::Stream { len: 30, bytes: 30 * 100_000, format: StreamFormat::Plain }, &mut out);
    for at in 0..30 {
        for item in [Item::Entry { id: id(at, 0), fields: 1 }, Item::EntryField { name: &b"f"[..], value: &value }] {
            while !encoder.push(item, &mut out) {}
        }
        assert!(out.len() >= (at as usize).saturating_sub(2) * value.len());
    }
}

#[test]
fn a_back_length_of_all_ones_is_written_without_a_leading_zero() {
    // The second value keeps the node from being compressed.
    let fields = vec![(b"a".to_vec(), vec![b'x'; 16_378]), (b"b".to_vec(), vec![b'y'; 40_000])];
    let payload =
        encode(Shape::Stream { len: 1, bytes: 0, format: StreamFormat::Plain }, &stream(vec![(id(1, 1), fields)], 0));
    assert!(payload.windows(3).any(|bytes| bytes == b"x\x7f\xff"));
}
