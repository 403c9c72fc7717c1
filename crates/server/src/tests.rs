//! What cannot be brought about from outside the process.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use engine::Host;

use crate::{Hooks, Server};

const CLIENTS: usize = 12;
const PIPELINE: usize = 500;

fn eventually(what: &str, is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "never {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Counts in pipelines that are cut in the middle of a command, until told to stop.
fn count(mut socket: UnixStream, number: usize, go_on: impl Fn() -> bool) {
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let (mut replies, mut counted) = (BufReader::new(socket.try_clone().unwrap()).lines(), 0);
    let requests = format!("INCR counter{number}\r\n").repeat(PIPELINE);
    while go_on() {
        requests.as_bytes().chunks(1001).for_each(|piece| socket.write_all(piece).unwrap());
        for _ in 0..PIPELINE {
            counted += 1;
            assert_eq!(replies.next().unwrap().unwrap(), format!(":{counted}"));
        }
    }
    // Leaves with replies unread, perhaps in the middle of a move.
    socket.write_all(requests.as_bytes()).unwrap();
}

#[test]
fn connections_move_between_workers_without_losing_a_byte() {
    // With more workers than cores there is no balancer to interfere.
    let threads = (rustix::thread::sched_getaffinity(None).unwrap().count() + 2).to_string();
    for backend in ["auto", "epoll"] {
        let dir = tempfile::tempdir().unwrap();
        let (path, mut words) = (dir.path().join("socket"), vec!["--dir".into(), dir.path().into()]);
        words.extend(["--port", "0", "--threads", &threads, "--io-backend", backend, "--unixsocket"].map(Into::into));
        words.push(path.clone().into());
        let hooks = Hooks { set_log_level: |_| {}, purge_allocator: || {} };
        let server = Server::start(config::load(&words).unwrap(), hooks).unwrap();
        let (process, stop) = (server.0.process.clone(), std::sync::atomic::AtomicBool::new(false));
        let serving = thread::spawn(move || server.serve());
        let held_by = |worker: usize| process.mailboxes[worker].connections.load(Relaxed);
        thread::scope(|scope| {
            for number in 0..CLIENTS {
                let (socket, stop) = (UnixStream::connect(&path).unwrap(), &stop);
                scope.spawn(move || count(socket, number, || !stop.load(Relaxed)));
            }
            eventually("all accepted", || process.connections() == CLIENTS);
            for _ in 0..20 {
                process.use_workers(1);
                eventually("narrowed", || held_by(0) == CLIENTS);
                process.use_workers(3);
                eventually("widened", || held_by(0) < CLIENTS && process.connections() == CLIENTS);
            }
            stop.store(true, Relaxed);
            process.use_workers(1);
        });
        eventually("all closed", || process.connections() == 0);
        process.shut_down();
        serving.join().unwrap().unwrap();
    }
}
