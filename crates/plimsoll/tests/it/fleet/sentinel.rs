//! Three real Sentinels watch over three Plimsolls.

use std::fs;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use tempfile::TempDir;

use super::{HIGH_AVAILABILITY, blocks, on_loopback};
use crate::replicating::{assert_in_step, replica_of, start};
use crate::support::Make::Plimsoll;
use crate::support::{Client, Server, Value, commands, redis_program, repeat_during, wait_until};

/// The same steps, with less time between them.
const HURRY: &str = "SENTINEL DEBUG INFO-PERIOD 200 PING-PERIOD 100 ASK-PERIOD 100 PUBLISH-PERIOD 200";

fn sentinel(files: &TempDir, number: usize, primary: &Server) -> Server {
    let config = files.path().join(format!("{number}.conf"));
    fs::write(&config, on_loopback(blocks(HIGH_AVAILABILITY, "conf").next().unwrap(), &[primary.port()])).unwrap();
    let sentinel = Server::try_start(&redis_program("redis-sentinel"), &[config.to_str().unwrap()]).unwrap();
    sentinel.client().ok(HURRY);
    sentinel
}

fn primary_port(sentinel: &mut Client) -> u16 {
    sentinel.run("SENTINEL GET-MASTER-ADDR-BY-NAME cache").items()[1].text().parse().unwrap()
}

/// Counts on the primary that a Sentinel names, until that fails. A count is safe once a replica has it.
fn count(link: &mut Option<Client>, sentinel: &mut Client, safe: &AtomicI64) -> Option<()> {
    let mut client = link.take().or_else(|| Client::tcp(primary_port(sentinel)).ok())?;
    client.send(commands("INCR count; WAIT 1 100")).ok()?;
    let (Value::Int(count), Value::Int(copies)) = (client.try_read().ok()??, client.try_read().ok()??) else {
        return None;
    };
    if copies > 0 {
        assert!(safe.swap(count, Relaxed) < count, "the count has gone back to {count}");
    }
    *link = Some(client);
    Some(())
}

#[test]
fn sentinels_promote_a_replica_under_load_and_bring_the_old_primary_back_as_one() {
    let mut old = start(Plimsoll, "");
    let replicas = [(); 2].map(|()| replica_of(&old, Plimsoll, ""));
    let files = TempDir::new().unwrap();
    let sentinels = [0, 1, 2].map(|number| sentinel(&files, number, &old));
    for sentinel in &sentinels {
        let mut client = sentinel.client();
        wait_until("each knows of all", || client.info("master0").unwrap().ends_with("slaves=2,sentinels=3"));
    }

    let (safe, mut link, mut asker) = (AtomicI64::new(0), None, sentinels[0].client());
    let await_counts = || {
        let goal = safe.load(Relaxed) + 200;
        wait_until("the count rises", || safe.load(Relaxed) >= goal);
    };
    let new = repeat_during([|| count(&mut link, &mut asker, &safe).or(Some(()))], || {
        await_counts();
        old.kill();
        for sentinel in &sentinels {
            sentinel.client().ok("SENTINEL SET cache down-after-milliseconds 1000 failover-timeout 3000");
        }
        let mut named = [0; 3];
        wait_until("all name a new primary", || {
            named = sentinels.each_ref().map(|sentinel| primary_port(&mut sentinel.client()));
            named == [named[0]; 3] && named[0] != old.port()
        });
        sentinels.iter().for_each(|it| it.client().ok("SENTINEL SET cache down-after-milliseconds 30000"));
        await_counts();
        old.restart();
        let new = replicas.iter().find(|replica| replica.port() == named[0]).unwrap();
        new.await_info("connected_slaves", "2");
        await_counts();
        new
    });
    assert!(new.client().run("INCRBY count 0").int() >= safe.into_inner());
    replicas.iter().chain([&old]).filter(|it| it.port() != new.port()).for_each(|it| assert_in_step(it, new));
}
