//! What Redis 8.8 and Valkey 9.1 dump, and older encodings built by hand.

use plimsoll_rdb::StreamMeta;

use super::*;

const QUICKLIST: &str = "1208020a0a0000000100816102ff02090900000001000701ff020a0a0000000100df9c02ff020b0b\
    0000000100f1881303ff01c290eefeff01c200e1f505010b2d3930303030303030303001c3094046\
    017878e039000178780e00889100d45c511f45";
const PLAIN_NODE: &str = "1203020a0a0000000100816102ff0109706c61696e6e6f6465020a0a0000000100816202ff0e0043\
    8ee571a2c35026";
const INTSET: &str = "0b140400000003000000feffffff01000000701101000e004209a5879f020b4a";
const SET_LISTPACK: &str = "140c0c00000002008161020101ff0e00fbc4853ff9b745b0";
const SET: &str = "0201c3094046017878e039000178780e00b235faa28018002d";
const ZSET_LISTPACK: &str = "111d1d0000000600816302842d696e6605816102010181620283322e3504ff0e004bc9ebe4b22c264c";
const ZSET: &str = "0501c3094046017878e03900017878000000000000f83f0e00671b1443c001fa1a";
const HASH_LISTPACK: &str = "10121200000004008161020101816202816302ff0e00ee240b6e55f2c79f";
const HASH: &str = "04010161c3094046017878e039000178780e005e78f220a91667eb";
const HASH_LISTPACK_TTL: &str = "1900409452a30300001e1e00000006008161020101f400409452a3030000098162028163020001ff\
    0e0049f53ecab5882dbe";
const HASH_TTL: &str = "1800409452a303000003060162c002010161c001000163c3094046017878e039000178780e00b869\
    7e2660f7121e";
const VALKEY_HASH_TTL: &str = "16020161c00100409452a303000001620163ffffffffffffffff50000c0c5e6f23897bd9";
const STREAM: &str = "1b0110000000000000000100000000000000054049490000001d0003010101010181610200010201\
    000100010101040103010101dffb020201040100010201dffc020201816202817802816302817902\
    080102010301dffb0204010401ff0304000105020004010167030181ffffffffffffffff02000000\
    000000000100000000000000051ce950d6a201000001000000000000000300000000000000011ce9\
    50d6a2010000010101631ce950d6a20100001ce950d6a20100000200000000000000010000000000\
    0000050000000000000003000000000000000100406440640000000e0051c45351106decde";
const EMPTY_STREAM: &str = "1b000000000000000000010167000081ffffffffffffffff000101631ce950d6a2010000ffffffff\
    ffffffff0000406440640000000e009fece4542c4880ec";
const NACKED_STREAM: &str = "1b0110000000000000000100000000000000054049490000001d0003010101010181610200010201\
    000100010101040103010101dffb020201040100010201dffc020201816202817802816302817902\
    080102010301dffb0204010401ff0304000105020004010167030181ffffffffffffffff02000000\
    00000000010000000000000005000000000000000001000000000000000300000000000000011ce9\
    50d6a2010000010101631ce950d6a20100001ce950d6a20100000100000000000000030000000000\
    0000010100000000000000010000000000000005406440640000000e000c568731aa398762";
const IDEMPOTENT_STREAM: &str = "1b0110000001a2d650e91c0000000000000000c3202610260000000f000201000101018161020001\
    400a400c000460094000020401ff0281000001a2d650e91c0181000001a2d650e91c000000020040\
    644064010270310202693181000001a2d650e91c0002693281000001a2d650e91c0102000e00bb53\
    881c9dd49591";
const VALKEY_STREAM: &str = "150110000000000000000100000000000000054049490000001d0003010101010181610200010201\
    000100010101040103010101dffb020201040100010201dffc020201816202817802816302817902\
    080102010301dffb0204010401ff0304000105020004010167030181ffffffffffffffff02000000\
    0000000001000000000000000522e950d6a2010000010000000000000003000000000000000122e9\
    50d6a20100000101016322e950d6a201000022e950d6a20100000200000000000000010000000000\
    00000500000000000000030000000000000001500044e827093c1f1508";

