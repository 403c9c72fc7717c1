//! The mark of a blessed key in files and streams, which a real Redis must still be able to read.

use crate::appending::{ALWAYS, Files, rewrite};
use crate::replicating::data::{assert_data, data};
use crate::replicating::{assert_in_step, replica_of, start};
use crate::support::Make::{Plimsoll, Redis};
use crate::support::Server;

const EARLY: &str = "MSET early v cleared v plain v; RPUSH list a; EXPIRE list 9999; \
    BLESS SET early NO-EVICT; BLESS SET cleared NO-EVICT; BLESS SET list NO-EVICT";
const LATE: &str = "SET late v NX EX 9999; MULTI; BLESS SET late NO-EVICT; BLESS CLEAR cleared NO-EVICT; EXEC; \
    SET early other; RENAME list moved";

pub fn blessed(server: &Server) -> Vec<String> {
    let page = server.client().run("BLESS SCAN 0 NO-EVICT");
    let mut names: Vec<_> = page.items()[1].items().iter().map(|name| name.text().to_owned()).collect();
    names.sort();
    names
}

#[test]
fn marks_survive_a_restart_from_files_that_redis_loads_too() {
    let mut server = Server::with(ALWAYS);
    server.client().run_all(EARLY);
    rewrite(&server);
    server.client().run_all(LATE);
    server.restart();
    assert_eq!(blessed(&server), ["early", "late", "moved"]);
    let opened = Files::of(&server).open(Redis);
    assert_data(&opened.server, &data(&server));
    assert_eq!(opened.server.client().info_number("unexpected_error_replies"), 0);
}

#[test]
fn marks_reach_a_replica_and_its_file() {
    let primary = start(Plimsoll, "");
    primary.client().run_all(EARLY);
    let replica = replica_of(&primary, Plimsoll, ALWAYS);
    primary.client().run_all(&format!("{LATE}; WAITAOF 0 1 0"));
    assert_eq!(blessed(&replica), ["early", "late", "moved"]);
    assert_eq!(blessed(&Files::of(&replica).open(Plimsoll).server), ["early", "late", "moved"]);
}

#[test]
fn a_redis_in_a_chain_passes_marks_on_without_an_error() {
    let primary = start(Plimsoll, "");
    let middle = replica_of(&primary, Redis, "");
    let last = replica_of(&middle, Plimsoll, "");
    primary.client().run_all(&format!("{EARLY}; {LATE}"));
    assert_in_step(&middle, &primary);
    assert_in_step(&last, &primary);
    assert_eq!(blessed(&last), ["early", "late", "moved"]);
}
