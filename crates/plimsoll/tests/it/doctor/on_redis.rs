//! What happens only on Redis, or is seen there in a way of its own.

use std::fs;

use tempfile::NamedTempFile;

use super::{HOSTILE, await_finding, examine, examine_with, grow, named, write_spread};
use crate::support::{Keys, MB, Make, Server, args, repeat_during, wait_until, words};

#[test]
fn a_server_without_maxmemory_is_given_one_that_fits_its_container() {
    let server = Make::Redis.start("");
    Keys::new("page", 1000, 70_000).write(&mut server.client(), "");
    examine(&server).has("notice", "no-limit");
    await_finding(&server, "--container-mb 80", "critical", "no-limit").names("No safe limit holds the data");
    let finding = examine_with(&server, "--container-mb 140").has("warning", "no-limit");
    finding.names("\"page:*\": 1000 keys").mend(&server, "CONFIG SET maxmemory 97mb");
    examine_with(&server, "--container-mb 140").lacks("no-limit");
    assert_eq!(server.client().run("DBSIZE").int(), 1000);
}

#[test]
fn a_set_of_small_members_is_named_for_its_overhead_and_as_a_big_key() {
    let server = Make::Redis.start("");
    let mut client = server.client();
    client.ok("SELECT 3");
    grow(&mut client, "SADD", b"followers", 200_000);
    let limit = client.info_number("used_memory") * 5 / 4;
    client.ok(&format!("CONFIG SET maxmemory {limit}"));
    let report = examine(&server);
    report.has("notice", "bulky-collections").names("\"followers\" in database 3: set").names("200000 elements");
    report.has("warning", "big-keys").names("\"followers\"").mend(&server, "CONFIG SET lazyfree-lazy-user-del yes");
}

#[test]
fn readers_whose_unread_replies_evict_data_are_named() {
    let server = Make::Redis.start("--maxmemory 32mb --maxmemory-policy allkeys-lru");
    let (mut client, mut reader) = (server.client(), named(&server, "greedy"));
    grow(&mut client, "RPUSH", b"members", 2000);
    let mut keys = Keys::new("page", 200, 1000);
    let mut is_reading = true;
    let pressure = || {
        // It stops short of the limit, so that there is always something to evict.
        is_reading &= client.info_number("mem_clients_normal") < 12 * MB;
        if is_reading {
            reader.send(vec![words("LRANGE members 0 -1"); 10]).unwrap();
        }
        keys = keys.following();
        // Redis now and then refuses one of these rather than evict for it.
        client.pipeline(keys.sets(""));
        client.run("LLEN members");
        Some(())
    };
    let finding = repeat_during([pressure], || await_finding(&server, "--scan-keys 0", "critical", "client-memory"));
    finding.names("name=\"greedy\"").names("cmd=lrange").names("Keys evicted").mend(&server, "maxmemory-clients");
    wait_until("the reader has been closed", || server.client().info_number("evicted_clients") > 0);
}

#[test]
fn a_burst_that_keeps_others_waiting_is_named_while_the_slow_log_is_empty() {
    let server = Make::Redis.start("--enable-debug-command yes --slowlog-log-slower-than 60000000");
    let mut batch = named(&server, "batch");
    let burst = || {
        batch.pipeline(vec![words("DEBUG SLEEP 0.002"); 100]);
        Some(())
    };
    let finding = repeat_during([burst], || await_finding(&server, "--watch 0.3 --scan-keys 0", "warning", "queueing"));
    finding.names("Command debug").names("name=\"batch\"");
    assert_eq!(server.client().run("SLOWLOG LEN").int(), 0);
}

#[test]
fn locks_and_configuration_in_a_full_cache_are_named() {
    for make in [Make::Redis, Make::Valkey] {
        let server = make.start("--maxmemory 6mb --maxmemory-policy allkeys-lru");
        let mut client = server.client();
        write_spread(&mut client, &Keys::new("page", 8000, 1000));
        Keys::new("config", 100, 50).write(&mut client, "");
        Keys::new("lock:order", 100, 20).write(&mut client, "NX PX 240000");
        let report = examine(&server);
        let permanent = report.has("warning", "evicting-permanent-keys");
        permanent.names("\"config:*\"").mend(&server, "CONFIG SET maxmemory-policy volatile-lru");
        examine(&server).lacks("evicting-permanent-keys");
        report.has("warning", "evictable-locks").names("\"lock:order:*\"").mend(&server, "CONFIG SET maxmemory");
        examine(&server).is_quiet();
    }
}

#[test]
fn a_flood_of_keys_that_are_used_once_is_answered_with_another_policy() {
    let server = Make::Redis.start("--maxmemory 4mb --maxmemory-policy allkeys-lru");
    let (mut client, mut keys) = (server.client(), Keys::new("once", 100, 500));
    let flood = || {
        keys = keys.following();
        assert_eq!(keys.survivors(&mut client), 0);
        keys.write(&mut client, "");
        Some(())
    };
    repeat_during([flood], || {
        let flags = "--watch 0.3 --scan-keys 0";
        await_finding(&server, flags, "notice", "better-policy").names("hit rate is 0%").mend(&server, "allkeys-lfu");
        examine_with(&server, flags).lacks("better-policy");
    });
}

