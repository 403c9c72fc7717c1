//! The command line, the configuration file, and the ways in which the process starts and stops.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::{Client, PLIMSOLL, Server, Value, output_of, run, wait_until};

/// A temporary directory with a `redis.conf` in it.
struct Site(TempDir);

impl Site {
    fn new(configuration: &str) -> Self {
        let site = Self(TempDir::new().unwrap());
        fs::write(site.file(), configuration).unwrap();
        site
    }

    fn file(&self) -> String {
        self.0.path().join("redis.conf").to_str().unwrap().into()
    }

    /// What the server says as it fails to start here.
    #[track_caller]
    fn refusal(&self, flags: &str) -> String {
        let line = format!("redis.conf --bind 127.0.0.1 --port 0 --unixsocket server.sock {flags}");
        let (status, output) = run(Command::new(PLIMSOLL).args(line.split_whitespace()).current_dir(&self.0));
        assert_eq!(status.code(), Some(1), "{output}");
        output
    }
}

fn setting(client: &mut Client, name: &str) -> String {
    client.run(&format!("CONFIG GET {name}")).items()[1].text().into()
}

#[test]
fn help_shows_the_usage() {
    for flag in ["--help", "-h"] {
        let help = output_of(Command::new(PLIMSOLL).arg(flag));
        assert!(help.contains("plimsoll [redis.conf") && help.contains("--maxmemory"), "{help}");
    }
}

#[test]
fn the_version_is_the_same_on_the_command_line_and_in_info() {
    let version = env!("CARGO_PKG_VERSION");
    for flag in ["--version", "-v"] {
        assert_eq!(output_of(Command::new(PLIMSOLL).arg(flag)), format!("plimsoll {version}\n"));
    }
    assert_eq!(Server::with("").client().info("plimsoll_version").as_deref(), Some(version));
}

#[test]
fn the_command_line_overrides_the_file() {
    let site = Site::new("# A cache.\nmaxmemory 10mb\nmaxmemory-policy \"allkeys-lfu\"\n");
    let server = Server::plimsoll(&[&site.file(), "--maxmemory", "20M"]);
    let mut client = server.client();
    assert_eq!(setting(&mut client, "maxmemory"), "20000000");
    assert_eq!(setting(&mut client, "maxmemory-policy"), "allkeys-lfu");
}

#[test]
fn an_unknown_directive_gets_its_file_line_and_nearest_spelling() {
    let refusal = Site::new("timeout 0\n\nmaxmemroy 1gb\n").refusal("");
    for part in ["redis.conf:3:", "'maxmemroy'", "'maxmemory'"] {
        assert!(refusal.contains(part), "{refusal}");
    }
}

#[test]
fn asking_for_cluster_mode_stops_the_start_unless_it_is_overridden() {
    let site = Site::new("cluster-enabled yes");
    let refusal = site.refusal("");
    assert!(refusal.contains("redis.conf:1:") && refusal.contains("'cluster-enabled'"), "{refusal}");
    Server::plimsoll(&[&site.file(), "--cluster-enabled", "no"]).client().ok("SET k v");
}

#[test]
fn a_directive_without_effect_is_logged_once() {
    let server = Server::with("--activedefrag yes");
    let mut client = server.client();
    assert_eq!([server.logged("activedefrag"), server.logged("listpack-entries")], [1, 0]);
    client.ok("CONFIG SET activedefrag no");
    client.ok("CONFIG SET hash-max-ziplist-entries 7");
    client.ok("CONFIG SET hash-max-listpack-entries 9");
    assert_eq!(setting(&mut client, "hash-max-ziplist-entries"), "9");
    assert_eq!(["activedefrag", "listpack-entries", "no effect"].map(|text| server.logged(text)), [1, 1, 2]);
}

#[test]
fn the_unix_socket_serves_the_same_keys_and_has_the_mode_asked_for() {
    let server = Server::with("--unixsocket server.sock --unixsocketperm 660");
    let socket = server.dir().join("server.sock");
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o660);
    server.client().ok("SET k v");
    assert_eq!(Client::unix(&socket).run("GET k"), Value::bulk("v"));
}

#[test]
fn requirepass_keeps_out_each_connection_until_it_gives_the_password() {
    let server = Server::with("--requirepass sesame");
    let mut client = server.client();
    assert!(client.run("SET k v").error().starts_with("NOAUTH "));
    assert!(client.run("AUTH barley").error().starts_with("WRONGPASS "));
    client.ok("AUTH sesame");
    assert_eq!(client.run("GET k"), Value::NilBulk);
    assert!(server.client().run("GET k").error().starts_with("NOAUTH "));
    assert_eq!(server.logged("sesame"), 0);
}

#[test]
fn a_port_in_use_stops_the_start() {
    let first = Server::with("");
    let refusal = Site::new("").refusal(&format!("--port {}", first.port()));
    assert!(refusal.contains(&format!("127.0.0.1:{}", first.port())) && refusal.contains("in use"), "{refusal}");
}

#[test]
fn a_file_that_does_not_load_stops_the_start_and_is_left_alone() {
    let site = Site::new("");
    let dump = site.0.path().join("dump.rdb");
    fs::write(&dump, "REDIS0011").unwrap();
    let refusal = site.refusal("");
    assert!(refusal.contains("dump.rdb: it is cut short"), "{refusal}");
    assert_eq!(fs::read_to_string(dump).unwrap(), "REDIS0011");
}