// These have no footer.
const LINKED_LIST: &str = "01 02 0161 c007";
/// "a", then 12, -2, 300, -70000, 2^24 and 2^32. The second entry spells its previous size in the long form.
const ZIPLIST: &str = "0a 30 30000000 25000000 0700 000161 fe03000000fd 06fefe 03c02c01 04f090eefe 05d000000001 \
    06e00000000001000000 ff";
const QUICKLIST_1: &str = "0e 03 0e0e0000000a0000000100000161ff 0b0b0000000a0000000000ff 0d0d0000000a000000010000f8ff";
const ZSET_TEXT: &str = "03 03 0161 03322e35 0162 fe 0163 ff";
const ZSET_ZIPLIST: &str = "0c 13 13000000 0d000000 0200 000161 0303322e35 ff";
const HASH_ZIPLIST: &str = "0d 10 10000000 0d000000 0200 000161 03f2 ff";
const ZIPMAP: &str = "09 12 02 0161 0102310000 fe0100000062 010063 ff";
const HASH_TTL_RC: &str = "16 02 81000003a352944000 0161 0131 00 0162 0163";
const HASH_LISTPACK_TTL_RC: &str = "17 1e 1e000000 0600 816102 0101 f400409452a303000009 816202 816302 0001 ff";
/// The node of a stream whose one entry is 1-5, with a = 1.
pub const NODE: &str =
    "10 00000000000000010000000000000005 1c 1c000000 0a00 0101 0001 0101 816102 0001 0201 0001 0001 0101 0401 ff";

fn old_stream(type_byte: &str, more_meta: &str, entries_read: &str) -> String {
    let (raw_id, time) = ("00000000000000010000000000000005", "0900000000000000");
    format!(
        "{type_byte} 01 {NODE} 01 0105 {more_meta} 01 0167 0105 {entries_read} 01 {raw_id} {time} 02 01 0163 {time} 01 {raw_id}"
    )
}

pub fn all() -> Vec<Vec<u8>> {
    let real = [
        QUICKLIST,
        PLAIN_NODE,
        INTSET,
        SET_LISTPACK,
        SET,
        ZSET_LISTPACK,
        ZSET,
        HASH_LISTPACK,
        HASH,
        HASH_LISTPACK_TTL,
        HASH_TTL,
        VALKEY_HASH_TTL,
        STREAM,
        EMPTY_STREAM,
        NACKED_STREAM,
        IDEMPOTENT_STREAM,
        VALKEY_STREAM,
    ];
    let (first, second) = (old_stream("0f", "", ""), old_stream("13", "0105 0101 03", "02"));
    let by_hand = [
        LINKED_LIST,
        ZIPLIST,
        QUICKLIST_1,
        ZSET_TEXT,
        ZSET_ZIPLIST,
        HASH_ZIPLIST,
        ZIPMAP,
        HASH_TTL_RC,
        HASH_LISTPACK_TTL_RC,
        &first,
        &second,
    ];
    real.into_iter().map(hex).chain(by_hand.into_iter().map(built)).collect()
}

pub fn built(contents: &str) -> Vec<u8> {
    unsummed(&hex(contents))
}

fn elements(kind: Kind, texts: &[&str]) -> Result<(Kind, Vec<Owned>), PayloadError> {
    Ok((kind, texts.iter().map(|&text| Item::Element(text.into())).collect()))
}

fn scores(rows: &[(&str, f64)]) -> Result<(Kind, Vec<Owned>), PayloadError> {
    Ok((Kind::SortedSet, rows.iter().map(|&(member, score)| Item::Scored { member: member.into(), score }).collect()))
}

fn fields(rows: &[(&str, &str, Option<u64>)]) -> Result<(Kind, Vec<Owned>), PayloadError> {
    let field =
        |&(name, value, deadline): &(&str, &str, _)| Item::Field { name: name.into(), value: value.into(), deadline };
    Ok((Kind::Hash, rows.iter().map(field).collect()))
}

