//! What a package is made of: the manual pages, the completions, the sample configuration, and talking to systemd.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{Client, Keys, PLIMSOLL, Server, output_of, run, wait_until};

const SAMPLE: &str = include_str!("../../../../packaging/plimsoll.conf");

#[test]
fn the_manual_and_the_completions_follow_the_command_line() {
    let share = TempDir::new().unwrap();
    output_of(Command::new(PLIMSOLL).arg("--write-help").arg(share.path()));
    for (file, text) in [
        ("man/man1/plimsoll.1", "SIGTERM"),
        ("man/man1/plimsoll-doctor.1", r"\-\-cacert"),
        ("man/man1/plimsoll-inspect.1", r"\-\-count"),
        ("fish/vendor_completions.d/plimsoll.fish", "-l maxmemory-policy"),
        ("zsh/vendor-completions/_plimsoll", "--maxmemory-policy"),
    ] {
        assert!(fs::read_to_string(share.path().join(file)).unwrap().contains(text), "{file}");
    }
    let complete = |line: &str| {
        let script = format!(
            "source bash-completion/completions/plimsoll; COMP_WORDS=(plimsoll {line}); \
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _plimsoll plimsoll ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; \
             echo ${{COMPREPLY[@]}}"
        );
        output_of(Command::new("bash").args(["-c", &script]).current_dir(&share))
    };
    assert_eq!(
        ["doc", "doctor --cac", "--maxmemory-p"].map(complete),
        ["doctor\n", "--cacert\n", "--maxmemory-policy\n"]
    );

    let (status, output) = run(Command::new(PLIMSOLL).args(["--write-help", "/dev/null"]));
    assert!(status.code() == Some(1) && output.contains("cannot use /dev/null"), "{output}");
}

#[test]
fn the_sample_configuration_serves_with_each_of_its_examples_turned_on() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("plimsoll.conf");
    // An example has no space after its `#`.
    let lines = SAMPLE.lines().map(|line| line.strip_prefix('#').filter(|it| !it.starts_with(' ')).unwrap_or(line));
    fs::write(&file, lines.collect::<Vec<_>>().join("\n")).unwrap();
    let server = Server::plimsoll(&[file.to_str().unwrap(), "--http-port", "0", "--unixsocket", "server.sock"]);
    let mut client = server.client();
    client.ok("AUTH replace-this");
    assert_eq!(client.info("maxmemory_policy").as_deref(), Some("allkeys-adaptive"));
    assert_eq!(server.logged("no effect"), 0);
}

/// Stands in for systemd.
struct Manager {
    socket: UnixDatagram,
    heard: String,
    _dir: TempDir,
}

impl Manager {
    /// Listens from the server's next start on.
    fn of(server: &mut Server) -> Manager {
        let dir = TempDir::new().unwrap();
        let socket = UnixDatagram::bind(dir.path().join("notify")).unwrap();
        socket.set_nonblocking(true).unwrap();
        server.command().env("NOTIFY_SOCKET", dir.path().join("notify"));
        Manager { socket, heard: String::new(), _dir: dir }
    }

    fn has_heard(&mut self, state: &str) -> bool {
        let mut message = [0; 256];
        while let Ok(length) = self.socket.recv(&mut message) {
            self.heard += str::from_utf8(&message[..length]).unwrap();
        }
        self.heard.lines().any(|line| line == state)
    }
}

#[test]
fn systemd_hears_ready_once_the_keys_are_loaded_and_stopping_once_they_are_saved() {
    const KEYS: usize = 50_000;
    let mut server = Server::with("--supervised systemd --save 9999 1");
    Keys::new("key", KEYS, 10).write(&mut server.client(), "");
    server.client().ok("SAVE");
    let (mut manager, port) = (Manager::of(&mut server), server.port());
    // A stock file may ask for the background, where systemd would lose the process.
    server.command().args(["--daemonize", "yes"]);
    std::thread::scope(|scope| {
        scope.spawn(|| server.restart());
        wait_until("the server is ready", || manager.has_heard("READY=1"));
        assert_eq!(Client::tcp(port).unwrap().run("DBSIZE").int(), KEYS as i64);
    });

    let dump = server.dir().join("dump.rdb");
    fs::remove_file(&dump).unwrap();
    fs::create_dir(&dump).unwrap();
    server.client().run("SHUTDOWN").error();
    assert!(!manager.has_heard("STOPPING=1"));
    fs::remove_dir(&dump).unwrap();
    server.signal(Signal::TERM);
    wait_until("the server is stopping", || manager.has_heard("STOPPING=1"));
    assert!(dump.is_file() && server.wait_for_exit().success());
}

#[test]
fn systemd_never_hears_ready_from_a_server_whose_file_does_not_load() {
    let mut server = Server::with("--supervised auto");
    server.client().ok("SAVE");
    server.kill();
    let dump = server.dir().join("dump.rdb");
    let saved = fs::read(&dump).unwrap();
    fs::write(&dump, &saved[..saved.len() - 3]).unwrap();
    let mut manager = Manager::of(&mut server);
    assert_eq!(run(server.command()).0.code(), Some(1));
    assert!(manager.has_heard("STATUS=Loading") && !manager.has_heard("READY=1"));
}

#[test]
fn a_service_manager_that_has_gone_does_not_stop_the_server() {
    let mut server = Server::with("--supervised systemd");
    drop(Manager::of(&mut server));
    server.restart();
    wait_until("the start and the readiness have gone unheard", || server.logged("Cannot reach systemd") == 2);
    server.client().ok("SET k v");
}
