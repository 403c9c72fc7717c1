//! A snapshot loads the same wherever the reader's blocks end, and its values can be used. The input is a file without
//! its checksum.

use std::cell::RefCell;
use std::fs;

use crate::node::Node;
use crate::restore::{self, NO_CHECKSUM};

thread_local!(static NODE: RefCell<Node> = Node::new("").into());

const HEADER_BYTES: usize = 9;
const BLOCK: usize = rdb::Scanner::<fs::File>::BLOCK;

pub fn check(input: &[u8]) -> bool {
    let Some((header, records)) = input.split_at_checked(HEADER_BYTES) else { return false };
    NODE.with_borrow_mut(|node| {
        let digest = load(node, &[input, &NO_CHECKSUM].concat());
        for _ in 0..3 {
            let Some(key) = node.bulk(&[b"RANDOMKEY"]).filter(|_| digest.is_some()) else { break };
            node.call(&[b"RENAME", &key[..], b"k"]);
            restore::check_uses(node);
            node.ask("DEL k j copy");
        }
        node.clear();
        if digest.is_some() {
            let padding = padding(BLOCK - crate::cut_of(records).min(BLOCK / 2));
            assert_eq!(load(node, &[header, &padding, records, &NO_CHECKSUM].concat()), digest);
            node.clear();
        }
        digest.is_some()
    })
}

/// An auxiliary field of so many bytes in all.
fn padding(len: usize) -> Vec<u8> {
    let filling = len - 7;
    [&b"\xfa\0\x80"[..], &(filling as u32).to_be_bytes(), &vec![0; filling]].concat()
}

/// The digest of the data, if the file loads.
fn load(node: &mut Node, file: &[u8]) -> Option<String> {
    let path = node.path("dump.rdb");
    fs::write(&path, file).unwrap();
    let is_loaded = node.load();
    fs::remove_file(&path).unwrap();
    // A failed load never ends, but one of nothing ends it.
    assert!(is_loaded || node.load());
    is_loaded.then(|| node.ask("DEBUG DIGEST"))
}

/// A file around each payload.
pub fn seeds() -> Vec<Vec<u8>> {
    const LIBRARY: &[u8] = b"#!lua name=l\nredis.register_function('f', function() end)";
    let file = |payload: &Vec<u8>| {
        let (value, version) = payload.split_at(payload.len() - 2);
        let header: &[u8] = if version[0] == 80 { b"VALKEY080" } else { b"REDIS0014" };
        let before = b"\xfa\x05ctime\xc0\x01\xfe\0\xfb\x02\x01\xfc\0\0\0\0\0\x02\0\0\xf8\x05";
        [header, before, &[value[0], 1, b'k'], &value[1..], b"\xf9\x05\0\xc0\x07\x01v\xff"].concat()
    };
    let with_library = [&b"REDIS0011\xf5"[..], &[LIBRARY.len() as u8], LIBRARY, b"\xff"].concat();
    restore::seeds().iter().map(file).chain([with_library]).collect()
}