fn entry_field(name: &str, value: &str) -> Owned {
    Item::EntryField { name: name.into(), value: value.into() }
}

#[test]
fn every_encoding_of_a_list_is_read() {
    let list = |texts| elements(Kind::List, texts);
    let mixed = ["a", "7", "-100", "5000", "-70000", "100000000", "-9000000000", &"x".repeat(70)];
    assert_eq!(decode(&hex(QUICKLIST)), list(&mixed));
    assert_eq!(decode(&hex(PLAIN_NODE)), list(&["a", "plainnode", "b"]));
    assert_eq!(decode(&built(LINKED_LIST)), list(&["a", "7"]));
    assert_eq!(decode(&built(ZIPLIST)), list(&["a", "12", "-2", "300", "-70000", "16777216", "4294967296"]));
    assert_eq!(decode(&built(QUICKLIST_1)), list(&["a", "7"]));
}

#[test]
fn every_encoding_of_a_set_is_read() {
    assert_eq!(decode(&hex(INTSET)), elements(Kind::Set, &["-2", "1", "70000"]));
    assert_eq!(decode(&hex(SET_LISTPACK)), elements(Kind::Set, &["a", "1"]));
    assert_eq!(decode(&hex(SET)), elements(Kind::Set, &[&"x".repeat(70)]));
}

#[test]
fn every_encoding_of_a_sorted_set_is_read() {
    assert_eq!(decode(&hex(ZSET_LISTPACK)), scores(&[("c", f64::NEG_INFINITY), ("a", 1.0), ("b", 2.5)]));
    assert_eq!(decode(&hex(ZSET)), scores(&[(&"x".repeat(70), 1.5)]));
    assert_eq!(decode(&built(ZSET_TEXT)), scores(&[("a", 2.5), ("b", f64::INFINITY), ("c", f64::NEG_INFINITY)]));
    assert_eq!(decode(&built(ZSET_ZIPLIST)), scores(&[("a", 2.5)]));
}

#[test]
fn every_encoding_of_a_hash_is_read() {
    assert_eq!(decode(&hex(HASH)), fields(&[("a", &"x".repeat(70), None)]));
    assert_eq!(decode(&built(HASH_ZIPLIST)), fields(&[("a", "1", None)]));
    for payload in [hex(HASH_LISTPACK), built(ZIPMAP)] {
        assert_eq!(decode(&payload), fields(&[("a", "1", None), ("b", "c", None)]));
    }
}

#[test]
fn deadlines_of_fields_are_absolute_in_every_encoding() {
    const DEADLINE: u64 = 4_000_000_000_000;
    for payload in [hex(HASH_LISTPACK_TTL), hex(VALKEY_HASH_TTL), built(HASH_TTL_RC), built(HASH_LISTPACK_TTL_RC)] {
        assert_eq!(decode(&payload), fields(&[("a", "1", Some(DEADLINE)), ("b", "c", None)]));
    }
    let (_, expected) =
        fields(&[("a", "1", Some(DEADLINE)), ("b", "2", Some(DEADLINE + 5)), ("c", &"x".repeat(70), None)]).unwrap();
    let (_, items) = decode(&hex(HASH_TTL)).unwrap();
    assert!(items.len() == 3 && expected.iter().all(|field| items.contains(field)), "{items:?}");
}

const NO_TOKENS: Item<Vec<u8>> = Item::TokenCounts { added: 0, duplicates: 0 };

