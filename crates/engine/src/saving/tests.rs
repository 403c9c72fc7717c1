use std::fs;
use std::time::Duration;

use tempfile::TempDir;

use crate::Executor;
use crate::testing::Rig;

fn rig_with(flags: &str) -> (Rig, TempDir) {
    let dir = TempDir::new().unwrap();
    (Rig::new(&format!("--dir {} {flags}", dir.path().display())), dir)
}

/// Moves the clock on, and sees any save that then begins to its end. Returns whether there was one.
fn saves_after(rig: &mut Rig, millis: i64) -> bool {
    let count = |rig: &Rig| rig.executor.engine.stats.counters()[crate::stats::Counter::Saves];
    let before = count(rig);
    rig.advance(millis);
    rig.executor.run(&mut rig.connections, &[]);
    rig.executor.do_chores();
    // Looking once more after the end could begin the next.
    while rig.executor.engine.saving.report().1.is_some() {
        rig.executor.keys.feed_snapshot();
    }
    while rig.executor.engine.snapshots.is_underway() {
        rig.executor.keys.feed_snapshot();
    }
    count(rig) > before
}

#[test]
fn a_save_point_needs_both_its_changes_and_its_time() {
    let (mut rig, dir) = rig_with("--save 10 3 100 1");
    assert!(!saves_after(&mut rig, 200_000));
    rig.call("SET a 1");
    assert!(saves_after(&mut rig, 100));
    assert!(dir.path().join("dump.rdb").is_file());
    assert_eq!(rig.call("LASTSAVE\nMSET a 1 b 2"), ":1800000200 +OK");
    assert!(!saves_after(&mut rig, 50_000));
    rig.call("DEL a");
    assert!(saves_after(&mut rig, 100));
    assert!(rig.call("INFO persistence").contains("rdb_changes_since_last_save:0 "));
}

#[test]
fn an_idle_worker_wakes_for_a_save_point_and_for_nothing_else() {
    let (mut rig, _dir) = rig_with("--save 30 1");
    assert!(rig.executor.tend_saving() > Duration::from_secs(3600));
    rig.call("SET a 1");
    rig.idle(1000);
    assert_eq!(rig.executor.tend_saving(), Duration::from_secs(29));
}

#[test]
fn a_failed_save_is_tried_again_after_five_seconds() {
    let (mut rig, dir) = rig_with("--save 1 1");
    let (saving, obstacle) = (&rig.executor.engine.saving, dir.path().join("dump.rdb"));
    fs::create_dir(&obstacle).unwrap();
    rig.call("SET a 1");
    assert!(saves_after(&mut rig, 1000) && saving.refuses_writes());
    fs::remove_dir(&obstacle).unwrap();
    assert!(!saves_after(&mut rig, 4900) && saving.refuses_writes());
    assert!(saves_after(&mut rig, 100) && !saving.refuses_writes());
}

#[test]
fn the_last_save_waits_until_every_worker_holds_its_writers_back() {
    let (mut rig, _dir) = rig_with("");
    let mut other = Executor::new(rig.executor.engine, 1);
    assert_eq!(rig.call("SHUTDOWN SAVE"), "");
    assert!(!saves_after(&mut rig, 100));
    assert_eq!(rig.call_on(1, "GET k\nSET k v"), "$-1");
    rig.advance(1);
    other.run(&mut slab::Slab::new(), &[]);
    other.do_chores();
    assert_eq!(rig.executor.engine.stats.counters()[crate::stats::Counter::Saves], 1);
    saves_after(&mut rig, 100);
    assert_eq!(rig.call_on(1, ""), "");
}

#[test]
fn a_shutdown_during_a_load_saves_nothing() {
    let (mut rig, dir) = rig_with("--save 1 0");
    let (path, contents) = (dir.path().join("dump.rdb"), b"REDIS0003\0\x01k\x01v\x63");
    fs::write(&path, contents).unwrap();
    rig.executor.engine.restore_dump(&path).unwrap();
    assert!(!saves_after(&mut rig, 5000));
    assert!(rig.executor.engine.load_error().is_some());
    assert_eq!(rig.call("SHUTDOWN SAVE"), "");
    assert!(!rig.executor.engine.saving.is_stopping() && !saves_after(&mut rig, 5000));
    assert_eq!(fs::read(&path).unwrap(), contents);
}
