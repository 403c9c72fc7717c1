//! Whatever commands on data leave survives `DUMP` and `RESTORE`, and frees all its memory. The input has a command on
//! each line, and a blank line lets a second pass.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::node::Node;
use crate::{encode, lines, restore};

thread_local!(static NODE: RefCell<Node> = Node::new("").into());

/// The names of commands that do more than read and change the data, and could leave a mark on the next input.
static UNRULY: LazyLock<BTreeSet<Vec<u8>>> = LazyLock::new(|| {
    let mut node = Node::new("");
    let mut names = |command: &str| -> BTreeSet<Vec<u8>> {
        let reply = node.ask(command);
        reply.lines().skip(2).step_by(2).map(|name| name.split('|').next().unwrap_or(name).into()).collect()
    };
    let mut unruly = names("COMMAND LIST");
    for category in ["read", "write", "transaction"] {
        unruly = &unruly - &names(&format!("ACL CAT {category}"));
    }
    unruly.retain(|name| name != b"select");
    unruly.extend(["function", "memory", "migrate", "pfselftest", "sweep"].map(Vec::from));
    unruly
});

pub(crate) fn is_unruly(name: &[u8]) -> bool {
    UNRULY.contains(&name.to_ascii_lowercase())
}

pub fn check(input: &[u8]) -> bool {
    NODE.with_borrow_mut(|node| {
        let mut is_accepted = true;
        for words in lines(input).filter_map(resp::split_words) {
            match words.first() {
                None => node.advance(1000),
                Some(name) if is_unruly(name) => is_accepted = false,
                Some(_) => is_accepted &= node.call(&words).is_some_and(|reply| !reply.starts_with(b"-")),
            }
        }
        node.reconnect();
        ["k", "j"].into_iter().for_each(|key| restore::check_round_trip(node, key));
        node.clear();
        is_accepted
    })
}

/// Each type's name, with lines that use the key `k` as that type.
pub(crate) fn scenes() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("../seeds/scenes.txt").split("\n\n# ").skip(1).filter_map(|scene| scene.trim_end().split_once('\n'))
}

/// Lines as they travel.
pub(crate) fn encoded(scene: &[u8]) -> Vec<u8> {
    lines(scene).filter_map(resp::split_words).flat_map(|words| encode(&words)).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    scenes().map(|(_, scene)| scene.into()).collect()
}
