use super::*;
use crate::testing::Rig;

const CORRUPT: &str = "-INVALIDOBJ Corrupted HLL object detected";

fn add_numbers(rig: &mut Rig, key: &str, numbers: std::ops::Range<usize>) {
    for start in numbers.clone().step_by(1000) {
        let words: Vec<_> = (start..numbers.end.min(start + 1000)).map(|number| number.to_string()).collect();
        rig.call(&format!("PFADD {key} {}", words.join(" ")));
    }
}

#[test]
fn a_small_sketch_has_the_bytes_that_redis_gives_it() {
    let mut rig = Rig::new("");
    assert_eq!(rig.call("PFADD k a b c\nPFCOUNT k\nPFADD k b\nOBJECT ENCODING k"), ":1 :3 :0 $3 raw");
    let expected = b"$27\r\nHYLL\x01\0\0\0\x03\0\0\0\0\0\0\0`\xf3\x80P\xb1\x84K\xfb\x80BZ\r\n";
    assert_eq!(rig.send(0, b"GET k\n"), expected);
}

#[test]
fn counts_and_sizes_are_those_of_redis() {
    for (elements, expected) in [(10, ":10 :48"), (1000, ":1001 :1923"), (100_000, ":99565 :12304")] {
        let mut rig = Rig::new("");
        add_numbers(&mut rig, "k", 0..elements);
        assert_eq!(rig.call("PFCOUNT k\nSTRLEN k"), expected);
    }
}

#[test]
fn a_union_counts_as_if_all_had_been_added_to_one() {
    let mut rig = Rig::new("");
    add_numbers(&mut rig, "dense", 0..99_500);
    add_numbers(&mut rig, "sparse", 99_400..100_000);
    assert_eq!(rig.call("PFCOUNT sparse absent dense\nPFMERGE sparse dense\nPFCOUNT sparse"), ":99565 +OK :99565");
}

#[test]
fn a_sketch_turns_dense_at_the_limit_and_keeps_its_lifetime() {
    let mut rig = Rig::new("--hll-sparse-max-bytes 24");
    assert_eq!(rig.call("PFADD k a b\nEXPIRE k 100\nPFDEBUG ENCODING k"), ":1 :1 +sparse");
    assert_eq!(rig.call("PFADD k c\nPFDEBUG ENCODING k\nPFCOUNT k\nTTL k"), ":1 +dense :3 :100");
}

#[test]
fn adding_nothing_new_breaks_no_watch() {
    for limit in [0, 3000] {
        let mut rig = Rig::new(&format!("--hll-sparse-max-bytes {limit}"));
        rig.call("PFADD k a b\nPFCOUNT k\nWATCH k");
        assert_eq!(rig.call_on(1, "PFADD k b a\nPFCOUNT k"), ":0 :2");
        assert_eq!(rig.call("MULTI\nEXEC"), "+OK *0");
    }
}

#[test]
fn a_corrupt_sketch_is_refused_and_nothing_changes() {
    let mut rig = Rig::new("");
    rig.call("PFADD k a\nAPPEND k hello\nSET text HYLL");
    for command in ["PFCOUNT k", "PFCOUNT k k", "PFMERGE new k", "PFDEBUG GETREG k"] {
        assert_eq!(rig.call(command), CORRUPT);
    }
    assert_eq!(rig.call("PFADD text a"), "-WRONGTYPE Key is not a valid HyperLogLog string value.");
    assert_eq!(rig.call("EXISTS new\nSTRLEN k"), ":0 :26");
}

#[test]
fn any_sparse_body_is_either_refused_or_raised_correctly() {
    let (mut random, mut buffer, mut sound) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
    for _ in 0..2000 {
        let mut bytes = Sketch::EMPTY.bounded().unwrap()[..HEADER].to_vec();
        bytes.extend((0..random.usize(..100)).map(|_| random.u8(..) & if random.u8(..) < 4 { 0xff } else { 0x87 }));
        let covered: usize = sparse::runs(&bytes[HEADER..]).map(|run| run.len).sum();
        let rest = 0x4000 | (REGISTERS - 1).saturating_sub(covered) as u16;
        bytes.extend(&rest.to_be_bytes()[..random.usize(..5).min(2)]);
        let sketch = Sketch::new(&bytes).unwrap();
        let mut draft = Draft::new(sketch, &mut buffer).unwrap();
        let mark = Mark { index: random.usize(..REGISTERS.min(covered + 9)), rank: random.u8(1..36) };
        let outcome = draft.raise(mark, random.usize(..400));
        if let Ok(mut expected) = sketch.registers() {
            assert_eq!(outcome, Ok(expected[mark.index] < mark.rank));
            expected[mark.index] = mark.rank.max(expected[mark.index]);
            assert!(draft.sketch().registers() == Ok(expected));
            sound += 1;
        } else {
            assert_eq!(draft.sketch().count(), Err(sparse::CORRUPT));
        }
    }
    assert!(sound > 500);
}

#[test]
fn saturated_registers_count_as_in_redis() {
    for value in [51, 63] {
        assert_eq!(estimate(&histogram(&[value; REGISTERS])), i64::MIN);
    }
}

#[test]
fn the_self_test_passes() {
    assert_eq!(Rig::new("").call("PFSELFTEST"), "+OK");
    (1..10).for_each(|seed| assert_eq!(self_test::run(seed), Ok(())));
}

#[test]
fn a_merge_has_the_registers_of_adding_everything_to_one() {
    for (each, encoding) in [(10, "+sparse"), (300, "+sparse"), (5000, "+dense")] {
        let mut rig = Rig::new("");
        for (number, key) in ["a", "b", "c"].into_iter().enumerate() {
            add_numbers(&mut rig, key, number * each / 2..number * each / 2 + each);
        }
        add_numbers(&mut rig, "all", 0..2 * each);
        rig.call("PFCOUNT a");
        assert_eq!(rig.call("PFMERGE a b c\nPFMERGE a\nPFDEBUG ENCODING a"), format!("+OK +OK {encoding}"));
        assert!(rig.call("PFCOUNT a\nPFDEBUG GETREG a") == rig.call("PFCOUNT all\nPFDEBUG GETREG all"));
    }
}

#[test]
fn a_count_waits_while_writes_are_paused() {
    let mut rig = Rig::new("");
    assert_eq!(rig.call("PFADD k a b c\nCLIENT PAUSE 1000 WRITE\nPFCOUNT k"), ":1 +OK");
    rig.advance(1000);
    assert_eq!(rig.call(""), ":3");
}
