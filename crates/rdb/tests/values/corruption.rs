//! Payloads that must be refused, or at least survived.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::fixtures::{self, NODE, built};
use super::*;

const FOOTER_BYTES: usize = 10;

fn assert_refused(cases: &[(&str, &str)]) {
    for (contents, why) in cases {
        assert_eq!(decode(&built(contents)), Err(PayloadError::BadFormat), "{why}");
    }
}

#[test]
fn an_empty_collection_is_refused() {
    assert_refused(&[
        ("01 00", "list"),
        ("12 01 02 07 07000000 0000 ff", "list of empty nodes"),
        ("0b 08 02000000 00000000", "intset"),
        ("05 00", "sorted set"),
        ("09 02 00 ff", "zipmap"),
    ]);
}

#[test]
fn a_score_must_be_a_number() {
    assert_refused(&[
        ("05 01 0161 000000000000f87f", "binary NaN"),
        ("03 01 0161 fd", "marked as NaN"),
        ("03 01 0161 0178", "not a number"),
        ("11 0f 0f000000 0200 816102 836e616e04 ff", "spelt as NaN"),
    ]);
}

#[test]
fn a_container_must_agree_with_itself() {
    assert!(decode(&built("14 0a 0a000000 0100 816102 ff")).is_ok());
    assert!(decode(&built("14 0a 0a000000 ffff 816102 ff")).is_ok());
    assert_refused(&[
        ("14 0a 0b000000 0100 816102 ff", "size"),
        ("14 0a 0a000000 0200 816102 ff", "count"),
        ("14 0a 0a000000 0100 816103 ff", "back length"),
        ("14 0a 0a000000 0100 816102 00", "end mark"),
        ("10 0a 0a000000 0100 816102 ff", "a name with no value"),
        ("0a 0e 0e000000 0b000000 0100 000161 ff", "offset of the last entry"),
        ("0a 0e 0e000000 0a000000 0100 010161 ff", "previous size"),
        ("0b 0c 02000000 02000000 0200 0100", "order of integers"),
        ("0b 0b 03000000 01000000 010000", "width of integers"),
        ("12 01 03 0161", "kind of node"),
        ("02 81ffffffffffffffff 0161", "a vast count"),
    ]);
}

#[test]
fn a_stream_must_agree_with_itself() {
    let (raw_id, time) = ("00000000000000010000000000000005", "0900000000000000");
    let (pending, group) = (format!("{raw_id} {time} 01"), format!("0f 01 {NODE} 01 0105 01 0167 0105"));
    let changed = |from, to| format!("0f 01 {} 01 0105 00", NODE.replace(from, to));
    assert!(decode(&built(&changed("0401", "0401"))).is_ok());
    assert_refused(&[
        (&changed("0401", "0501"), "count of an entry's elements"),
        (&changed("0a00 0101 0001", "0a00 0201 0001"), "live count"),
        (&changed("0a00 0101 0001", "0a00 0101 0101"), "deleted count"),
        (&format!("0f 01 {NODE} 02 0105 00"), "length"),
        (&format!("0f 01 {NODE} 01 0104 00"), "last id"),
        (&format!("0f 02 {NODE} {NODE} 02 0105 00"), "order of entries"),
        (&format!("13 01 {NODE} 01 0105 0105 0000 00 00"), "entries added"),
        (&format!("{group} 01 {pending} 00"), "a pending entry with no owner"),
        (&format!("{group} 00 01 0163 {time} 01 {raw_id}"), "an owner with no pending entry"),
        (
            &format!("{group} 02 {pending} {pending} 02 0163 {time} 01 {raw_id} 0164 {time} 01 {raw_id}"),
            "order of pending entries",
        ),
    ]);
}

#[test]
fn modules_are_refused_by_name() {
    assert_eq!(decode(&built("07 00")), Err(PayloadError::UnsupportedType("module")));
}

#[test]
fn an_unsound_array_is_refused() {
    let sound = vec![Item::Indexed { index: 5, value: b"a".to_vec() }, Item::Cursor(3)];
    assert_eq!(decode(&built("1c 01 01 02 05 03 01 61")).map(|(_, items)| items), Ok(sound));
    let unsound = [
        ("1c 00 00", "no elements"),
        ("1c 02 00 05 03 01 61", "too few elements"),
        ("1c 01 02 05 03 01 61", "flag of the cursor"),
        ("1c 01 01 81 ff ff ff ff ff ff ff ff 05 03 01 61", "cursor"),
        ("1c 01 00 81 ff ff ff ff ff ff ff ff 03 01 61", "index"),
        ("1c 01 00 05 04 01 61", "form"),
        ("1c 01 00 05 03 08 61 61 61 61 61 61 61 61", "length of a short string"),
        ("1c 01 00 05 02 00 00", "length of a double"),
    ];
    for (body, fault) in unsound {
        assert_eq!(decode(&built(body)), Err(PayloadError::BadFormat), "{fault}");
    }
}

#[test]
fn an_element_over_the_limit_is_refused_for_good() {
    let payload = encode(Shape::Set { len: 1 }, &[Item::Element(vec![0; 1000])]);
    let mut decoder = Decoder::new(&payload, 999).unwrap();
    assert_eq!(decoder.next(&payload), Err(PayloadError::TooLong));
    assert_eq!(decoder.next(&payload), Err(PayloadError::TooLong));
}

#[test]
fn every_truncation_is_refused() {
    for payload in fixtures::all() {
        let (contents, footer) = payload.split_at(payload.len() - FOOTER_BYTES);
        for len in 0..contents.len() {
            assert_eq!(decode(&[&contents[..len], &footer[..2], &[0; 8]].concat()), Err(PayloadError::BadFormat));
        }
    }
}

/// Decodes without the checksum. Whatever is accepted holds something.
fn survive(mut payload: Vec<u8>) {
    let sum = payload.len() - 8;
    payload[sum..].fill(0);
    assert!(decode(&payload).ok().is_none_or(|(_, items)| !items.is_empty()));
}

#[test]
fn no_flipped_bit_panics_or_hangs() {
    for payload in fixtures::all() {
        for bit in 0..8 * payload.len() {
            let mut payload = payload.clone();
            payload[bit / 8] ^= 1 << (bit % 8);
            survive(payload);
        }
    }
}

proptest! {
    #![proptest_config(seeded(50_000))]

    #[test]
    fn no_changed_bytes_panic_or_hang(
        mut payload in select(fixtures::all()),
        changes in vec((any::<Index>(), prop_oneof![any::<u8>(), 0..30u8, select(&[0x80, 0x81, 0xc3, 0xfe, 0xff][..])]), 1..5),
    ) {
        for (at, byte) in changes {
            *at.get_mut(&mut payload) = byte;
        }
        survive(payload);
    }
}