#[test]
fn a_slow_read_of_a_big_key_is_named_even_unscanned_and_no_value_is_shown() {
    let server = Make::Redis.start("--slowlog-log-slower-than 1000");
    let mut client = server.client();
    grow(&mut client, "HSET", HOSTILE, 100_000);
    client.call(&args!["HGETALL", HOSTILE]);
    let spin = "local function now() local t = redis.call('TIME') return t[1] * 1e6 + t[2] end \
                local secret = now() while now() < secret + 110000 do end";
    let finding = |report: super::Report| report.find("slow-commands").expect("it is in the slow log");
    let read = finding(examine_with(&server, "--scan-keys 0"));
    read.names(r#"hgetall "\x1b[2J\"\x24(x)'\xff\r\n*[a" from 127.0.0.1:"#).names("100000 elements");
    assert!(read.mend(&server, "HSCAN").contains("\"m"));

    client.ok("SLOWLOG RESET");
    client.call(&args!["EVAL", spin, 0]);
    let script = finding(examine(&server));
    assert!(!script.names("eval from").0.to_string().contains("secret"));
}

#[test]
fn expired_keys_that_hold_memory_are_counted() {
    for make in [Make::Redis, Make::Valkey] {
        let server = make.start("--enable-debug-command yes");
        let mut client = server.client();
        client.ok("DEBUG SET-ACTIVE-EXPIRE 0");
        Keys::new("dead", 12_000, 10).write(&mut client, "PX 1");
        Keys::new("live", 1000, 10).write(&mut client, "EX 600");
        let finding = examine(&server).has("notice", "dead-keys");
        finding.names("12000 keys had expired").mend(&server, "CONFIG SET hz 50");
        examine(&server).is_quiet();
    }
}

#[test]
fn resident_memory_that_holds_no_data_is_named() {
    let server = Make::Redis.start("--maxmemory 1gb");
    let (mut client, keys) = (server.client(), Keys::new("key", 60_000, 900));
    keys.write(&mut client, "");
    client
        .pipeline(keys.numbers.clone().filter(|number| number % 8 != 0).map(|number| args!["DEL", keys.name(number)]));
    let finding = await_finding(&server, "--scan-keys 0", "notice", "fragmentation");
    if client.info("mem_allocator").unwrap().starts_with("jemalloc") {
        finding.names("holds no data").mend(&server, "CONFIG SET activedefrag yes");
    } else {
        assert!(finding.names("only a restart").lines("remedy").is_empty());
    }
}

#[test]
fn a_save_that_would_not_fit_beside_the_data_is_foreseen() {
    let server = Make::Redis.start("--maxmemory 64mb --rdb-key-save-delay 1000000");
    let (mut client, keys) = (server.client(), Keys::new("key", 400, 60_000));
    keys.write(&mut client, "");
    let flags = format!("--container-mb {}", server.rss() / MB + 4);
    examine_with(&server, &flags).lacks("fork-headroom");
    client.run_all("CONFIG SET rdb-key-save-delay 2000; BGSAVE");
    client.pipeline(keys.each("SETRANGE", &format!("0 {}", "x".repeat(60_000))));
    server.await_info("rdb_bgsave_in_progress", "0");
    let flags = format!("--container-mb {}", server.rss() / MB + 4);
    await_finding(&server, &flags, "warning", "fork-headroom").names("The latest copied");
    examine(&server).lacks("fork-headroom");
}

#[test]
fn a_setting_that_was_never_written_to_the_file_is_suspected() {
    let file = NamedTempFile::new().unwrap();
    let server = Server::redis(&[file.path().to_str().unwrap()]);
    examine(&server).is_quiet();
    server.client().ok("CONFIG SET maxmemory-policy allkeys-lru");
    examine(&server).has("notice", "config-drift").mend(&server, "CONFIG REWRITE");
    examine(&server).is_quiet();
    assert!(fs::read_to_string(&file).unwrap().contains("allkeys-lru"));
}

#[test]
fn the_examination_writes_nothing_and_is_no_use_of_any_key() {
    for make in [Make::Redis, Make::Valkey] {
        let server = make.start("--maxmemory-policy allkeys-lfu --lfu-log-factor 0 --lfu-decay-time 0");
        let mut client = server.client();
        grow(&mut client, "SADD", b"set", 11_000);
        client.run_all("SETRANGE long 20000 x; SET short v EX 999");
        let state = |client: &mut crate::support::Client| {
            let counts = client.run_all("OBJECT FREQ set; OBJECT FREQ long; OBJECT FREQ short");
            (counts, client.info_number("rdb_changes_since_last_save"))
        };
        let before = state(&mut client);
        examine(&server).has("notice", "big-keys").names("11000 elements");
        assert_eq!(state(&mut client), before);

        // As on a Redis before 7.2.
        client.ok("ACL SETUSER default -client|no-touch");
        assert!(examine(&server).0["unseen"].to_string().contains("Counts of elements"));
        assert_eq!(state(&mut client), before);
    }
}

#[test]
fn a_bounded_scan_estimates_the_whole_and_says_that_it_did() {
    let server = Make::Redis.start("");
    let mut client = server.client();
    Keys::new("first", 6000, 100).write(&mut client, "");
    client.ok("SELECT 1");
    Keys::new("second", 14_000, 100).write(&mut client, "");
    client.ok("CONFIG SET maxmemory 1mb");
    let report = examine_with(&server, "--scan-keys 4000");
    let finding = report.has("critical", "refusing-writes");
    let line = finding.lines("evidence").into_iter().find_map(|line| line.strip_prefix("\"second:*\": ")).unwrap();
    let keys: usize = line.split(' ').next().unwrap().parse().unwrap();
    assert!((13_000..15_000).contains(&keys) && finding.0["estimated"] == true, "{line}");
    assert!(report.0["unseen"].to_string().contains("Keys past the first 4"));
    let stats = client.info("cmdstat_type").unwrap();
    assert!(stats.starts_with("calls=4") && stats.find(',') == Some("calls=4000".len()), "{stats}");
}
