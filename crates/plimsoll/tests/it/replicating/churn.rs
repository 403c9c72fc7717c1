//! Syncs, rewrites and changes of role at any moment of a load.

use fastrand::Rng;

use super::data::{assert_data, data};
use super::{assert_in_step, await_offset, follow, outlive, replica_of, start};
use crate::appending::{ALWAYS, Files, rewrite};
use crate::differential::seeds;
use crate::support::Make::Plimsoll;
use crate::support::{Client, Keys, Ledger, Server, Value, commands, repeat_during, wait_for_fall, wait_until};

const LONGEST_BRIEF_LIFE_MS: u64 = 30;

/// `#` and `%` are random numbers, and `~` is a brief life.
const BRIEF_LIVES: &[&str] = &[
    "SET s# 1 PX ~",
    "INCR s#",
    "PERSIST s#",
    "SET s# 5 NX",
    "RENAME s# s%",
    "COPY s# s%",
    "MOVE s# 1",
    "MSETNX s# 1 s% 2",
    "RPUSH l# %; PEXPIRE l# ~",
    "LMOVE l# l% LEFT RIGHT",
    "PERSIST l#",
    "SADD t# %; PEXPIRE t# ~",
    "SUNIONSTORE t% t# t%",
    "SORT t# BY s* GET s* STORE l%",
    "HSETEX h# PX ~ FIELDS 1 f 1",
    "HINCRBY h# f 1",
    "HPERSIST h# FIELDS 1 f",
    "HSETNX h# f 7",
    "COPY h# h% REPLACE",
    "MULTI; INCR s#; PERSIST s#; SELECT 1; DEL s%; SELECT 0; EXEC",
    "EVAL return(redis.call('INCRBY','s#',redis.call('EXISTS','s%'))) 0",
];

fn draw_from(forms: &[&str], random: &mut Rng) -> String {
    let form = forms[random.usize(..forms.len())].replace('~', &random.u64(1..=LONGEST_BRIEF_LIFE_MS).to_string());
    form.replace('#', &random.u32(..300).to_string()).replace('%', &random.u32(..300).to_string())
}

/// Three connections send `forms` while `act` runs.
fn amid<T>(server: &Server, forms: &[&str], seed: u64, act: impl FnOnce() -> T) -> T {
    let writers = (0..3).map(|number| {
        let (mut client, mut random) = (server.client(), Rng::with_seed(seed << 8 | number));
        move || {
            let lines: Vec<_> = (0..10).map(|_| draw_from(forms, &mut random)).collect();
            client.pipeline(commands(&lines.join(";")));
            Some(())
        }
    });
    repeat_during(writers, act)
}

/// Takes a full sync and a rewrite amid `forms`, and compares the replicas and the files once `calm` has returned.
fn assert_all_agree(flags: &str, forms: &[&str], fill: fn(&mut Client), calm: fn(&mut Client)) {
    for seed in seeds(1) {
        let primary = start(Plimsoll, &format!("{ALWAYS} --rdb-key-save-delay -10 {flags}"));
        let early = replica_of(&primary, Plimsoll, ALWAYS);
        fill(&mut primary.client());
        let (late, below) = amid(&primary, forms, seed, || {
            let late = replica_of(&primary, Plimsoll, "");
            rewrite(&primary);
            rewrite(&early);
            (late, replica_of(&early, Plimsoll, ""))
        });
        calm(&mut primary.client());
        let expected = data(&primary);
        for replica in [&early, &late, &below] {
            await_offset(replica, &primary);
            assert_data(replica, &expected);
            assert_eq!(replica.client().info_number("unexpected_error_replies"), 0);
        }
        for server in [&primary, &early] {
            assert_data(&Files::of(server).open(Plimsoll).server, &expected);
        }
    }
}

#[test]
fn keys_that_expire_and_are_renewed_amid_syncs_and_rewrites_end_up_the_same_everywhere() {
    let fill = |client: &mut Client| Keys::new("padding", 1000, 10).write(client, "");
    assert_all_agree("", BRIEF_LIVES, fill, |client| outlive(client, LONGEST_BRIEF_LIFE_MS));
}

