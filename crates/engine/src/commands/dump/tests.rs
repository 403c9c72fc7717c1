use rdb::{Decoder, Encoder, Item, Shape, StreamFormat, StreamId, StreamMeta, Verifier};

use crate::testing::Rig;

fn payload(value: &[u8]) -> String {
    format!("\"{}\"", rdb::dump_string(value).iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>())
}

#[test]
fn a_past_deadline_removes_the_old_value_and_an_overflowing_one_keeps_it() {
    let (mut rig, payload) = (Rig::new(""), payload(b"new"));
    assert_eq!(
        rig.call(&format!("SET k old\nRESTORE k 9223372036854775807 {payload} REPLACE\nGET k")),
        "+OK -ERR invalid expire time in 'restore' command $3 old"
    );
    assert_eq!(rig.call(&format!("RESTORE k 1 {payload} REPLACE ABSTTL\nEXISTS k")), "+OK :0");
}

#[test]
fn a_restored_key_keeps_its_history_of_use() {
    let (mut rig, payload) = (Rig::new(""), payload(b"v"));
    let idle = rig.call(&format!("RESTORE k 0 {payload} IDLETIME 1000\nOBJECT IDLETIME k"));
    assert_eq!(idle, "+OK :1000");
    assert_eq!(rig.call(&format!("RESTORE k 0 {payload} REPLACE IDLETIME 9223372036854775807")), "+OK");
    let mut rig = Rig::new("--maxmemory-policy allkeys-lfu");
    assert_eq!(rig.call(&format!("RESTORE k 0 {payload} FREQ 200\nOBJECT FREQ k")), "+OK :200");
}

#[test]
fn a_payload_that_unpacks_past_maxmemory_evicts_nothing() {
    let mut rig = Rig::new("--maxmemory 1mb --maxmemory-policy allkeys-lru");
    let replies = rig.call(&format!("SET other v\nRESTORE k 0 {}\nDBSIZE", payload(&vec![0; 1_100_000])));
    assert!(replies.starts_with("+OK -OOM") && replies.ends_with(":1"), "{replies}");
}

type Items = Vec<Item<Vec<u8>>>;
/// A name, and the entries that it owns.
type Consumer = (u64, Vec<u64>);

const BAD: &str = "-ERR Bad data format";
const NOW: u64 = 1_800_000_000_000;

fn encode(shape: Shape, items: &Items) -> Vec<u8> {
    let mut payload = Vec::new();
    let mut encoder = Encoder::new(shape, &mut payload);
    for item in items {
        let mut strings = Vec::new();
        let places = item.clone().map(|bytes| (strings.len(), strings.push(bytes)).0);
        while !encoder.push(places.map(|place| &strings[place][..]), &mut payload) {}
    }
    encoder.finish(&mut payload);
    payload
}

fn decode(payload: &[u8]) -> Items {
    let mut verifier = Verifier::default();
    while !verifier.step(payload).unwrap() {}
    let (mut decoder, mut items) = (Decoder::new(payload, usize::MAX).unwrap(), Vec::new());
    while let Some(item) = decoder.next(payload).unwrap() {
        items.extend((item != Item::Pause).then(|| item.map(<[u8]>::to_vec)));
    }
    items
}

fn restore(rig: &mut Rig, payload: &[u8]) -> String {
    rig.call_with(&[b"RESTORE", b"k", b"0", payload, b"REPLACE"])
}

fn bulk(reply: &[u8]) -> &[u8] {
    let (header, body) = reply.split_at(reply.iter().position(|&byte| byte == b'\n').unwrap() + 1);
    assert_eq!(header, format!("${}\r\n", body.len() - 2).as_bytes());
    body.strip_suffix(b"\r\n").unwrap()
}

fn dump(rig: &mut Rig) -> Items {
    decode(bulk(&rig.send(0, b"DUMP k\n")))
}

fn word(number: u64) -> Vec<u8> {
    format!("word {number:07}").into()
}

fn id(millis: u64) -> StreamId {
    StreamId { millis, sequence: 1 }
}

fn field(name: u64, deadline: Option<u64>) -> Item<Vec<u8>> {
    Item::Field { name: word(name), value: word(name + 1), deadline }
}

/// Every entry is pending in each of its groups.
fn stream(len: u64, groups: &[(u64, &[Consumer])]) -> (Shape, Items) {
    let mut items = Vec::new();
    for millis in 1..=len {
        let fields = if millis == 900 { 3000 } else { 1 + millis % 2 };
        items.push(Item::Entry { id: id(millis), fields });
        items.extend((0..fields).map(|name| Item::EntryField { name: word(name), value: word(millis) }));
    }
    let (last_id, first_id) = (id(len + 5), if len > 0 { id(1) } else { StreamId::default() });
    let (max_deleted_id, entries_added) = (id(len + 2), len + 9);
    items.push(Item::Meta(StreamMeta {
        len,
        last_id,
        first_id,
        max_deleted_id,
        entries_added,
        groups: groups.len() as u64,
    }));
    for &(name, consumers) in groups {
        items.push(Item::Group { name: word(name), last_id: id(len), entries_read: name.checked_sub(1), pending: len });
        items.extend((1..=len).map(|at| Item::Pending { id: id(at), delivered_at: at * 3, deliveries: at % 5 }));
        items.push(Item::Consumers(consumers.len() as u64));
        for (name, ids) in consumers {
            let (seen_at, active_at, owned) = (NOW, name.checked_sub(1), ids.len() as u64);
            items.push(Item::Consumer { name: word(*name), seen_at, active_at, owned });
            items.extend(ids.iter().map(|&millis| Item::Owned(id(millis))));
        }
    }
    (Shape::Stream { len, bytes: 0, format: StreamFormat::Plain }, items)
}

