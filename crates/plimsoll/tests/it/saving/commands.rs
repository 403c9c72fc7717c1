//! When the server saves, and what it does if it cannot.

use std::fs;

use super::{STALLED, await_save, dump_of, has_temporary_file, read_by_redis, save_in_background};
use crate::support::{Server, Value, wait_until, words};

#[test]
fn bgsave_saves_the_instant_of_the_command() {
    let server = Server::with("");
    let mut client = server.client();
    client.pipeline(["SET k before", "BGSAVE SCHEDULE", "SET k after", "SET other v"].map(words));
    await_save(&mut client);
    assert_eq!(["rdb_saves", "rdb_changes_since_last_save"].map(|name| client.info_number(name)), [1, 2]);
    assert_eq!(client.run("LASTSAVE").int() as u64, client.info_number("rdb_last_save_time"));
    assert_eq!(read_by_redis(&server).client().run("MGET k other").items(), [Value::bulk("before"), Value::NilBulk]);
}

#[test]
fn bgsave_in_a_transaction_saves_all_of_it() {
    let server = Server::with("");
    let replies = server.client().pipeline(["MULTI", "BGSAVE", "SET k v", "EXEC"].map(words));
    assert_eq!(replies[3].items()[0], Value::status("Background saving scheduled"));
    wait_until("there is a file", || dump_of(&server).exists());
    assert_eq!(read_by_redis(&server).client().run("GET k"), Value::bulk("v"));
}

#[test]
fn only_its_own_connection_waits_for_save() {
    let server = Server::with(&format!("--threads 1 {STALLED}"));
    let (mut saver, mut other) = (server.client(), server.client());
    saver.ok("SET k v");
    saver.send([words("SAVE")]).unwrap();
    wait_until("the save is underway", || other.info_number("current_save_keys_processed") == 1);
    other.ok("SET k w");
    assert!(!saver.has_reply());
}

#[test]
fn a_background_save_excludes_others_until_flushall_cancels_it() {
    let server = Server::with(STALLED);
    let mut client = server.client();
    client.pipeline(["SET k v", "BGSAVE"].map(words));
    for command in ["SAVE", "BGSAVE", "BGSAVE SCHEDULE"] {
        assert_eq!(client.run(command).error(), "ERR Background save already in progress");
    }
    wait_until("it has its file", || has_temporary_file(&server));
    client.ok("FLUSHALL");
    wait_until("it has tidied up", || !has_temporary_file(&server));
    assert!(!dump_of(&server).exists());
    assert_eq!(client.info("rdb_last_bgsave_status").unwrap(), "ok");
    client.ok("SAVE");
}

#[test]
fn flushall_empties_the_file_if_there_are_save_points() {
    for (flags, keys) in [("--save 9999 1", 0), ("", 1)] {
        let server = Server::with(flags);
        ["SET k v", "SAVE", "FLUSHALL ASYNC"].into_iter().for_each(|command| server.client().ok(command));
        assert_eq!(read_by_redis(&server).client().run("DBSIZE").int(), keys);
    }
}

#[test]
fn a_server_that_nobody_talks_to_reaches_its_save_point() {
    let server = Server::with("--save 4 1");
    server.client().ok("SET k v");
    wait_until("there is a file", || dump_of(&server).exists());
    assert_eq!(server.logged("1 changes in 4 seconds"), 1);
}

#[test]
fn a_failed_save_leaves_the_old_file_and_stops_writes_until_one_succeeds() {
    let server = Server::with("--save 9999 1");
    let mut client = server.client();
    ["SET k old", "SAVE", "SET k new"].into_iter().for_each(|command| client.ok(command));
    let old = fs::read(dump_of(&server)).unwrap();
    let obstacle = server.dir().join(format!("temp-{}.rdb", server.pid()));
    fs::create_dir(&obstacle).unwrap();
    assert_eq!(client.run("SAVE").error(), "ERR");
    client.ok("SET k new");

    save_in_background(&mut client);
    assert_eq!(client.info("rdb_last_bgsave_status").unwrap(), "err");
    assert!(client.run("SET k newer").error().starts_with("MISCONF "));
    assert_eq!(client.run("GET k"), Value::bulk("new"));
    assert_eq!(fs::read(dump_of(&server)).unwrap(), old);
    let replies = client.pipeline(["CONFIG SET stop-writes-on-bgsave-error no", "SET k new"].map(words));
    assert_eq!(replies, [Value::ok(), Value::ok()]);
    client.ok("CONFIG SET stop-writes-on-bgsave-error yes");

    fs::remove_dir(&obstacle).unwrap();
    save_in_background(&mut client);
    client.ok("SET k newer");
    assert_eq!(read_by_redis(&server).client().run("GET k"), Value::bulk("new"));
}

#[test]
fn a_failed_save_also_stops_ping_transactions_and_scripts_that_write() {
    let server = Server::with("--save 9999 1");
    let (mut client, mut queuer) = (server.client(), server.client());
    queuer.pipeline(["MULTI", "SET k v"].map(words));
    fs::create_dir(server.dir().join(format!("temp-{}.rdb", server.pid()))).unwrap();
    save_in_background(&mut client);
    assert!(queuer.run("EXEC").error().starts_with("EXECABORT Transaction discarded because of: MISCONF "));
    assert!(client.run("PING").error().starts_with("MISCONF "));
    let mut eval = |script: &str| client.call(&["EVAL", script, "0"].map(Vec::from));
    for script in ["return redis.call('SET', 'k', 'v')", "#!lua\nreturn 1"] {
        assert!(eval(script).error().starts_with("MISCONF "), "{script}");
    }
    for script in ["return redis.call('DBSIZE')", "#!lua flags=no-writes\nreturn 0"] {
        assert_eq!(eval(script).int(), 0);
    }
}

#[test]
fn a_file_that_cannot_take_its_place_is_removed() {
    let server = Server::with("");
    fs::create_dir(dump_of(&server)).unwrap();
    save_in_background(&mut server.client());
    assert!(!has_temporary_file(&server));
    assert_eq!(server.logged("dump.rdb: Is a directory"), 1);
    server.client().ok("SET k v");
}
