use super::{Reason, redacted};
use crate::Status;
use crate::command::TABLE;
use crate::testing::Rig;

/// Connection 0 is the default user, and connection 1 is `app`, who has these rules.
fn rig_with(rules: &str) -> Rig {
    let mut rig = Rig::new("");
    assert_eq!(rig.call(&format!("ACL SETUSER app on >secret {rules}")), "+OK");
    assert_eq!(rig.call_on(1, "AUTH app secret"), "+OK");
    rig
}

const NO_KEY: &str = "-NOPERM No permissions to access a key";

#[test]
fn a_call_must_fit_one_selector_as_a_whole() {
    let mut rig = rig_with("(+copy +get %R~in:*) (+copy +set %W~out:*)");
    assert_eq!(rig.call_on(1, "GET in:1\nSET out:1 v"), "$-1 +OK");
    for call in ["COPY in:1 out:1", "GET out:1", "SET out:1 v GET"] {
        assert_eq!(rig.call_on(1, call), NO_KEY, "{call}");
    }
    assert_eq!(rig.call_on(1, "DEL out:1"), "-NOPERM User app has no permissions to run the 'del' command");
}

#[test]
fn a_change_holds_from_the_next_command_of_every_connection() {
    let mut rig = rig_with("+@all ~* &*");
    assert_eq!(rig.call_on(1, "GET k"), "$-1");
    rig.call("ACL SETUSER app resetkeys");
    assert_eq!(rig.call_on(1, "GET k"), NO_KEY);
    assert_eq!(rig.call("GET k\nACL SETUSER default resetkeys\nGET k"), format!("$-1 +OK {NO_KEY}"));
}

#[test]
fn exec_checks_its_commands_again() {
    let mut rig = rig_with("+@all ~*");
    rig.call_on(1, "MULTI\nSET a 1\nSET b 1");
    rig.call("ACL SETUSER app resetkeys ~a");
    let reply = rig.call_on(1, "EXEC");
    assert!(reply.starts_with("*2 +OK -NOPERM ACLs rules changed") && reply.ends_with("specified keys"), "{reply}");
    assert_eq!(rig.call("EXISTS b"), ":0");
}

#[test]
fn one_bad_rule_changes_nothing_and_its_error_shows_no_password() {
    let mut rig = rig_with("+get");
    let before = rig.call("ACL LIST");
    for rules in ["+set <hunter2", "off #hunter2", "(+set >hunter2)", "(>hunter2", "\"+select|a b\"", "(~a))"] {
        let error = rig.call(&format!("ACL SETUSER app {rules}"));
        assert!(error.starts_with("-ERR") && !error.contains("hunter2"), "{error}");
    }
    assert_eq!(rig.call("ACL SETUSER \"\" on"), "-ERR Usernames can't be empty");
    assert_eq!(rig.call("ACL LIST"), before);
}

#[test]
fn a_deleted_users_connection_closes_even_if_the_name_is_given_again() {
    let mut rig = rig_with("+@all");
    assert_eq!(rig.call("ACL DELUSER app nobody\nACL SETUSER app on nopass +@all"), ":1 +OK");
    rig.executor.review(&mut rig.connections[1]);
    assert_eq!(rig.connections[1].status(), Status::Closed);
}

#[test]
fn who_deletes_their_own_user_gets_the_reply_and_does_no_more() {
    assert_eq!(rig_with("+@all").call_on(1, "ACL DELUSER app\nPING"), ":1");
    let mut rig = rig_with("+@all ~* &*");
    rig.call_on(1, "MULTI\nACL DELUSER app\nACL SETUSER app on nopass +@all ~*\nSET k v");
    assert!(rig.call_on(1, "EXEC").starts_with("*3 :1 -NOAUTH"));
    assert_eq!(rig.call("EXISTS k"), ":0");
}

#[test]
fn a_stranger_is_let_in_only_while_no_password_is_asked() {
    let mut rig = Rig::new("--requirepass secret");
    rig.call("AUTH secret\nCONFIG SET requirepass \"\"");
    assert!(rig.executor.engine.is_open_to_all());
    assert_eq!(rig.call_on(1, "PING"), "+PONG");
    rig.call("ACL SETUSER default >other");
    assert!(!rig.executor.engine.is_open_to_all());
    assert!(rig.call_on(1, "PING").starts_with("-NOAUTH"));
}