/// A collection of each type.
fn collections(len: u64) -> [(Shape, Items); 6] {
    let each = |item: fn(u64) -> Item<Vec<u8>>| (0..len).map(item).collect();
    let consumers = [0, 1].map(|name| (name, (1..=len).filter(|at| at % 2 == name).collect()));
    [
        (Shape::List { len }, each(|at| Item::Element(word(at % 100)))),
        (Shape::Set { len }, each(|at| Item::Element(word(at)))),
        (Shape::SortedSet { len }, each(|at| Item::Scored { member: word(at), score: at as f64 / 3.0 })),
        (Shape::Hash { len, deadlines: false }, each(|at| field(at, None))),
        (Shape::Hash { len, deadlines: true }, each(|at| field(at, (at % 3 == 0).then_some(NOW + at)))),
        stream(len, &[(0, &consumers), (1, &consumers)]),
    ]
}

#[test]
fn what_is_restored_is_dumped_whatever_its_type_and_size() {
    let mut rig = Rig::new("");
    for (shape, items) in [1, 7, 300, 6000].into_iter().flat_map(collections).chain([stream(0, &[])]) {
        assert_eq!(restore(&mut rig, &encode(shape, &items)), "+OK");
        let mut dumped = dump(&mut rig);
        if matches!(shape, Shape::Set { .. } | Shape::Hash { .. }) {
            dumped.sort_by_cached_key(|item| match item {
                Item::Element(name) | Item::Field { name, .. } => name.clone(),
                other => panic!("{other:?}"),
            });
        }
        assert!(dumped == items, "{shape:?}");
    }
}

#[test]
fn large_strings_and_elements_are_carried_whole() {
    let (mut rig, long) = (Rig::new(""), (0..900_000u32).map(|at| (at % 251) as u8).collect::<Vec<_>>());
    let plain = encode(Shape::String, &vec![Item::Piece { bytes: long.clone(), total: long.len() }]);
    for payload in [&rdb::dump_string(&long), &plain] {
        assert_eq!(restore(&mut rig, payload), "+OK");
        assert!(bulk(&rig.send(0, b"GET k\n")) == long && bulk(&rig.send(0, b"DUMP k\n")) == plain);
    }
    let items = [&long[..], b"short", &long[..40_000], &long[1..]].map(|bytes| Item::Element(bytes.to_vec())).into();
    assert_eq!(restore(&mut rig, &encode(Shape::List { len: 4 }, &items)), "+OK");
    assert!(dump(&mut rig) == items);
}

#[test]
fn a_dump_shows_the_value_as_it_was() {
    let (mut rig, [(shape, items), ..]) = (Rig::new(""), collections(6000));
    restore(&mut rig, &encode(shape, &items));
    let replies = rig.send(0, b"MULTI\nDUMP k\nDEL k\nEXEC\n");
    let dumped = replies.strip_prefix(b"+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n").unwrap().strip_suffix(b":1\r\n");
    assert!(decode(bulk(dumped.unwrap())) == items);
}

#[test]
fn a_long_restore_takes_its_key_only_at_the_end() {
    let (mut rig, [_, (shape, items), ..]) = (Rig::new(""), collections(15_000));
    rig.begin(0, &[b"RESTORE", b"k", b"0", &encode(shape, &items)]);
    assert_eq!(rig.call_on(1, "SET k first NX"), "+OK");
    assert_eq!(rig.call("GET k"), "-BUSYKEY Target key name already exists. $5 first");
}

#[test]
fn a_value_that_breaks_its_types_rules_changes_nothing() {
    let mut rig = Rig::new("");
    rig.call("SET k old");
    let repeated = [3, 3000].into_iter().flat_map(|len| collections(len).into_iter().skip(1).take(4));
    let repeated = repeated.map(|(shape, mut items)| {
        *items.last_mut().unwrap() = items[0].clone();
        (shape, items)
    });
    let streams = [
        stream(0, &[(1, &[]), (1, &[])]),
        stream(0, &[(1, &[(1, vec![]), (1, vec![])])]),
        stream(2, &[(1, &[(1, vec![1])])]),
        stream(2, &[(1, &[(1, vec![1]), (2, vec![1])])]),
        stream(2, &[(1, &[(1, vec![1, 3])])]),
    ];
    let late = (Shape::Hash { len: 1, deadlines: true }, vec![field(0, Some(1 << 48))]);
    let claimed = (Shape::List { len: u64::MAX }, vec![Item::Element(word(0))]);
    for (shape, items) in repeated.chain(collections(0).into_iter().take(5)).chain(streams).chain([late, claimed]) {
        assert_eq!(restore(&mut rig, &encode(shape, &items)), BAD, "{shape:?}");
    }
    assert_eq!(rig.call("GET k"), "$3 old");
}

