//! An append-only file that is refused stays as it is. One that loads does so again once its torn end is cut off, and
//! wherever the reader's blocks end. The input is a manifest, and the part `a`.

use std::cell::RefCell;
use std::fs;

use crate::node::Node;
use crate::{commands, cut_of, encode, halves};

thread_local!(static NODE: RefCell<Node> = Node::new("--appendonly yes --appendfsync no").into());

/// What the engine reads at a time.
const BLOCK: usize = 64 * 1024;

pub fn check(input: &[u8]) -> bool {
    let (manifest, part) = halves(input);
    // `SPOP` would give other data on each load.
    let mut words = part.split(|byte| b"\r\n".contains(byte));
    if words.any(|word| commands::is_unruly(word) || word.eq_ignore_ascii_case(b"spop")) {
        return false;
    }
    NODE.with_borrow_mut(|node| {
        let (digest, left) = load(node, manifest, part);
        assert!(if digest.is_some() { part.starts_with(&left) } else { left == part });
        if digest.is_some() && part.starts_with(b"*") {
            let padding = encode(&[&b"PING"[..], &vec![0; BLOCK - cut_of(&left).min(BLOCK / 2) - 24]]);
            let padded = [padding, left].concat();
            assert!(load(node, manifest, &padded) == (digest.clone(), padded));
        }
        digest.is_some()
    })
}

/// The digest of the data if it loads, and what is left of the part.
fn load(node: &mut Node, manifest: &[u8], part: &[u8]) -> (Option<String>, Vec<u8>) {
    let dir = node.path("appendonlydir");
    fs::remove_dir_all(&dir).and_then(|()| fs::create_dir(&dir)).unwrap();
    fs::write(dir.join("appendonly.aof.manifest"), manifest).and_then(|()| fs::write(dir.join("a"), part)).unwrap();
    let digest = node.run("DEBUG LOADAOF").map(|reply| {
        assert_eq!(reply, b"+OK\r\n");
        node.ask("DEBUG DIGEST")
    });
    let left = fs::read(dir.join("a")).unwrap();
    if digest.is_none() {
        fs::remove_dir_all(&dir).unwrap();
        assert!(node.load());
    }
    (digest, left)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let part = |scene: &Vec<u8>| {
        let commands = commands::encoded(&[b"SELECT 1\nMULTI\n", &scene[..], b"\nEXEC\nSET a b"].concat());
        [&b"file a seq 1 type i\n\0"[..], &commands, b"#TS:1\r\n*2\r\n$3\r\nDEL\r\n$1"].concat()
    };
    let with_preamble = [&b"file \"a\" seq 1 type b\n\0REDIS0003\0\x01k\x01v\xff"[..], &encode(&["DEL", "k"])].concat();
    commands::seeds().iter().map(part).chain([with_preamble]).collect()
}
