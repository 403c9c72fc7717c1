//! A value that `RESTORE` accepts can be used, and survives `DUMP` before and after. The input is a payload without its
//! checksum.

use std::cell::RefCell;

use crate::commands;
use crate::node::Node;

thread_local!(static NODE: RefCell<Node> = Node::new("").into());

/// Zeros mean that no checksum was computed.
pub(crate) const NO_CHECKSUM: [u8; 8] = [0; 8];

pub fn check(input: &[u8]) -> bool {
    NODE.with_borrow_mut(|node| {
        let reply = node.call(&[b"RESTORE", &b"k"[..], b"0", &[input, &NO_CHECKSUM].concat()]);
        let is_accepted = reply.is_some_and(|reply| reply == b"+OK\r\n");
        if is_accepted {
            check_uses(node);
        } else {
            assert_eq!(node.ask("EXISTS k"), ":0\r\n");
        }
        node.clear();
        is_accepted
    })
}

/// Does to the key `k` all that the scenes of its type do.
pub(crate) fn check_uses(node: &mut Node) {
    check_round_trip(node, "k");
    let kind = node.ask("TYPE k");
    for (_, scene) in commands::scenes().filter(|(name, _)| kind.trim_end() == format!("+{name}")) {
        scene.lines().for_each(|line| _ = node.run(line));
    }
    check_round_trip(node, "k");
}

pub(crate) fn check_round_trip(node: &mut Node, key: &str) {
    node.run(&format!("PERSIST {key}"));
    let Some(payload) = node.bulk(&[b"DUMP", key.as_bytes()]) else { return };
    let reply = node.call(&[b"RESTORE", &b"copy"[..], b"0", &payload, b"REPLACE"]).unwrap();
    if !reply.starts_with(b"-OOM") {
        assert_eq!(reply.escape_ascii().to_string(), r"+OK\r\n");
        assert_eq!(node.ask("DEBUG DIGEST-VALUE copy"), node.ask(&format!("DEBUG DIGEST-VALUE {key}")));
    }
}

/// What the scenes make, and the encodings of Redis and Valkey that the `rdb` crate is tested with.
pub fn seeds() -> Vec<Vec<u8>> {
    let (mut node, mut payloads) = (Node::new(""), Vec::new());
    for (_, scene) in commands::scenes() {
        scene.lines().for_each(|line| _ = node.ask(line));
        payloads.extend(node.bulk(&[b"DUMP", b"k"]));
        node.clear();
    }
    payloads.iter_mut().for_each(|payload| payload.truncate(payload.len() - NO_CHECKSUM.len()));
    let (whole, footless) = include_str!("../../rdb/tests/values/fixtures.rs").split_once("no footer").unwrap();
    payloads.extend(constants(whole).map(|payload| payload[..payload.len() - NO_CHECKSUM.len()].to_vec()));
    payloads.extend(constants(footless).map(|body| [&body[..], b"\x0e\0"].concat()));
    payloads
}

/// The bytes that the private constants of some Rust source spell in hexadecimal.
fn constants(source: &str) -> impl Iterator<Item = Vec<u8>> {
    source.split("\nconst ").skip(1).filter_map(|constant| {
        let digits: Vec<u8> = constant.split('"').nth(1)?.bytes().filter(u8::is_ascii_hexdigit).collect();
        data_encoding::HEXLOWER.decode(&digits).ok()
    })
}