#[test]
fn a_stream_is_read_without_its_deleted_entries() {
    for (payload, at) in [(STREAM, 1798891956508), (VALKEY_STREAM, 1798891956514)] {
        let (first_id, max_deleted_id) = (id(1, 5), id(2, 0));
        let expected = vec![
            Item::Entry { id: id(1, 5), fields: 1 },
            entry_field("a", "1"),
            Item::Entry { id: id(3, 1), fields: 2 },
            entry_field("b", "x"),
            entry_field("c", "y"),
            Item::Entry { id: id(4, 0), fields: 1 },
            entry_field("a", "4"),
            Item::Meta(StreamMeta { len: 3, last_id: id(4, 0), first_id, max_deleted_id, entries_added: 4, groups: 1 }),
            Item::Group { name: "g".into(), last_id: id(3, 1), entries_read: None, pending: 2 },
            Item::Pending { id: id(1, 5), delivered_at: at, deliveries: 1 },
            Item::Pending { id: id(3, 1), delivered_at: at, deliveries: 1 },
            Item::Consumers(1),
            Item::Consumer { name: "c".into(), seen_at: at, active_at: Some(at), owned: 2 },
            Item::Owned(id(1, 5)),
            Item::Owned(id(3, 1)),
        ];
        let newer = [Item::Released(0), Item::Window { seconds: 100, size: 100, producers: 0 }, NO_TOKENS];
        let expected = [&expected[..], if payload == STREAM { &newer[..] } else { &[] }].concat();
        assert_eq!(decode(&hex(payload)), Ok((Kind::Stream, expected)));
    }
}

#[test]
fn a_stream_may_be_empty_and_a_consumer_never_active() {
    let (_, items) = decode(&hex(EMPTY_STREAM)).unwrap();
    assert_eq!(items[0], Item::Meta(StreamMeta { groups: 1, ..StreamMeta::default() }));
    assert!(matches!(items[3..], [Item::Consumer { active_at: None, owned: 0, .. }, Item::Released(0), ..]));
}

#[test]
fn an_entry_released_by_xnack_is_unowned() {
    let (_, items) = decode(&hex(NACKED_STREAM)).unwrap();
    assert!(items[..items.len() - 2].ends_with(&[Item::Owned(id(3, 1)), Item::Released(1), Item::Unowned(id(1, 5))]));
}

#[test]
fn the_tokens_of_idempotent_producers_follow_the_metadata() {
    let (_, items) = decode(&hex(IDEMPOTENT_STREAM)).unwrap();
    let [Item::Meta(StreamMeta { len: 2, .. }), Item::Window { .. }, tokens @ .., Item::TokenCounts { .. }] =
        &items[4..]
    else {
        panic!("{items:?}")
    };
    assert!(matches!(tokens, [Item::Producer { .. }, Item::Token { .. }, ..]), "{tokens:?}");
}

#[test]
fn what_older_streams_lack_is_filled_in() {
    let meta = StreamMeta {
        len: 1,
        last_id: id(1, 5),
        first_id: id(1, 5),
        entries_added: 1,
        groups: 1,
        ..StreamMeta::default()
    };
    let later_meta = StreamMeta { max_deleted_id: id(1, 1), entries_added: 3, ..meta };
    for (contents, meta, entries_read) in
        [(old_stream("0f", "", ""), meta, None), (old_stream("13", "0105 0101 03", "02"), later_meta, Some(2))]
    {
        let (_, items) = decode(&built(&contents)).unwrap();
        assert_eq!(
            items[2..4],
            [Item::Meta(meta), Item::Group { name: "g".into(), last_id: id(1, 5), entries_read, pending: 1 }]
        );
        assert_eq!(items[6], Item::Consumer { name: "c".into(), seen_at: 9, active_at: Some(9), owned: 1 });
    }
}

#[test]
fn a_back_length_of_all_ones_may_have_a_leading_zero() {
    let text = "x".repeat(16_378);
    for back_length in [&[0x7f, 0xff][..], &[0, 0xff, 0xff]] {
        let size = 16_390 + back_length.len() as u32;
        let head = [&hex("14 80"), &size.to_be_bytes()[..], &size.to_le_bytes(), &hex("0100 f0fa3f0000")].concat();
        let contents = [&head, text.as_bytes(), back_length, &[0xff]].concat();
        assert_eq!(decode(&unsummed(&contents)), elements(Kind::Set, &[&text]));
    }
}
