use std::ffi::OsStr;
use std::fs::File;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::ffi::OsStrExt;

use plimsoll_config::{BindAddress, ClientsLimit, EvictionPolicy, IoBackend, LoadError, OutputLimit, Settings};

use crate::{Site, get, load};

#[test]
fn defaults_are_those_of_redis() {
    let settings = load(&[]).unwrap();
    let everywhere = [
        BindAddress { ip: Ipv4Addr::UNSPECIFIED.into(), optional: false },
        BindAddress { ip: Ipv6Addr::UNSPECIFIED.into(), optional: true },
    ];
    assert_eq!(settings.bind, everywhere);
    assert_eq!((settings.port, settings.databases, settings.protected_mode), (6379, 16, true));
    assert_eq!(settings.maxmemory_policy, EvictionPolicy::NoEviction);
    assert_eq!(settings.threads, std::thread::available_parallelism().unwrap().get());
    assert_eq!(settings.dir, std::env::current_dir().unwrap());
    assert_eq!(get(&settings, "save"), "3600 1 300 100 60 10000");
    assert_eq!(settings.without_effect().count(), 0);
    assert_eq!(settings.get(&[b"*"]), Settings::default().get(&[b"*"]));
}

#[test]
fn a_file_may_have_a_bom_crlf_comments_quotes_and_any_letter_case() {
    let site = Site::with_conf(
        "\u{feff}MaxMemory 2GB\r\n\r\n  # it's a comment\r\n\trequirepass \"a b\\x00#\"\r\nunixsocketperm 770\r\n\
         maxmemory-policy 'ALLKEYS-LRU'\r\nmaxmemory-clients 5%\r\nlogfile \"\"\r\nio-backend epoll",
    );
    let settings = site.load(&[]).unwrap();
    assert_eq!(settings.maxmemory, 2 << 30);
    assert_eq!(settings.requirepass.as_deref(), Some(&b"a b\0#"[..]));
    assert_eq!((settings.unixsocketperm, get(&settings, "unixsocketperm").as_str()), (0o770, "770"));
    assert_eq!(settings.maxmemory_policy, EvictionPolicy::AllKeysLru);
    assert_eq!(settings.maxmemory_clients, ClientsLimit::Percent(5));
    assert_eq!((settings.logfile, settings.io_backend), (None, IoBackend::Epoll));
    assert_eq!(settings.file, Some(site.path("redis.conf")));
}

#[test]
fn a_lone_carriage_return_ends_a_line() {
    let settings = Site::with_conf("# comment\rrequirepass secret\r").load(&[]).unwrap();
    assert_eq!(settings.requirepass.as_deref(), Some(&b"secret"[..]));
}

#[test]
fn the_command_line_overrides_the_file() {
    let settings = Site::with_conf("port 1\ntimeout 2\nport 3").load(&["--timeout", "4"]).unwrap();
    assert_eq!((settings.port, settings.timeout), (3, 4));
}

#[test]
fn a_list_may_be_many_arguments_or_one_or_share_one_with_its_name() {
    let name = "--client-output-buffer-limit";
    let spellings: [&[&str]; 3] =
        [&[name, "normal", "9mb", "3k", "15"], &[name, " normal  9mb 3k 15"], &[&format!("{name} normal 9mb 3k 15")]];
    for args in spellings {
        let limits = load(args).unwrap().client_output_buffer_limit;
        assert_eq!(limits.normal, OutputLimit { hard: 9 << 20, soft: 3000, soft_seconds: 15 });
        assert_eq!(limits.pubsub.hard, 32 << 20);
    }
}

#[test]
fn values_may_start_with_dashes() {
    let args = ["--requirepass", "--x", "--bind", "localhost", "-::1", "--slowlog-log-slower-than", "-1"];
    let settings = load(&args).unwrap();
    assert_eq!(get(&settings, "requirepass"), "--x");
    assert_eq!(get(&settings, "bind"), "127.0.0.1 -::1");
    assert_eq!(settings.slowlog_log_slower_than, -1);
}

