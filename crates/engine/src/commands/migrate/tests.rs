use crate::testing::Rig;

#[test]
fn arguments_are_checked_before_any_key_is_looked_for() {
    let mut rig = Rig::new("");
    for (rest, reply) in [
        ("k 0 0", "+NOKEY"),
        ("'' 0 0 COPY REPLACE AUTH a AUTH2 b c KEYS", "+NOKEY"),
        ("k 0 0 AUTH", "-ERR syntax error"),
        ("k 0 0 AUTH2 user", "-ERR syntax error"),
        ("k x 0 MOVE", "-ERR syntax error"),
        ("k x 0", "-ERR value is not an integer or out of range"),
        ("k 0 x", "-ERR value is not an integer or out of range"),
        ("k 0 0 KEYS a", "-ERR When using MIGRATE KEYS option, the key argument must be set to the empty string"),
    ] {
        assert_eq!(rig.call(&format!("MIGRATE 127.0.0.1 1 {rest}")), reply, "{rest}");
    }
}

#[test]
fn every_listed_key_is_a_key_and_neither_a_password_nor_the_empty_word_is() {
    let mut rig = Rig::new("");
    assert_eq!(rig.call("COMMAND GETKEYS MIGRATE h 1 k 0 0 AUTH keys COPY"), "*1 $1 k");
    assert_eq!(rig.call("COMMAND GETKEYS MIGRATE h 1 '' 0 0 AUTH2 keys keys KEYS a keys b"), "*3 $1 a $4 keys $1 b");
    rig.call("ACL SETUSER app on nopass ~a* +migrate\nAUTH app any");
    assert_eq!(rig.call("MIGRATE 127.0.0.1 1 '' 0 0 KEYS a1 a2"), "+NOKEY");
    assert!(rig.call("MIGRATE 127.0.0.1 1 '' 0 0 KEYS a1 b").starts_with("-NOPERM"));
}

#[test]
fn a_target_that_cannot_be_reached_leaves_the_key() {
    const FAILURE: &str = "-IOERR error or timeout connecting to the client";
    let mut rig = Rig::new("");
    rig.call("SET k v");
    assert_eq!(rig.call_while("MIGRATE 127.0.0.1 1 k 0 0", |_| {}), FAILURE);
    assert_eq!(rig.call("MIGRATE 127.0.0.1 65536 k 0 0"), FAILURE);
    assert_eq!(
        rig.call("MULTI\nMIGRATE 127.0.0.1 1 k 0 0\nGET k\nEXEC"),
        format!("+OK +QUEUED +QUEUED *2 {FAILURE} $1 v")
    );
}
