use std::collections::BTreeMap;
use std::thread::{self, JoinHandle};

use collections::{List, View};
use store::Value;

use super::Snapshot;
use crate::testing::Rig;
use crate::{Executor, Status};

/// By database and name: a string's bytes or a list's length, and whether it has a deadline.
type Picture = BTreeMap<(u16, String), (String, bool)>;

fn read(mut snapshot: Snapshot) -> JoinHandle<Picture> {
    thread::spawn(move || {
        let mut picture = Picture::new();
        while let Some(chunk) = snapshot.next_chunk() {
            for saved in chunk.keys() {
                let value = match saved.value {
                    Value::String(text) => String::from_utf8_lossy(text.bytes()).into(),
                    Value::Compressed(_) => unreachable!("there is no rule"),
                    Value::Collection(contents) => contents.view().map(View::<List>::len).unwrap().to_string(),
                };
                let name = (saved.db, String::from_utf8_lossy(saved.key).into());
                assert_eq!(picture.insert(name, (value, saved.lifetime.deadline.is_some())), None, "saved twice");
            }
        }
        picture
    })
}

fn finish(executor: &mut Executor) {
    while executor.engine.snapshots.is_underway() {
        executor.do_chores();
    }
}

/// A snapshot that nothing disturbs.
fn picture(rig: &mut Rig) -> Picture {
    let reader = read(begin(rig).unwrap());
    finish(&mut rig.executor);
    reader.join().unwrap()
}

fn write_at_random(rig: &mut Rig, random: &mut fastrand::Rng) {
    let (key, other, list) = (random.usize(..3000), random.usize(..3000), random.usize(..8));
    let command = match random.usize(..400) {
        0 => format!("SWAPDB {} {}", random.usize(..3), random.usize(..3)),
        1..20 => format!("SELECT {}", random.usize(..3)),
        20..40 => format!("DEL {key}"),
        40..60 => format!("APPEND {key} x"),
        60..80 => format!("PEXPIRE {key} {}", random.usize(1..300)),
        80..100 => format!("RENAME {key} {other}"),
        100..120 => format!("RPUSH list{list} {}", "element ".repeat(random.usize(1..200))),
        120..130 => format!("LPOP list{list} 50"),
        130..132 => format!("SETRANGE big{list} 40000 {key}"),
        132..150 => format!("INCR {key}"),
        _ => format!("SET {key} {other}"),
    };
    rig.call(&command);
    while rig.connections[0].status() == Status::Parked {
        rig.call("");
    }
}

fn begin(rig: &mut Rig) -> Option<Snapshot> {
    rig.executor.keys.begin_snapshot(false, |_| Some(())).map(|(snapshot, ())| snapshot)
}

#[test]
fn a_snapshot_is_one_instant_whatever_happens_meanwhile() {
    let upsets = ["PING", "FLUSHDB ASYNC", "FLUSHALL ASYNC", "CONFIG SET maxmemory 200kb maxmemory-policy allkeys-lru"];
    for (seed, upset) in upsets.iter().cycle().take(8).enumerate() {
        let (mut rig, mut random) = (Rig::new(""), fastrand::Rng::with_seed(seed as u64));
        // The second round shows that a pass leaves every mark as the next one needs it.
        for _ in 0..2 {
            rig.call("CONFIG SET maxmemory 0");
            (0..4000).for_each(|_| write_at_random(&mut rig, &mut random));
            let expected = picture(&mut rig);
            assert!(expected.len() > 1000);
            let reader = read(begin(&mut rig).unwrap());
            let upset_at = random.usize(..500);
            for step in 0..2000 {
                write_at_random(&mut rig, &mut random);
                if step == upset_at {
                    rig.call(upset);
                }
                if step % 25 == 0 {
                    rig.advance(10);
                    let now = rig.executor.keys.now;
                    rig.executor.keys.reclaim(now);
                    rig.executor.keys.tighten(1);
                    rig.executor.keys.feed_snapshot();
                }
            }
            finish(&mut rig.executor);
            assert!(reader.join().unwrap() == expected, "seed {seed}");
        }
    }
}

#[test]
fn keys_that_are_dead_at_the_instant_are_left_out_and_those_that_die_later_are_not() {
    let mut rig = Rig::new("");
    rig.call("SET dead v PX 10\nSET dying v PX 30");
    rig.advance(20);
    rig.call("PING");
    let reader = read(begin(&mut rig).unwrap());
    rig.advance(20);
    assert_eq!(rig.call("GET dying"), "$-1");
    finish(&mut rig.executor);
    assert_eq!(reader.join().unwrap(), [((0, "dying".into()), ("v".into(), true))].into());
}

#[test]
fn an_abandoned_pass_ends_before_the_next_begins_and_leaves_that_whole() {
    let mut rig = Rig::new("");
    rig.fill("MSET", 0..5000, |key| format!("{key} v"));
    let snapshot = begin(&mut rig).unwrap();
    rig.executor.keys.feed_snapshot();
    drop(snapshot);
    assert!(begin(&mut rig).is_none());
    finish(&mut rig.executor);
    assert_eq!(picture(&mut rig).len(), 5000);
}

#[test]
fn a_reader_that_stalls_holds_writers_back_and_not_readers() {
    let mut rig = Rig::with("", 32 << 20);
    rig.fill("MSET", 0..4000, |key| format!("{key} {key:01000}"));
    let snapshot = begin(&mut rig).unwrap();
    let written = (0..4000).take_while(|key| rig.call(&format!("SET {key} v")) == "+OK").count();
    assert!((100..1500).contains(&written), "{written} writes got through");
    assert_eq!(rig.call_on(1, "GET 0"), "$1 v");
    let reader = read(snapshot);
    finish(&mut rig.executor);
    assert_eq!(reader.join().unwrap().len(), 4000);
    assert_eq!(rig.call(""), "+OK");
}

#[test]
fn large_values_that_only_a_snapshot_keeps_hold_writers_back_and_cost_clients_nothing() {
    let mut rig = Rig::with("", 64 << 20);
    (0..20).for_each(|key| assert_eq!(rig.call(&format!("SETRANGE {key} 999999 x")), ":1000000"));
    let snapshot = begin(&mut rig).unwrap();
    let deleted = (0..20).take_while(|key| rig.call(&format!("DEL {key}")) == ":1").count();
    assert!((2..6).contains(&deleted), "{deleted} values were let go");
    assert!(rig.executor.engine.client_memory() < 100_000);
    let reader = read(snapshot);
    finish(&mut rig.executor);
    assert_eq!(reader.join().unwrap().len(), 20);
    assert_eq!(rig.call(""), ":1");
}

#[test]
fn editing_an_unsaved_large_string_copies_it_in_slices() {
    let mut rig = Rig::new("");
    rig.call("SETRANGE k 19999999 x");
    let (snapshot, mut turns) = (begin(&mut rig).unwrap(), 0);
    assert_eq!(rig.call_while("SETRANGE k 0 y", |_| turns += 1), ":20000000");
    assert!(turns > 1);
    let reader = read(snapshot);
    finish(&mut rig.executor);
    assert!(reader.join().unwrap()[&(0, "k".into())].0.starts_with('\0'));
}