#[test]
fn dead_fields_are_neither_restored_nor_dumped() {
    let (mut rig, shape) = (Rig::new(""), Shape::Hash { len: 2, deadlines: true });
    restore(&mut rig, &encode(shape, &vec![field(0, Some(NOW - 1)), field(1, Some(NOW))]));
    assert_eq!(dump(&mut rig), [field(1, Some(NOW))]);
    rig.advance(1);
    assert_eq!(rig.call("DUMP k\nSET k old"), "$-1 +OK");
    assert_eq!(restore(&mut rig, &encode(shape, &vec![field(0, Some(5)), field(1, Some(5))])), "+OK");
    assert_eq!(rig.call("EXISTS k"), ":0");
}

#[test]
fn a_collection_evicts_for_its_room_only_if_it_could_fit() {
    let mut rig = Rig::new("--maxmemory 4mb --maxmemory-policy allkeys-lru");
    rig.call("SETRANGE other 2500000 x");
    let list = |len| encode(Shape::List { len }, &vec![Item::Element(vec![0; 10_000]); len as usize]);
    assert!(restore(&mut rig, &list(500)).starts_with("-OOM"));
    assert_eq!(rig.call("EXISTS other\nEXISTS k"), ":1 :0");
    assert_eq!(restore(&mut rig, &list(200)), "+OK");
    assert_eq!(rig.call("EXISTS other\nEXISTS k"), ":0 :1");
}

#[test]
fn a_mutated_payload_is_refused_or_becomes_a_sound_value() {
    let (mut rig, mut random, mut accepted) = (Rig::new(""), fastrand::Rng::with_seed(1), 0);
    let payloads: Vec<_> =
        [4, 200].into_iter().flat_map(collections).map(|(shape, items)| encode(shape, &items)).collect();
    for _ in 0..3000 {
        let mut payload = payloads[random.usize(..payloads.len())].clone();
        let footer = payload.len() - 10;
        // A checksum of zero is not verified.
        payload[footer + 2..].fill(0);
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..footer);
            payload[at] = [random.u8(..), payload[at] ^ 1, 0, u8::MAX][random.usize(..4)];
        }
        rig.call("SET k old");
        if restore(&mut rig, &payload) != "+OK" {
            assert_eq!(rig.call("GET k"), "$3 old");
        } else if rig.call("EXISTS k") == ":1" {
            let dumped = rig.send(0, b"DUMP k\n");
            assert_eq!(restore(&mut rig, bulk(&dumped)), "+OK");
            assert_eq!(dump(&mut rig).len(), decode(bulk(&dumped)).len());
            accepted += 1;
        }
    }
    assert!((300..2700).contains(&accepted), "{accepted}");
}

#[test]
fn a_streams_names_count_towards_its_room_unless_they_are_kept_once() {
    for (name_len, expected) in [(3000, "+OK"), (5000, "-OOM")] {
        let mut rig = Rig::new("--maxmemory 2mb --maxmemory-policy allkeys-lru");
        let field = Item::EntryField { name: vec![b'n'; name_len], value: word(0) };
        let mut items: Items =
            (1..=800).flat_map(|millis| [Item::Entry { id: id(millis), fields: 1 }, field.clone()]).collect();
        let (shape, plain) = stream(800, &[]);
        items.extend(plain.into_iter().filter(|item| !matches!(item, Item::Entry { .. } | Item::EntryField { .. })));
        rig.call("SET other value");
        let reply = restore(&mut rig, &encode(shape, &items));
        assert!(reply.starts_with(expected), "{reply}");
        assert_eq!(rig.call("EXISTS other"), ":1");
    }
}

#[test]
fn a_full_cache_makes_room_for_a_short_string_with_a_long_key() {
    let mut rig = Rig::new("--maxmemory 2mb --maxmemory-policy allkeys-lru");
    (0..3000).for_each(|key| _ = rig.call(&format!("SETRANGE {key} 1000 x")));
    let (key, payload) = (vec![b'k'; 20_000], rdb::dump_string(&[0; 32 * 1024]));
    assert_eq!(rig.call_with(&[b"RESTORE", &key, b"0", &payload]), "+OK");
    assert_eq!(rig.call_with(&[b"STRLEN", &key]), ":32768");
}

#[test]
fn a_producer_counts_towards_a_streams_room_with_each_of_its_tokens() {
    let mut source = Rig::new("");
    source.call(&(0..100).map(|n| format!("XADD k IDMP {} {n} * f v\n", "p".repeat(10_000))).collect::<String>());
    let mut rig = Rig::new("--maxmemory 2mb --maxmemory-policy allkeys-lru");
    rig.call("SET other value");
    assert!(restore(&mut rig, bulk(&source.send(0, b"DUMP k\n"))).starts_with("-OOM"));
    assert_eq!(rig.call("EXISTS other"), ":1");
}
