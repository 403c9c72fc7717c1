use crate::Status;
use crate::testing::Rig;

const SPIN: &str = "while true do end";
const BUSY: &str = "-BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.";

fn eval(rig: &mut Rig, source: &str) -> String {
    rig.call_with(&[b"EVAL", source.as_bytes(), b"0"])
}

fn sha(source: &str) -> String {
    String::from_utf8(script::sha1_hex(source.as_bytes()).into()).unwrap()
}

/// Gives connection 1 turns until the server answers `BUSY`.
fn await_busy(rig: &mut Rig) {
    while !rig.executor.engine.scripts.watchdog.0.is_busy() {
        rig.executor.run(&mut rig.connections, &[1]);
    }
}

#[test]
fn a_script_sees_one_time_however_long_it_takes() {
    let mut rig = Rig::new("");
    rig.call("SET k v PX 100");
    let script =
        "redis.call('get','k') local t = os.clock() while os.clock() < t + 0.02 do end return redis.call('pttl','k')";
    assert_eq!(rig.call_while(&format!("EVAL \"{script}\" 0"), |rig| rig.advance(1000)), ":100");
    assert_eq!(rig.call("GET k"), "$-1");
}

#[test]
fn select_in_a_script_leaves_the_caller_where_it_was() {
    let mut rig = Rig::new("");
    eval(&mut rig, "redis.call('select', 3) redis.call('set', 'k', 'v')");
    assert_eq!(rig.call("EXISTS k\nSELECT 3\nGET k"), ":0 +OK $1 v");
}

#[test]
fn a_suspended_script_keeps_its_keys_from_others_on_its_worker() {
    for threads in ["--threads 1", "--threads 2"] {
        let mut rig = Rig::new(threads);
        rig.begin(1, &[b"EVAL", format!("redis.call('get', 'k') {SPIN}").as_bytes(), b"0"]);
        assert_eq!(rig.call("PING\nSET k v"), "+PONG");
        assert_eq!(rig.connections[0].status(), Status::Parked);
        rig.executor.engine.scripts.watchdog.0.kill(crate::scripting::Kind::Script).unwrap();
        assert!(rig.call_on(1, "").starts_with("-ERR Script killed by user"));
        assert_eq!(rig.call(""), "+OK");
    }
}

#[test]
fn a_transaction_goes_on_after_its_script_is_killed() {
    let mut rig = Rig::new("--threads 1 --busy-reply-threshold 1");
    rig.call_on(1, &format!("MULTI\nINCR n\nEVAL \"{SPIN}\" 0\nINCR n"));
    rig.executor.receive(&mut rig.connections[1], b"EXEC\n");
    await_busy(&mut rig);
    assert_eq!(rig.call("GET n\nSCRIPT KILL"), format!("{BUSY} +OK"));
    let reply = rig.call_on(1, "");
    assert!(reply.starts_with("*3 :1 -ERR Script killed by user") && reply.ends_with(" :2"), "{reply}");
    assert_eq!(rig.call("GET n"), "$1 2");
}

#[test]
fn a_script_that_has_written_cannot_be_killed_nor_its_client_closed() {
    let mut rig = Rig::new("--busy-reply-threshold 1");
    rig.begin(1, &[b"EVAL", format!("redis.call('set', 'k', 'v') {SPIN}").as_bytes(), b"0"]);
    rig.executor.engine.kill(&rig.connections[1].session.client);
    await_busy(&mut rig);
    assert!(rig.call("SCRIPT KILL").starts_with("-UNKILLABLE"));
    rig.executor.review(&mut rig.connections[1]);
    assert!(rig.connections[1].wants_turn());
}

#[test]
fn a_long_script_commits_its_effects_together() {
    let mut rig = Rig::journaled("");
    let mut turns = 0;
    rig.call_while("EVAL \"for i = 1, 20000 do redis.call('set', i, i) end\" 0", |rig| {
        turns += 1;
        rig.executor.do_chores();
    });
    assert!(turns > 0);
    let sets: String = (1..=20_000).map(|number| format!("SET {number} {number}; ")).collect();
    assert!(rig.take_journal_text() == format!("SELECT 0; MULTI; {sets}EXEC"));
}

#[test]
fn a_waiter_is_served_only_when_the_script_has_ended() {
    let mut rig = Rig::new("");
    let waiter = rig.wait("BLPOP q 0");
    let script =
        "redis.call('rpush','q','a') for i = 1, 20000 do redis.call('ping') end return redis.call('lpush','q','b')";
    assert_eq!(rig.call_while(&format!("EVAL \"{script}\" 0"), |rig| _ = rig.executor.do_chores()), ":2");
    assert_eq!(rig.answer(waiter), "*2 $1 q $1 b");
}

#[test]
fn evaluated_scripts_give_way_and_loaded_ones_stay() {
    let mut rig = Rig::new("");
    rig.call("SCRIPT LOAD 'return 0'");
    for number in 1..=600 {
        eval(&mut rig, &format!("return {number}"));
        eval(&mut rig, "return 1");
    }
    let asked = [0, 1, 2, 600].map(|number| sha(&format!("return {number}"))).join(" ");
    assert_eq!(rig.call(&format!("SCRIPT EXISTS {asked}")), "*4 :1 :1 :0 :1");
    assert!(rig.call("INFO stats").contains("evicted_scripts:100 "));
}

