use crate::testing::Rig;

fn journal_of(rig: &mut Rig, commands: &str) -> String {
    rig.call(commands);
    rig.take_journal_text()
}

#[test]
fn a_transaction_is_one_commit_and_a_read_is_none() {
    let mut rig = Rig::journaled("");
    assert_eq!(
        journal_of(&mut rig, "MULTI\nSET a 1 PX 5\nSELECT 2\nSET b 2\nKEYS *\nDEL b\nEXEC\nGET a\nDEL b"),
        "SELECT 0; MULTI; SET a 1 PXAT 1800000000005; SELECT 2; SET b 2; del b; EXEC"
    );
    rig.idle(200);
    assert_eq!(rig.take_journal_text(), "SELECT 0; DEL a");
}

#[test]
fn a_quoted_command_follows_the_end_of_the_dead_that_it_met() {
    let mut rig = Rig::journaled("");
    journal_of(&mut rig, "SET n 7 PX 5\nHSETEX h PX 5 FIELDS 1 f v\nHSETEX g PX 5 FIELDS 1 f v");
    rig.advance(6);
    assert_eq!(journal_of(&mut rig, "INCR n"), "MULTI; DEL n; incr n; EXEC");
    assert_eq!(journal_of(&mut rig, "HSETNX h f w"), "MULTI; HDEL h f; DEL h; hsetnx h f w; EXEC");
    assert_eq!(journal_of(&mut rig, "HDEL g other"), "MULTI; HDEL g f; DEL g; EXEC");
}

#[test]
fn a_long_store_is_quoted_once_and_moves_no_value() {
    let mut rig = Rig::journaled("--rename-command RENAME secret");
    rig.fill("SADD s", 0..20_000, |number| format!("m{number}"));
    rig.take_journal();
    assert_eq!(journal_of(&mut rig, "SUNIONSTORE t s s\nSECRET t u"), "sunionstore t s s; rename t u");
    assert_eq!(journal_of(&mut rig, "MULTI\nSUNIONSTORE t s u\nEXEC"), "sunionstore t s u");
}

#[test]
fn a_lease_is_made_as_one() {
    let mut rig = Rig::journaled("");
    assert_eq!(
        journal_of(&mut rig, "SET l a NX PX 9\nSET l b PX 9\nSET k a NX"),
        "SELECT 0; SET l a PXAT 1800000000009 NX; SET l b PXAT 1800000000009; SET k a"
    );
}

#[test]
fn a_script_chooses_where_its_writes_go() {
    let script = "redis.set_repl(redis.REPL_AOF) redis.call('set', 'a', 1) redis.call('incr', 'a') \
                  redis.set_repl(redis.REPL_ALL) redis.call('publish', 'c', 'm') redis.set_repl(redis.REPL_NONE)";
    assert_eq!(
        journal_of(&mut Rig::journaled(""), &format!("EVAL \"{script}\" 0\nINCR b")),
        "PUBLISH c m; SELECT 0; incr b"
    );
}

#[test]
fn the_dead_are_hidden_and_kept_while_writes_are_paused() {
    let mut rig = Rig::journaled("");
    journal_of(&mut rig, "SET k v PX 5\nHSET h kept v\nHSETEX h PX 5 FIELDS 1 f v\nCLIENT PAUSE 1000 WRITE");
    rig.idle(200);
    assert_eq!(rig.call("GET k\nHGETALL h\nHLEN h\nDBSIZE"), "$-1 *2 $4 kept $1 v :1 :2");
    assert_eq!(rig.take_journal_text(), "");
    rig.idle(1000);
    assert_eq!(rig.call("DBSIZE"), ":1");
}
