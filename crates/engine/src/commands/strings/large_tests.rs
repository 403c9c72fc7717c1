//! Large strings are written in slices, and nobody sees one half done.

use crate::testing::Rig;

const MB: usize = 1 << 20;

fn pattern(len: usize, period: usize) -> Vec<u8> {
    (0..len).map(|at| (at % period) as u8).collect()
}

fn bulk(bytes: &[u8]) -> Vec<u8> {
    [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

fn holds(rig: &mut Rig, key: &str, value: &[u8]) -> bool {
    rig.send(1, format!("GET {key}\n").as_bytes()) == bulk(value)
}

/// The bytes of data, and those of large values that no key holds.
fn accounts(rig: &mut Rig) -> [usize; 2] {
    let info = rig.call_on(1, "INFO memory");
    let field =
        |name| info.split(' ').find_map(|line: &str| line.strip_prefix(name)).unwrap().parse::<usize>().unwrap();
    [field("used_memory:") - field("mem_not_counted_for_evict:"), field("mem_frozen_values:")]
}

/// Gives these connections turns until each has replied, and returns how many rounds that took.
fn rounds(rig: &mut Rig, tokens: &[usize]) -> usize {
    let mut count = 0;
    while tokens.iter().any(|&token| rig.connections[token].reply().is_empty()) {
        rig.executor.run(&mut rig.connections, tokens);
        count += 1;
    }
    count
}

#[test]
fn a_large_argument_is_echoed_from_where_it_arrived() {
    let (mut rig, word) = (Rig::new(""), pattern(2 * MB, 251));
    for command in [b"ECHO", b"PING"] {
        rig.submit(0, &[command, &word]);
        rounds(&mut rig, &[0]);
        assert!(rig.connections[0].reply().memory() < MB / 8);
        assert!(rig.send(0, b"") == bulk(&word));
    }
}

#[test]
fn every_edit_copies_a_shared_string_in_slices() {
    let (mut rig, old) = (Rig::new(""), pattern(3 * MB, 251));
    rig.call_with(&[b"SET", b"twin", &old, b"EX", b"100"]);
    let edited = |at: usize, byte| [&old[..at], &[byte], old.get(at + 1..).unwrap_or_default()].concat();
    for (edit, reply, new) in [
        ("APPEND k x", ":3145729", edited(3 * MB, b'x')),
        ("SETRANGE k 5 x", ":3145728", edited(5, b'x')),
        ("SETBIT k 0 1", ":0", edited(0, 128)),
        ("BITFIELD k GET u8 8 SET u8 16 9", "*2 :1 :2", edited(2, 9)),
    ] {
        rig.call("COPY twin k REPLACE");
        rig.submit(0, &edit.split(' ').map(str::as_bytes).collect::<Vec<_>>());
        assert_eq!(rounds(&mut rig, &[0]), 24);
        assert_eq!(rig.call("TTL k"), format!("{reply} :100"));
        assert!(holds(&mut rig, "k", &new) && holds(&mut rig, "twin", &old));
    }
    assert_eq!(rig.call("COPY twin k REPLACE\nMULTI\nAPPEND k x\nEXEC"), ":1 +OK +QUEUED *1 :3145729");
}

#[test]
fn writers_share_one_copy_and_make_room_for_it_once() {
    let mut rig = Rig::new("--maxmemory 10mb --maxmemory-policy volatile-ttl");
    rig.call("SETRANGE k 2999999 x\nCOPY k twin\nSETRANGE a 2499999 x\nEXPIRE a 10\nSETRANGE b 2499999 x\nEXPIRE b 20");
    rig.submit(0, &[b"SETBIT", b"k", b"0", b"1"]);
    rig.submit(1, &[b"SETBIT", b"k", b"1", b"1"]);
    rounds(&mut rig, &[0, 1]);
    assert_eq!([rig.call_on(1, ""), rig.call("")], [":0", ":0"]);
    assert_eq!(rig.call("BITCOUNT k\nBITCOUNT twin\nEXISTS a\nEXISTS b"), ":6 :4 :0 :1");
}

#[test]
fn sharing_a_string_again_and_again_does_not_hold_a_writer_back() {
    let mut rig = Rig::new("");
    rig.call("SETRANGE k 2999999 x");
    rig.submit(0, &[b"APPEND", b"k", b"y"]);
    for _ in 0..23 {
        rig.call_on(1, "COPY k twin REPLACE");
        rig.executor.run(&mut rig.connections, &[0]);
    }
    assert_eq!(rig.call_on(1, "STRLEN k\nSTRLEN twin"), ":3000001 :3000000");
}

#[test]
fn small_edits_help_a_string_out_of_its_span() {
    let (mut rig, mut value) = (Rig::new(""), pattern(2 * MB, 251));
    rig.call_with(&[b"SET", b"k", &value]);
    rig.submit(0, &[b"SETRANGE", b"k", b"9000000", b"x"]);
    rig.executor.run(&mut rig.connections, &[0]);
    assert_eq!(rig.call_on(1, "SETRANGE k 0 y"), ":2097152");
    assert_eq!(rounds(&mut rig, &[0]), 1);
    value.resize(9_000_001, 0);
    (value[0], value[9_000_000]) = (b'y', b'x');
    assert!(holds(&mut rig, "k", &value));
}

#[test]
fn a_copy_is_dropped_once_nobody_waits_for_it() {
    let mut rig = Rig::new("--maxmemory 100mb");
    rig.call("SETRANGE k 2999999 x\nCOPY k twin");
    rig.submit(0, &[b"APPEND", b"k", b"y"]);
    rig.executor.run(&mut rig.connections, &[0]);
    assert!(matches!(accounts(&mut rig), [(6_000_000..), 0]));
    rig.call_on(1, "DEL k");
    assert_eq!(rig.call("GET k"), ":1 $1 y");
    assert!(matches!(accounts(&mut rig), [..4_000_000, 0]));
}

#[test]
fn a_large_write_lands_whole_on_the_string_as_it_then_is() {
    let (mut rig, old, new) = (Rig::new(""), pattern(9 * MB + 7, 251), pattern(8 * MB + 3, 241));
    rig.call_with(&[b"SET", b"k", &old, b"EX", b"100"]);
    rig.begin(0, &[b"APPEND", b"k", &new]);
    assert_eq!(rig.call_on(1, "APPEND k x"), format!(":{}", old.len() + 1));
    let mut value = [&old[..], b"x", &new].concat();
    assert_eq!(rig.call("TTL k"), format!(":{} :100", value.len()));
    for offset in [5, 12 * MB + 1, 21 * MB] {
        rig.begin(0, &[b"SETRANGE", b"k", offset.to_string().as_bytes(), &new]);
        assert!(holds(&mut rig, "k", &value));
        value.resize(value.len().max(offset + new.len()), 0);
        value[offset..][..new.len()].copy_from_slice(&new);
        assert_eq!(rig.call(""), format!(":{}", value.len()));
    }
    assert!(holds(&mut rig, "k", &value));
}

#[test]
fn bitop_of_large_strings_gives_the_same_bytes() {
    let (mut rig, a, b) = (Rig::new(""), pattern(9 * MB + 1, 251), pattern(MB + 9, 241));
    rig.call_with(&[b"MSET", b"a", &a, b"b", &b]);
    let combined = |combine: fn(u8, u8) -> u8| -> Vec<u8> {
        a.iter().enumerate().map(|(at, &byte)| combine(byte, b.get(at).copied().unwrap_or(0))).collect()
    };
    for (command, expected) in [
        ("BITOP AND k a b", combined(|a, b| a & b)),
        ("BITOP OR k b absent a", combined(|a, b| a | b)),
        ("BITOP DIFF k a b absent", combined(|a, b| a & !b)),
        ("BITOP DIFF1 k b a", combined(|a, b| a & !b)),
        ("BITOP ANDOR k b absent a", combined(|a, b| a & b)),
        ("BITOP ONE k b a b", combined(|a, b| a & !b)),
        ("BITOP NOT k a", combined(|a, _| !a)),
        ("BITOP XOR k k b", combined(|a, b| !a ^ b)),
    ] {
        rig.begin(0, &command.split(' ').map(str::as_bytes).collect::<Vec<_>>());
        assert_eq!(rig.call(""), ":9437185");
        assert!(holds(&mut rig, "k", &expected), "{command}");
    }
    rig.begin(0, &[b"BITOP", b"NOT", b"k", b"a"]);
    rig.call_on(1, "DEL a");
    assert_eq!(rig.call("EXISTS k"), ":0 :0");
}

#[test]
fn a_string_with_no_room_for_a_second_version_is_still_changed() {
    let mut rig = Rig::new("--maxmemory 12mb --maxmemory-clients 6mb");
    assert_eq!(rig.call("SETRANGE k 8388607 x\nAPPEND k y\nBITOP NOT k k"), ":8388608 :8388609 :8388609");
    assert_eq!(rig.call_with(&[b"APPEND", b"k", &vec![1; 2 * MB]]), ":10485761");
    assert!(rig.call("SETRANGE k 500000000 x").starts_with("-OOM"));
}