#[test]
fn loading_scripts_is_bounded_and_costs_no_key() {
    let mut rig = Rig::with("--maxmemory 1mb --maxmemory-policy allkeys-lru", 64 << 20);
    rig.fill("MSET", 0..5000, |number| format!("key:{number} {number:0100}"));
    for number in 0..400 {
        let source = format!("return '{number}{}'", "x".repeat(100_000));
        assert!(rig.call_with(&[b"SCRIPT", b"LOAD", source.as_bytes()]).starts_with("$40"));
    }
    assert_eq!(rig.call("DBSIZE"), ":5000");
    assert!(rig.executor.engine.statement().scripts < 16 << 20);
}

#[test]
fn scripts_that_write_keep_a_cache_within_its_limit() {
    let mut rig = Rig::new("--maxmemory 1mb --maxmemory-policy allkeys-lru");
    for number in 0..3000 {
        assert_eq!(rig.call(&format!("EVAL \"return redis.call('set', ARGV[1], ('x'):rep(1000))\" 0 {number}")), "+OK");
    }
    assert!(rig.executor.engine.statement().data < (1 << 20) + 16 * 1024);
}

#[test]
fn a_write_pause_holds_back_only_scripts_that_may_write() {
    let mut rig = Rig::new("");
    rig.call("CLIENT PAUSE 500 WRITE");
    assert_eq!(
        rig.call("EVAL_RO 'return 1' 0\nEVAL \"#!lua flags=no-writes\\nreturn 2\" 0\nEVAL 'return 3' 0"),
        ":1 :2"
    );
    rig.advance(500);
    assert_eq!(rig.call(""), ":3");
}

#[test]
fn a_write_pause_holds_back_only_transactions_whose_scripts_may_write() {
    let mut rig = Rig::new("");
    rig.call("CLIENT PAUSE 500 WRITE");
    assert_eq!(rig.call("MULTI\nEVAL \"#!lua flags=no-writes\\nreturn 2\" 0\nEXEC"), "+OK +QUEUED *1 :2");
    assert_eq!(rig.call("MULTI\nEVAL 'return 3' 0\nEXEC"), "+OK +QUEUED");
    rig.advance(500);
    assert_eq!(rig.call(""), "*1 :3");
}

#[test]
fn error_codes_that_scripts_make_up_are_bounded_and_stay_one_field() {
    let mut rig = Rig::new("");
    eval(&mut rig, "return {err = 'A:B#C d'}");
    (0..200).for_each(|number| drop(eval(&mut rig, &format!("return redis.error_reply('E{number} x')"))));
    let report = rig.call("INFO errorstats");
    assert!(report.contains("errorstat_A_B_C:count=1") && report.contains("errorstat_ERRORSTATS_OVERFLOW:count=73"));
}

#[test]
fn an_error_that_a_script_passes_on_is_counted_once() {
    let mut rig = Rig::new("");
    eval(&mut rig, "return redis.call('incrby', 'k', 'x')");
    let report = rig.call("INFO everything");
    assert!(report.contains("errorstat_ERR:count=1 ") && report.matches("failed_calls=1").count() == 2, "{report}");
}

const DAWDLE: &str = "local t = os.clock() while os.clock() < t + 0.01 do end";

#[test]
fn no_key_expires_under_a_long_script() {
    let mut rig = Rig::new("");
    (0..20).for_each(|key| assert_eq!(rig.call(&format!("SET {key} v PX 50")), "+OK"));
    let script =
        format!("EVAL \"{DAWDLE} local n = 0 for k = 0, 19 do n = n + redis.call('exists', k) end return n\" 0");
    assert_eq!(rig.call_while(&script, |rig| rig.idle(100)), ":20");
}

#[test]
fn administration_waits_for_a_long_script_and_then_gets_busy() {
    for command in ["INFO", "KEYS *", "CLIENT PAUSE 10", "ACL SETUSER default -@all"] {
        let mut rig = Rig::new("--busy-reply-threshold 0");
        rig.begin(1, &[b"EVAL", SPIN.as_bytes(), b"0"]);
        assert_eq!(rig.call(command), "");
        rig.executor.engine.change_settings(|old| Ok(hasty(old.clone()))).unwrap();
        await_busy(&mut rig);
        assert_eq!(rig.call(""), BUSY);
    }
}

fn hasty(mut settings: config::Settings) -> config::Settings {
    settings.busy_reply_threshold = 1;
    settings
}

#[test]
fn a_client_that_kills_itself_after_a_long_script_is_closed() {
    let mut rig = Rig::new("");
    rig.call_on(1, &format!("MULTI\nEVAL \"{DAWDLE}\" 0\nCLIENT KILL ID 2 SKIPME no"));
    assert_eq!(rig.call_on(1, "EXEC\nSET k v"), "*2 $-1 :1");
    assert_eq!(rig.connections[1].status(), Status::Closed);
}

#[test]
fn a_limit_that_holds_no_key_is_full_from_the_start() {
    let mut rig = Rig::new("--maxmemory 1");
    assert!(eval(&mut rig, "redis.call('set', 'k', 'v')").starts_with("-OOM"));
    assert!(rig.call("MULTI\nSET k v").starts_with("+OK -OOM"));
}

#[test]
fn a_script_gets_a_set_in_order_even_unsorted() {
    let mut rig = Rig::new("");
    rig.call("SADD s c a d b");
    assert_eq!(eval(&mut rig, "return redis.call('sort', 's', 'by', '_')"), "*4 $1 a $1 b $1 c $1 d");
}
