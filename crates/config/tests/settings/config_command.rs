use plimsoll_config::{SetError, Settings};

use crate::{get, load, set};

fn names(patterns: &[&[u8]]) -> Vec<String> {
    Settings::default().get(patterns).into_iter().map(|(name, _)| name).collect()
}

#[test]
fn get_matches_patterns_and_older_names_once_each() {
    assert_eq!(names(&[b"LFU-*", b"lfu-log-factor"]), ["lfu-log-factor", "lfu-decay-time"]);
    assert_eq!(names(&[b"hash-max-*-entries"]), ["hash-max-listpack-entries", "hash-max-ziplist-entries"]);
    assert_eq!(names(&[b"MaxMemory"]), ["MaxMemory"]);
    assert!(names(&[b"nothing", b"include", b"user", b""]).is_empty());
}

#[test]
fn hidden_directives_answer_only_to_their_names() {
    assert!(names(&[b"key-load-*"]).is_empty());
    assert_eq!(names(&[b"key-load-delay"]), ["key-load-delay"]);
}

#[test]
fn values_come_back_in_canonical_form() {
    for (name, given, shown) in [
        ("maxmemory", "300mb", "314572800"),
        ("maxmemory", "300M", "300000000"),
        ("maxmemory-clients", "0%", "0"),
        ("maxmemory-clients", "1kb", "1024"),
        ("protected-mode", "NO", "no"),
        ("latency-tracking-info-percentiles", "1.0 1e1 99.99", "1 10 99.99"),
        ("latency-tracking-info-percentiles", "", ""),
        ("client-output-buffer-limit", "pubsub 1k 2 3 replica 4 5 6", "normal 0 0 0 slave 4 5 6 pubsub 1000 2 3"),
        ("shutdown-on-sigint", "FORCE default now", "now force"),
        ("notify-keyspace-events", "EKlg", "glKE"),
        ("notify-keyspace-events", "Vnmg$lshzxetdaK", "AnKmV"),
        ("hz", "9999", "500"),
        ("lua-time-limit", "7", "7"),
        ("save", "", ""),
    ] {
        assert_eq!(get(&set(&Settings::default(), &[(name, given)]).unwrap(), name), shown, "{name} {given}");
    }
}

#[test]
fn an_empty_password_removes_the_password() {
    let locked = load(&["--requirepass", "x"]).unwrap();
    assert_eq!(set(&locked, &[("requirepass", "")]).unwrap().requirepass, None);
}

#[test]
fn failures_have_the_texts_of_redis() {
    for (name, value, reason) in [
        ("maxmemory", "2gigs", "argument must be a memory value"),
        ("maxmemory", "-1", "argument must be a memory value"),
        ("maxmemory", "99999999999gb", "argument must be a memory value"),
        ("maxmemory-samples", "65", "argument must be between 1 and 64 inclusive"),
        ("maxmemory-clients", "101%", "percentage argument must be less or equal to 100"),
        ("proto-max-bulk-len", "1k", "argument must be between 1048576 and 9223372036854775807 inclusive"),
        ("timeout", "+5", "argument couldn't be parsed into an integer"),
        ("loglevel", "loud", "argument(s) must be one of the following: debug, verbose, notice, warning, nothing"),
        ("client-output-buffer-limit", "normal 1", "Wrong number of arguments in buffer limit configuration."),
        ("client-output-buffer-limit", "master 0 0 0", "Invalid client class specified in buffer limit configuration."),
        ("latency-tracking-info-percentiles", "nan", "Invalid latency-tracking-info-percentiles parameters"),
        ("save", "1", "Invalid save parameters"),
        ("databases", "16", "can't set immutable config"),
        ("port", "1", "can't set immutable config"),
        ("dbfilename", "x", "can't set protected config"),
    ] {
        assert_eq!(
            set(&Settings::default(), &[(name, value)]).unwrap_err().to_string(),
            format!("CONFIG SET failed (possibly related to argument '{name}') - {reason}")
        );
    }
}

#[test]
fn bad_names_are_reported_before_bad_values() {
    let error = |name| set(&Settings::default(), &[("hz", "x"), (name, "1")]).unwrap_err();
    assert_eq!(error("HZ"), SetError::Duplicate("HZ".into()));
    assert_eq!(error("loadmodule"), SetError::Unknown("loadmodule".into()));
    assert_eq!(error("a\r\nb").to_string(), "Unknown option or number of arguments for CONFIG SET - 'a  b'");
}

#[test]
fn one_refused_value_fails_the_whole_set() {
    let result = set(&Settings::default(), &[("maxmemory", "1"), ("import-mode", "yes")]);
    assert!(matches!(result, Err(SetError::Refused(name, _)) if name == "import-mode"));
}

#[test]
fn port_bind_and_dir_may_be_restated_but_not_changed() {
    let settings = load(&["--bind", "127.0.0.1", "--enable-protected-configs", "yes"]).unwrap();
    let restated = set(&settings, &[("port", "6379"), ("bind", "127.0.0.1"), ("dir", ".")]).unwrap();
    assert_eq!(restated.get(&[b"*"]), settings.get(&[b"*"]));
    for (name, value) in [("bind", "*"), ("dir", "..")] {
        assert_eq!(set(&settings, &[(name, value)]).unwrap_err(), SetError::Immutable(name.into()));
    }
}

#[test]
fn protected_directives_can_be_opened_to_local_clients_alone() {
    let settings = load(&["--enable-protected-configs", "local"]).unwrap();
    assert_eq!(settings.with(&[(b"dbfilename", b"x.rdb")], true).unwrap().dbfilename, "x.rdb");
    assert!(matches!(settings.with(&[(b"dbfilename", b"x.rdb")], false), Err(SetError::Protected(_))));
}

#[test]
fn restating_a_tls_directive_counts_as_a_change() {
    let revision = |name| set(&Settings::default(), &[(name, "")]).unwrap().tls_revision;
    assert_eq!([revision("requirepass"), revision("TLS-cert-file")], [0, 1]);
}

#[test]
fn a_list_takes_no_item_that_a_rewrite_could_not_keep() {
    for list in ["a #b", "a\"b", "a\tb"] {
        let error = set(&Settings::default(), &[("http-allowed-hosts", list)]).unwrap_err();
        assert!(error.to_string().contains("an item of the list"), "{error}");
    }
}
