//! A doctor that cries wolf is turned off.

use super::{examine, fill, write_spread};
use crate::support::{Keys, Make, repeat_during};

const ALL: [Make; 3] = [Make::Redis, Make::Valkey, Make::Plimsoll];

#[test]
fn a_default_server_is_healthy_when_empty_and_with_everyday_data() {
    for make in ALL {
        let server = make.start("");
        let report = examine(&server);
        report.is_quiet();
        assert!(report.0["server"].as_str().unwrap().starts_with(&format!("{make:?} ")), "{:#}", report.0);
        let mut client = server.client();
        Keys::new("user", 2000, 200).write(&mut client, "");
        Keys::new("lock", 10, 20).write(&mut client, "NX EX 200");
        write_spread(&mut client, &Keys::new("session", 2000, 200));
        examine(&server).is_quiet();
    }
}

#[test]
fn a_cache_that_evicts_as_designed_is_healthy() {
    for make in [Make::Redis, Make::Plimsoll] {
        for (policy, options) in [("allkeys-lru", ""), ("volatile-lru", "EX 600")] {
            let server = make.start(&format!("--maxmemory 6mb --maxmemory-policy {policy}"));
            let (mut client, mut keys) = (server.client(), Keys::new("page", 50, 2000));
            let mut serve = || {
                keys = keys.following();
                keys.write(&mut client, options);
                keys.survivors(&mut client);
                Some(())
            };
            (0..200).for_each(|_| _ = serve());
            assert!(server.client().info_number("evicted_keys") > 5000);
            repeat_during([serve], || examine(&server)).is_quiet();
        }
    }
}

#[test]
fn a_redis_whose_trouble_is_past_is_healthy() {
    let server = Make::Redis.start("--maxmemory 4mb");
    let mut client = server.client();
    fill(&mut client, b"report");
    client.ok("FLUSHALL");
    assert!(client.info("errorstat_OOM").is_some());
    examine(&server).is_quiet();
}
