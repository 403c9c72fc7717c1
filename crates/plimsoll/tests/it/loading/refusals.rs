//! Files that stop the start.

use super::by_hand::{file, key, string, text};
use super::contents::{add_large_things, add_small_things};
use super::{saved, try_start};
use crate::support::Server;

#[track_caller]
fn assert_refused(file: &[u8], cause: &str) {
    let log = try_start(file, "--threads 2").expect_err("the start stops");
    assert!(log.contains("cannot load") && log.contains(cause) && !log.contains("panicked"), "{log}");
}

#[test]
fn each_refusal_names_its_cause() {
    let current = |records: &[Vec<u8>]| file("REDIS0011", records);
    let vast = [&[0x81], &(1u64 << 60).to_be_bytes()[..]].concat();
    let cases = [
        (Vec::new(), "cut short"),
        (b"port 6379\n".to_vec(), "not an RDB file"),
        (file("REDIS0015", &[]), "format version 15"),
        (file("VALKEY081", &[]), "format version 81"),
        (current(&[vec![0xfe, 16], string("k")]), "database 16, at offset 11, but 'databases' is 16"),
        (current(&[string("k"), key(2, "k", &[&[1], &text("a")])]), "the key 'k' of database 0 twice"),
        (current(&[string("k"), key(2, "s", &[&[2], &text("a"), &text("a")])]), "damaged in the record at offset 18"),
        (current(&[key(99, "k", &[])]), "damaged in the record at offset 9"),
        (current(&[vec![245], text("#!lua name=broken\nreturn (")]), "library of functions in it does not load"),
        (current(&[vec![246]]), "release candidate"),
        (current(&[vec![247, 0]]), "module data"),
        ([current(&[]), b"*1\r\n$4\r\nPING\r\n".to_vec()].concat(), "past its end mark, at offset 18"),
        (current(&[key(0, "k", &[&vast])]), "offset 9 runs past its end"),
        (current(&[key(0, "k", &[&[0xc3, 2], &vast, &[0, b'a']])]), "damaged in the record at offset 9"),
        (current(&[key(1, "k", &[&vast, &text("a")])]), "offset 9"),
    ];
    cases.iter().for_each(|(file, cause)| assert_refused(file, cause));
}

#[test]
fn a_key_of_a_module_is_refused_by_the_name_of_its_type() {
    let redis = Server::redis(&[]);
    assert_eq!(redis.client().run("VADD vectors VALUES 2 1 2 element").int(), 1);
    assert_refused(&saved(&redis), "module data (vectorset)");
}

#[test]
fn a_truncated_or_bit_flipped_file_never_starts() {
    let (redis, mut random) = (Server::redis(&[]), fastrand::Rng::with_seed(1));
    for (add, rounds) in [(add_small_things as fn(&Server), 60), (add_large_things, 4)] {
        add(&redis);
        let whole = saved(&redis);
        for _ in 0..rounds {
            assert_refused(&whole[..random.usize(..whole.len())], "cut short");
            let mut flipped = whole.clone();
            flipped[random.usize(..whole.len())] ^= 1 << random.u8(..8);
            assert_refused(&flipped, "");
        }
    }
}