#[test]
fn includes_apply_in_place_and_patterns_in_alphabetical_order() {
    let site = Site::new(&[
        ("redis.conf", "dir $DIR/a[1]\nport 1\ninclude conf.d/*.conf\ninclude none/*.conf\ntimeout 9"),
        ("a[1]/conf.d/b.conf", "port 3\ninclude common.conf"),
        ("a[1]/conf.d/a.conf", "port 2\ntimeout 2"),
        ("a[1]/conf.d/.swap.conf", "nonsense"),
        ("a[1]/common.conf", "databases 4"),
    ]);
    File::create(site.path("a[1]/conf.d").join(OsStr::from_bytes(b"not-utf8-\xff"))).unwrap();
    let settings = site.load(&[]).unwrap();
    assert_eq!((settings.port, settings.timeout, settings.databases), (3, 9, 4));
}

#[test]
fn missing_circular_and_endless_includes_are_errors() {
    let missing = Site::with_conf("include $DIR/gone.conf").error(&[]);
    assert!(missing.starts_with("$DIR/redis.conf:1: can't include $DIR/gone.conf: No such file"), "{missing}");

    let circular = Site::new(&[("redis.conf", "include $DIR/b.conf"), ("b.conf", "\ninclude $DIR/redis.conf")]);
    assert_eq!(circular.error(&[]), "$DIR/b.conf:2: $DIR/redis.conf includes itself");

    let chain: Vec<_> = (1..=17).map(|n| (format!("{n}"), format!("include $DIR/{}", n + 1))).collect();
    let mut files: Vec<_> = chain.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    files.push(("redis.conf", "include $DIR/1"));
    assert_eq!(Site::new(&files).error(&[]), "$DIR/16:1: includes are nested more than 16 deep");
}

#[test]
fn includes_are_bounded_in_number_and_in_their_total_size() {
    let including = |count, text| Site::new(&[("redis.conf", &"include $DIR/b\n".repeat(count)), ("b", text)]);
    assert_eq!(including(10_000, "timeout 7").load(&[]).unwrap().timeout, 7);
    assert_eq!(
        including(10_001, "").error(&[]),
        "$DIR/redis.conf:10001: the configuration includes more than 10000 files"
    );
    assert_eq!(
        including(16, &"#".repeat(1 << 20)).error(&[]),
        "$DIR/redis.conf:16: with this include, the configuration is larger than 16 MB"
    );
}

#[test]
fn files_that_were_joined_may_each_have_a_byte_order_mark() {
    let settings = Site::with_conf("\u{feff}port 1\r\n\u{feff}# second\r\n\u{feff}timeout 2").load(&[]).unwrap();
    assert_eq!((settings.port, settings.timeout), (1, 2));
}

#[test]
fn an_error_names_what_is_easily_overlooked_in_its_line() {
    for (line, oddity) in [
        ("port 1 # why", "a comment that is not on a line of its own"),
        ("http-allowed-hosts a.example #or *", "a comment that is not on a line of its own"),
        ("port\u{a0}1", "a no-break space"),
        ("port 1\u{200b}", "a zero-width space"),
        ("requirepass “a b”", "a curly quote"),
        ("\x1b[1mport 1", "a terminal's escape code"),
        ("p\0o\0r\0t\0 \x001\0", "a NUL byte, as a file in UTF-16 does"),
    ] {
        let error = Site::with_conf(line).error(&[]);
        assert!(error.starts_with(&format!("$DIR/redis.conf:1 (which has {oddity}): ")), "{error}");
    }
    let site = Site::new(&[("redis.conf", "aclfile $DIR/users"), ("users", "user\u{a0}app on")]);
    let error = site.load(&[]).unwrap().declared_users().unwrap_err().to_string();
    assert!(error.contains("users:1 (which has a no-break space): "), "{error}");
    assert_eq!(get(&Site::with_conf("requirepass #\u{a0}").load(&[]).unwrap(), "requirepass"), "#\u{a0}");
}

#[test]
fn a_missing_or_huge_file_is_an_error() {
    let site = Site::new(&[]);
    assert!(matches!(site.load(&[]), Err(LoadError::Unreadable { .. })));
    File::create(site.path("redis.conf")).unwrap().set_len(17 << 20).unwrap();
    assert_eq!(site.error(&[]), "can't read $DIR/redis.conf: larger than 16 MB");
}

#[test]
fn only_the_last_dir_has_to_exist() {
    let site = Site::with_conf("dir $DIR/gone");
    assert!(site.error(&[]).starts_with("$DIR/redis.conf:1: 'dir': can't use $DIR/gone: No such file"));
    assert!(site.error(&["--dir", "$DIR/redis.conf"]).contains("Not a directory"));
    assert_eq!(get(&site.load(&["--dir", "$DIR/./"]).unwrap(), "dir"), site.root());
}

