//! Users come back from their file as they were saved, and bad rules change nothing. The input is an ACL file, and a
//! line for each rule of `ACL SETUSER`.

use std::cell::RefCell;
use std::fs;

use crate::node::Node;
use crate::{halves, lines};

thread_local!(static NODE: RefCell<Node> = Node::new("").into());

/// A second line for this user is an error, so no input can lock the connection out.
const DEFAULT_USER: &[u8] = b"user default on nopass ~* &* +@all\n";

pub fn check(input: &[u8]) -> bool {
    let (file, rules) = halves(input);
    NODE.with_borrow_mut(|node| {
        fs::write(node.path("users"), DEFAULT_USER).unwrap();
        node.ask("ACL LOAD");
        fs::write(node.path("users"), [DEFAULT_USER, file].concat()).unwrap();
        let set_user: Vec<&[u8]> = [&b"ACL"[..], b"SETUSER", b"u"].into_iter().chain(lines(rules)).collect();
        change(node, &[b"ACL", b"LOAD"]) & change(node, &set_user)
    })
}

fn change(node: &mut Node, command: &[&[u8]]) -> bool {
    let before = node.run("ACL LIST");
    if node.call(command).unwrap() != b"+OK\r\n" {
        assert_eq!(node.run("ACL LIST"), before);
        return false;
    }
    let describe = |node: &mut Node| {
        let probes = ["LIST", "GETUSER u", "DRYRUN u SET a:1 v GET", "DRYRUN u SELECT 1", "DRYRUN u PUBLISH a:1 v"];
        probes.map(|probe| node.run(&format!("ACL {probe}")).unwrap().escape_ascii().to_string())
    };
    let changed = describe(node);
    node.ask("ACL SAVE");
    node.ask("ACL LOAD");
    assert_eq!(describe(node), changed);
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let rules = [
        "on >secret <secret nopass ~a:* %R~b* %W~[c-d]? &a:* +@read -@dangerous +set +config|get +select|1",
        "off resetpass allkeys resetkeys allchannels resetchannels +@all -select (~a:* +set &b) (+get)",
        "skip-sanitize-payload (%RW~* allcommands) clearselectors reset nocommands +@connection",
        &format!("#{0} !{0}", "0a".repeat(32)),
    ];
    rules.map(|rules| format!("# note\nuser u {rules}\r\nuser v\0{}", rules.replace(' ', "\n")).into_bytes()).into()
}
