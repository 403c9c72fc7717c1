//! What the files hold, and who can read them.

use std::fs;

use super::{ALWAYS, Files, MANIFEST, rewrite};
use crate::loading::contents::{FAR, add_every_type, add_large_things, add_small_things, assert_same, contents};
use crate::replicating::data::{assert_data, data};
use crate::support::{Keys, Make, Server, Value, args, commands, encode, wait_until, words};

fn assert_all_replay(server: &mut Server) {
    let (expected, files) = (data(server), Files::of(server));
    files.assert_valid_for_redis();
    assert_data(&files.open(Make::Redis).server, &expected);
    server.restart();
    assert_data(server, &expected);
    assert_eq!(server.client().run("FCALL greet 0"), Value::bulk("hello"));
}

#[test]
fn every_type_survives_a_kill_before_and_after_a_rewrite_and_redis_reads_it_too() {
    let mut server = Server::with(ALWAYS);
    add_small_things(&server);
    add_large_things(&server);
    assert_all_replay(&mut server);
    rewrite(&server);
    add_every_type(&mut server.client(), 7);
    assert_all_replay(&mut server);
}

#[test]
fn a_lease_is_still_one_after_a_restart() {
    let mut server = Server::with(ALWAYS);
    server.client().run_all("SET early token NX EX 9999; SET plain token EX 9999");
    rewrite(&server);
    server.client().run_all("SET late token NX PX 9999000; SET renewed token NX EX 999; EXPIRE renewed 9999");
    server.client().run_all("SET ordinary token EX 9999");
    assert_eq!(server.client().info_number("leases"), 3);
    server.restart();
    assert_eq!(server.client().info_number("leases"), 3);
}

#[test]
fn each_kind_of_directory_that_redis_writes_is_loaded_and_carried_on() {
    for flags in ["", "--aof-use-rdb-preamble no", "--aof-use-rdb-preamble no --aof-timestamp-enabled yes"] {
        let redis = Make::Redis.start(&format!("{ALWAYS} {flags}"));
        add_small_things(&redis);
        add_every_type(&mut redis.client(), 200);
        rewrite(&redis);
        add_every_type(&mut redis.client(), 7);
        let files = Files::of(&redis);
        let mut opened = files.open(Make::Plimsoll);
        // A plain base keeps less of a stream than there was, so the comparison is with what Redis makes of it.
        assert_data(&opened.server, &data(&files.open(Make::Redis).server));
        add_every_type(&mut opened.server.client(), 9);
        let expected = data(&opened.server);
        assert_data(&opened.files().open(Make::Redis).server, &expected);
        opened.server.restart();
        assert_data(&opened.server, &expected);
    }
}

#[test]
fn a_single_file_of_an_old_redis_is_loaded_and_carried_on() {
    let redis = Server::redis(&[]);
    redis.client().run_all("SELECT 3; RPUSH list a; SAVE");
    let (preamble, plain) =
        (fs::read(redis.dir().join("dump.rdb")).unwrap(), encode(commands("SELECT 3; RPUSH list a")));
    for start in [preamble, plain] {
        let file = [start, encode(commands("SELECT 3; RPUSH list b"))].concat();
        let mut opened = Files::default().with("appendonly.aof", file).open(Make::Plimsoll);
        opened.server.client().run_all("RPUSH list elsewhere; SELECT 3; RPUSH list c");
        opened.server.restart();
        for server in [&opened.server, &opened.files().open(Make::Redis).server] {
            let list = server.client().run_all("SELECT 3; LRANGE list 0 -1").remove(1);
            assert_eq!(list.items(), ["a", "b", "c"].map(Value::bulk));
        }
    }
}

#[test]
fn a_snapshot_that_is_all_there_is_becomes_the_start_of_the_file() {
    let redis = Server::redis(&[]);
    add_small_things(&redis);
    redis.client().ok("SAVE");
    let mut opened = Files::of(&redis).open(Make::Plimsoll);
    assert_same(&opened.server, &contents(&redis));
    [&redis, &opened.server].iter().for_each(|server| server.client().ok("SET later v"));
    opened.server.kill();
    fs::remove_file(opened.dir.path().join("dump.rdb")).unwrap();
    opened.server.restart();
    assert_same(&opened.server, &contents(&redis));
}