#[test]
fn an_unknown_directive_gets_its_place_and_the_nearest_spelling() {
    assert_eq!(
        Site::with_conf("# one\n\nmaxmemroy 1gb").error(&[]),
        "$DIR/redis.conf:3: unknown directive 'maxmemroy'; the nearest known one is 'maxmemory'"
    );
    assert_eq!(
        load(&["--port", "1", "--THREDS", "2"]).unwrap_err().to_string(),
        "command line, argument 3: unknown directive 'THREDS'; the nearest known one is 'threads'"
    );
}

#[test]
fn bad_values_name_their_directive() {
    for (line, message) in [
        ("threads 0", "'threads': argument must be between 1 and 1024 inclusive"),
        ("databases 65537", "'databases': argument must be between 1 and 65536 inclusive"),
        ("port", "'port': wrong number of arguments"),
        ("maxmemory gb", "'maxmemory': argument must be a memory value"),
        ("unixsocketperm 999", "'unixsocketperm': argument couldn't be parsed as an octal number"),
        ("dbfilename a/b", "'dbfilename': dbfilename can't be a path, just a filename"),
        ("slave-read-only 1", "'replica-read-only': argument must be 'yes' or 'no'"),
    ] {
        assert_eq!(Site::with_conf(line).error(&[]), format!("$DIR/redis.conf:1: {message}"));
    }
}

#[test]
fn errors_never_show_a_password() {
    for line in ["requirepass hunter2 hunter2", "requirepass \"hunter2", "requirepas hunter2", "requirepass=hunter2"] {
        let error = Site::with_conf(line).load(&[]).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
    for arg in ["--requirepass=hunter2", "hunter2", "-ahunter2"] {
        assert!(!Site::with_conf("").error(&[arg]).contains("hunter2"));
    }
}

#[test]
fn asking_for_missing_safety_stops_the_start() {
    assert_eq!(
        Site::with_conf("import-mode no\nimport-mode yes").error(&[]),
        "$DIR/redis.conf:2: 'import-mode': Plimsoll has no import mode yet; to run without, set import-mode to no"
    );
    for text in ["cluster-enabled yes", "loadmodule json.so"] {
        assert!(matches!(Site::with_conf(text).load(&[]), Err(LoadError::Refused { .. })), "{text}");
    }
    assert!(matches!(load(&["--sentinel", "--port", "1"]), Err(LoadError::Refused { name: "sentinel", .. })));
}

#[test]
fn save_lines_replace_the_defaults_and_add_up_since_the_last_empty_one() {
    for (text, points) in [("save 9 1\nsave 6 10 3 50", "9 1 6 10 3 50"), ("save 9 1\nsave \"\"\nsave 6 10", "6 10")] {
        assert_eq!(get(&Site::with_conf(text).load(&[]).unwrap(), "save"), points);
    }
}

#[test]
fn a_later_off_value_lifts_a_refusal() {
    let site = Site::with_conf("save 900 1\nsave 60 100\nimport-mode yes\nreplicaof 127.0.0.1 1");
    for save in [&["--save", ""][..], &["--save"]] {
        let settings = site.load(&[save, &["--import-mode", "no", "--replicaof", "NO", "ONE"]].concat()).unwrap();
        assert_eq!(["save", "import-mode", "replicaof"].map(|name| get(&settings, name)), ["", "no", ""]);
    }
}

#[test]
fn users_are_kept_in_order_with_their_places() {
    let users = Site::with_conf("USER a on \">x y\"").load(&["--user", "b"]).unwrap().declared_users().unwrap();
    assert_eq!(users[0].words, [&b"a"[..], b"on", b">x y"]);
    assert_eq!(users[1].place.to_string(), "command line, argument 2");
}

#[test]
fn directives_without_effect_are_listed_once_by_their_present_names() {
    let site = Site::with_conf("hz 10\nhash-max-ziplist-entries 7\nhz 20\nappendonly no\nport 1");
    assert_eq!(site.load(&[]).unwrap().without_effect().collect::<Vec<_>>(), ["hash-max-listpack-entries", "hz"]);
}