#[test]
fn a_certificate_logs_in_only_a_user_who_is_on() {
    let mut rig = Rig::new("--user idle off +@all --user app on +acl|whoami");
    for (name, expected) in [("nobody", "$7 default"), ("idle", "$7 default"), ("app", "$3 app")] {
        rig.executor.identify(&mut rig.connections[1], name.as_bytes());
        assert_eq!(rig.call_on(1, "ACL WHOAMI"), expected);
    }
    assert!(rig.call_on(1, "PING").starts_with("-NOPERM"));
    assert_eq!(rig.executor.engine.acl.log.lock().denials(Reason::Certificate), 2);
}

#[test]
fn a_sort_looks_up_other_keys_only_for_who_may_read_them_all() {
    let mut rig = rig_with("+@all ~list ~w*");
    assert_eq!(rig.call_on(1, "SORT list BY nosort"), "*0");
    assert!(rig.call_on(1, "SORT list BY w*").starts_with("-ERR BY option of SORT denied"));
    assert!(rig.call_on(1, "MULTI\nSORT_RO list GET w*\nEXEC").starts_with("+OK +QUEUED *1 -ERR GET option"));
    rig.call("ACL SETUSER app (+sort %R~*)");
    assert_eq!(rig.call_on(1, "SORT list BY w* GET w*"), "*0");
}

#[test]
fn the_log_groups_like_denials_for_a_minute() {
    let mut rig = rig_with("+get");
    rig.call_on(1, "GET a\nPING\nGET a");
    rig.advance(1500);
    let newest = "*2 *20 $5 count :2 $6 reason $3 key $7 context $8 toplevel $6 object $1 a $8 username $3 app \
                  $11 age-seconds $3 1.5 $11 client-info";
    let log = rig.call("ACL LOG");
    assert!(log.starts_with(newest) && log.contains("cmd=get"), "{log}");
    rig.advance(60_000);
    rig.call_on(1, "GET a");
    assert!(rig.call("ACL LOG").starts_with("*3 *20 $5 count :1"));
    assert_eq!(rig.call("ACL LOG RESET\nACL LOG"), "+OK *0");
}

#[test]
fn the_log_holds_little_whatever_is_sent() {
    let (mut rig, long) = (rig_with("+get +client"), "x".repeat(20_000));
    rig.call("CONFIG SET acllog-max-len 3");
    rig.call_on(1, &format!("CLIENT SETNAME {long}"));
    for number in 0..5 {
        rig.call_on(1, &format!("GET {number}{long}\nAUTH {number}{long} hunter2"));
    }
    let log = rig.call("ACL LOG 100");
    assert!(log.starts_with("*3 ") && log.len() < 10_000 && !log.contains("hunter2"), "{log}");
    assert_eq!([Reason::Key, Reason::Auth].map(|reason| rig.executor.engine.acl.log.lock().denials(reason)), [5, 5]);
}

#[test]
fn generated_passwords_have_a_digit_for_each_four_bits_and_differ() {
    let mut rig = Rig::new("");
    let password = rig.call("ACL GENPASS");
    assert!(password.starts_with("$64 ") && password[4..].bytes().all(|digit| digit.is_ascii_hexdigit()));
    assert_ne!(rig.call("ACL GENPASS"), password);
    assert!(rig.call("ACL GENPASS 5").starts_with("$2 "));
}

#[test]
fn secrets_are_blanked_out_and_the_rest_is_kept() {
    for (call, shown) in [
        ("AUTH app pw", "AUTH _ _"),
        ("HELLO 3 auth app pw SETNAME n", "HELLO 3 auth _ _ SETNAME n"),
        ("HELLO 3 SETNAME auth AUTH app pw", "HELLO 3 SETNAME auth _ _ _"),
        ("ACL SETUSER app on >pw", "ACL SETUSER _ _ _"),
        ("ACL DRYRUN app AUTH pw", "ACL DRYRUN _ _ _"),
        ("CONFIG SET RequirePass pw hz 5 masterauth pw", "CONFIG SET RequirePass _ hz 5 masterauth _"),
    ] {
        let words: resp::OwnedArgs = call.split(' ').collect();
        let words = redacted(TABLE.resolve(words.args()).unwrap(), words.args()).unwrap();
        let text = String::from_utf8(words.args().iter().collect::<Vec<_>>().join(&b' ')).unwrap();
        assert_eq!(text.replace("(redacted)", "_"), shown);
    }
    let log = Rig::new("--slowlog-log-slower-than 0").call("ACL SETUSER app >hunter2\nSLOWLOG GET");
    assert!(log.contains("SETUSER") && !log.contains("hunter2"), "{log}");
}