#[test]
fn append_only_files_that_are_passed_over_are_logged() {
    let site = Site::new("");
    let (dir, log) = (site.0.path(), site.0.path().join("appendonlydir"));
    fs::create_dir(&log).unwrap();
    let warnings = || Server::plimsoll(&["--dir", dir.to_str().unwrap()]).logged("appendonlydir is not read");
    assert_eq!(warnings(), 0);
    fs::write(log.join("appendonly.aof.manifest"), "").unwrap();
    assert_eq!(warnings(), 1);
}

fn assert_stops_cleanly(stop: impl FnOnce(&Server, &mut Client)) {
    let mut server = Server::with("--pidfile server.pid --unixsocket server.sock");
    let files = ["server.pid", "server.sock"].map(|name| server.dir().join(name));
    assert_eq!(fs::read_to_string(&files[0]).unwrap(), format!("{}\n", server.pid()));
    let mut client = Client::unix(&files[1]);
    client.ok("SET k v");
    stop(&server, &mut client);
    assert_eq!(server.wait_for_exit().code(), Some(0));
    assert_eq!(client.read_until_closed(), 0);
    assert_eq!(files.map(|file| file.exists()), [false, false]);
}

#[test]
fn sigterm_exits_with_success_and_removes_the_pid_file_and_the_socket() {
    assert_stops_cleanly(|server, _| kill_process(Pid::from_raw(server.pid() as i32).unwrap(), Signal::TERM).unwrap());
}

#[test]
fn shutdown_exits_with_success_and_removes_the_pid_file_and_the_socket() {
    assert_stops_cleanly(|_, client| client.send_raw(b"SHUTDOWN\r\n").unwrap());
}

#[test]
fn the_log_goes_to_the_logfile_even_after_rotation() {
    let server = Server::with("--logfile server.log");
    let file = server.dir().join("server.log");
    assert!(fs::read_to_string(&file).unwrap().contains("Ready to accept connections"));
    fs::rename(&file, server.dir().join("server.log.1")).unwrap();
    server.client().ok("CONFIG SET activedefrag yes");
    assert!(fs::read_to_string(&file).unwrap().contains("activedefrag"));
    assert_eq!(server.log(), "");
}

#[test]
fn maxclients_turns_connections_away_until_one_leaves() {
    let server = Server::with("");
    let mut clients = server.clients(3);
    clients[0].ok("CONFIG SET maxclients 3");
    assert_eq!(server.client().read().error(), "ERR max number of clients reached");
    assert_eq!(clients[0].info_number("rejected_connections"), 1);
    clients.pop();
    wait_until("a newcomer is served", || {
        let mut newcomer = server.client();
        newcomer.send_raw(b"PING\r\n").is_ok() && newcomer.try_read().unwrap() == Some(Value::status("PONG"))
    });
}

#[test]
fn the_timeout_closes_idle_connections() {
    let server = Server::with("--timeout 1");
    for mut client in server.clients(2) {
        assert_eq!(client.read_until_closed(), 0);
    }
    server.client().ok("SET k v");
}

#[test]
fn a_rewritten_configuration_survives_a_restart() {
    let site = Site::new("# Keep this.\nmaxmemory-policy volatile-ttl\n");
    let first = Server::plimsoll(&[&site.file()]);
    let mut client = first.client();
    client.ok("CONFIG SET maxmemory-policy allkeys-lru maxmemory 5mb");
    client.ok("CONFIG REWRITE");
    client.ok("CONFIG SET maxmemory 6mb");
    drop(first);

    let second = Server::plimsoll(&[&site.file()]);
    let mut client = second.client();
    assert_eq!(setting(&mut client, "maxmemory-policy"), "allkeys-lru");
    assert_eq!(setting(&mut client, "maxmemory"), "5242880");
    assert!(fs::read_to_string(site.file()).unwrap().starts_with("# Keep this.\n"));
}

#[test]
fn key_rules_are_read_from_the_file_and_written_back_to_it() {
    let site = Site::new("KEY-RULE kept:* quota 1MB\r\nkey-rule changed:* protect\r\nkey-rule gone:* compress\r\n");
    let server = Server::plimsoll(&[&site.file()]);
    let mut client = server.client();
    client.ok("KEYRULE SET changed:* max-ttl 5");
    assert_eq!(client.run("KEYRULE DEL gone:*").int(), 1);
    assert_eq!(client.call(&crate::support::args!["KEYRULE", "SET", "a b\n*", "protect"]), Value::ok());
    client.ok("CONFIG REWRITE");
    let text = fs::read_to_string(site.file()).unwrap();
    assert!(text.starts_with("KEY-RULE kept:* quota 1MB\r\nkey-rule changed:* max-ttl 5\r\n#"), "{text}");
    assert_eq!(Server::plimsoll(&[&site.file()]).client().run("KEYRULE LIST"), client.run("KEYRULE LIST"));

    let refusal = Site::new("\nkey-rule a:* quota 200%").refusal("");
    assert!(refusal.contains("redis.conf:2: 'key-rule': 'quota': "), "{refusal}");
}