#[test]
fn the_file_is_preferred_to_a_snapshot_beside_it() {
    let mut server = Server::with(ALWAYS);
    server.client().run_all("SET gone v; SAVE; DEL gone");
    server.restart();
    assert_eq!(server.client().run("DBSIZE").int(), 0);
}

#[test]
fn nothing_expires_during_a_replay() {
    let log = format!(
        "SET renewed 1 PXAT 1000; INCR renewed; PEXPIREAT renewed {FAR}000; \
         RPUSH kept a; PEXPIREAT kept 1000; RPUSH kept b; PERSIST kept; \
         HSET hash f 1; HPEXPIREAT hash 1000 FIELDS 1 f; HINCRBY hash f 1; \
         RPUSH names hash; SORT names GET *->f BY nosort STORE sorted; HPERSIST hash FIELDS 1 f; \
         SET dead 1 PXAT 1000; INCR dead; SET source v PXAT 1000; RENAME source target; PERSIST target"
    );
    let manifest = "file log.aof seq 1 type i\n";
    let files = Files::default().with(MANIFEST, manifest).with("appendonlydir/log.aof", encode(commands(&log)));
    let opened = files.open(Make::Plimsoll);
    let mut client = opened.server.client();
    let replies = client.run_all("GET renewed; LLEN kept; HGET hash f; GET target; GET dead");
    assert_eq!(replies, [Value::bulk("2"), Value::Int(2), Value::bulk("2"), Value::bulk("v"), Value::NilBulk]);
    assert_eq!(client.run("LPOP sorted"), Value::bulk("2"));
}

#[test]
fn a_key_that_expired_before_a_write_is_not_revived_by_its_replay() {
    let mut server = Server::with(ALWAYS);
    let mut client = server.client();
    client.run_all("SET count 10 PX 1; HSET hash lasting 1; HSETEX hash PX 1 FIELDS 1 f 10");
    wait_until("both have expired", || client.run_all("GET count; HGET hash f") == [Value::NilBulk, Value::NilBulk]);
    client.run_all("INCR count; HINCRBY hash f 1");
    server.restart();
    assert_eq!(server.client().run_all("GET count; HGET hash f"), ["1", "1"].map(Value::bulk));
}

#[test]
fn keys_that_were_evicted_stay_gone_and_a_lower_limit_costs_no_key_in_a_replay() {
    let mut server = Server::with(&format!("{ALWAYS} --maxmemory 4mb --maxmemory-policy allkeys-lru"));
    Keys::new("key", 6000, 1000).write(&mut server.client(), "");
    server.client().ok("CONFIG SET maxmemory 0");
    assert!(server.client().info_number("evicted_keys") > 0);
    let expected = data(&server);
    server.command().args(["--maxmemory", "1mb", "--maxmemory-policy", "noeviction"]);
    server.restart();
    assert_data(&server, &expected);
}

#[test]
fn a_script_chooses_which_of_its_writes_are_logged() {
    let mut server = Server::with(ALWAYS);
    for choice in ["ALL", "AOF", "REPLICA", "NONE"] {
        let script = format!("redis.set_repl(redis.REPL_{choice}) return redis.call('SET', '{choice}', 'v')");
        assert_eq!(server.client().pipeline([args!["EVAL", script, 0], words("INCR after")])[0], Value::ok());
    }
    server.restart();
    let replies = server.client().run_all("EXISTS ALL AOF; EXISTS REPLICA NONE; GET after");
    assert_eq!(replies, [Value::Int(2), Value::Int(0), Value::bulk("4")]);
}

#[test]
fn reads_and_writes_that_change_nothing_are_not_logged() {
    let server = Server::with(ALWAYS);
    server.client().ok("SET k v");
    let before = Files::of(&server);
    server.client().pipeline(commands("GET k; DEL absent; SET k w NX; INCR k; PUBLISH news x; MULTI; GET k; EXEC"));
    assert!(Files::of(&server) == before);
}

#[test]
fn the_files_can_have_other_names() {
    let mut server = Server::with(&format!("{ALWAYS} --appenddirname logs --appendfilename mine.aof"));
    server.client().ok("SET k v");
    server.restart();
    assert_eq!(server.client().run("GET k"), Value::bulk("v"));
    assert!(server.dir().join("logs/mine.aof.manifest").exists());
}