#[test]
fn keys_that_are_evicted_amid_syncs_and_rewrites_end_up_the_same_everywhere() {
    let forms = ["SETRANGE s#~ 2000 %", "APPEND s#~ %", "COPY s#~ s%~", "SWAPDB 0 1", "HSET h# % ~"];
    let fill = |client: &mut Client| Keys::new("padding", 3000, 1000).write(client, "");
    let lift_limit = |client: &mut Client| {
        client.ok("CONFIG SET maxmemory 0");
        assert!(client.info_number("evicted_keys") > 0);
    };
    assert_all_agree("--maxmemory 3mb --maxmemory-policy allkeys-random", &forms, fill, lift_limit);
}

/// A moment of what `plimsoll-bench soak` does for twenty minutes.
#[test]
fn after_mixed_traffic_on_a_full_cache_both_sides_agree_and_the_accounts_empty() {
    let more = ["SETRANGE big#~ 40000 %", "SET lock# 1 NX PX ~", "ZADD z# % ~", "XADD x# MAXLEN 50 * f %", "BGSAVE"];
    let (primary, replica) = super::pair("--maxmemory 4mb --maxmemory-policy allkeys-lru");
    let mut client = primary.client();
    amid(&primary, &[BRIEF_LIVES, &more].concat(), 1, || {
        for (field, least) in [("evicted_keys", 3000), ("expired_keys", 500), ("rdb_saves", 3)] {
            wait_until(field, || client.info_number(field) >= least);
        }
    });
    client.ok("CONFIG SET maxmemory 0");
    outlive(&mut client, LONGEST_BRIEF_LIFE_MS);
    assert_in_step(&replica, &primary);
    client.ok("FLUSHALL");
    for mut client in [client, replica.client()] {
        wait_for_fall("the data", 0, || client.data_bytes());
        for account in ["mem_leases", "mem_frozen_values", "mem_snapshot"] {
            wait_for_fall(account, 0, || client.info_number(account));
        }
    }
}

/// These are done in slices, between which other connections write to the same keys.
#[test]
fn long_commands_amid_syncs_and_rewrites_end_up_the_same_everywhere() {
    let forms = [
        "SADD set x#; SREM set %; ZADD sorted # x%; LPUSH list #; RPOP list; SETRANGE string #% ~",
        "SINTERSTORE common set set; SADD common ~",
        "ZUNIONSTORE union 2 sorted set; ZINCRBY union 1 #",
        "SORT list STORE ordered; LPOP ordered",
        "BITOP NOT inverse string; SETBIT inverse # 1",
        "COPY string twin REPLACE; APPEND twin #",
        "COPY sorted other REPLACE; ZREMRANGEBYRANK other # -%",
        "COPY set fewer REPLACE; SPOP fewer 9#",
        "EVAL string.rep('x',2000):gsub('.',function()redis.call('INCR','n')end) 0",
    ];
    let fill = |client: &mut Client| {
        let each = (0..6000).map(|n| format!("SADD set {n}; ZADD sorted {n} {n}; RPUSH list {n}"));
        client.run_all(&each.chain(["SETRANGE string 1500000 x".into()]).collect::<Vec<_>>().join(";"));
    };
    assert_all_agree("", &forms, fill, |_| ());
}

#[test]
fn a_replica_that_is_promoted_or_killed_at_any_moment_has_no_half_of_a_transfer() {
    for seed in seeds(1) {
        let primary = start(Plimsoll, "--rdb-key-save-delay -100 --repl-backlog-size 100mb");
        let (ledger, mut random) = (Ledger::open(&primary), Rng::with_seed(seed));
        let mut replica = replica_of(&primary, Plimsoll, ALWAYS);
        replica.command().args(["--replicaof", "no", "one"]);
        assert_eq!(primary.client().run_all("SET k v; WAITAOF 0 1 0")[1].items()[1].int(), 1);
        ledger.during(&primary, seed, || {
            for _ in 0..12 {
                ledger.await_transfers(random.i64(0..400));
                match random.usize(..3) {
                    0 => replica.restart(),
                    _ => {
                        wait_until("no load is in the way", || replica.client().run("REPLICAOF NO ONE") == Value::ok())
                    }
                }
                ledger.assert_balanced(&replica);
                follow(&replica, primary.port());
            }
        });
        assert_in_step(&replica, &primary);
        primary.client().run_all("SET k w; WAITAOF 0 1 0");
        replica.restart();
        assert_data(&replica, &data(&primary));
    }
}
