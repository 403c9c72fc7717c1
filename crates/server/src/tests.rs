//! What cannot be brought about from outside the process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use engine::Host;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::driver::{Driver, Epoll, Uring};
use crate::{Hooks, Server};

const CLIENTS: usize = 12;
const PIPELINE: usize = 500;
const PATIENCE: Duration = Duration::from_secs(60);

fn eventually(what: &str, is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "never {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Counts in pipelines that are cut in the middle of a command, until told to stop.
fn count(socket: impl Read + Write, number: usize, go_on: impl Fn() -> bool) {
    let (mut socket, mut counted) = (BufReader::new(socket), 0);
    let requests = format!("INCR counter{number}\r\n").repeat(PIPELINE);
    while go_on() {
        requests.as_bytes().chunks(1001).for_each(|piece| socket.get_mut().write_all(piece).unwrap());
        for _ in 0..PIPELINE {
            counted += 1;
            assert_eq!(socket.by_ref().lines().next().unwrap().unwrap(), format!(":{counted}"));
        }
    }
    // Leaves with replies unread, perhaps in the middle of a move.
    socket.get_mut().write_all(requests.as_bytes()).unwrap();
}

/// Writes a certificate and its key to one file, and gives a client's side of that.
fn certify(file: &Path) -> Arc<ClientConfig> {
    let (made, mut roots) = (rcgen::generate_simple_self_signed(["localhost".into()]).unwrap(), RootCertStore::empty());
    fs::write(file, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    roots.add(made.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Arc::new(builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth())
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
        let (pem, address) =
            (dir.path().join("pem"), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr());
        let (tls, address) = (certify(&pem), address.unwrap());
        let port = address.port().to_string();
        words.extend(["--bind", "127.0.0.1", "--tls-port", &port, "--tls-auth-clients", "no"].map(Into::into));
        words.extend(["--tls-cert-file".into(), pem.clone().into(), "--tls-key-file".into(), pem.into()]);
        let hooks = Hooks { set_log_level: |_| {}, purge_allocator: || {} };
        let server = Server::start(config::load(&words).unwrap(), hooks).unwrap();
        let (process, stop) = (server.acceptor.process.clone(), std::sync::atomic::AtomicBool::new(false));
        let serving = thread::spawn(move || server.serve(|| Ok(())));
        let held_by = |worker: usize| process.mailboxes[worker].connections.load(Relaxed);
        thread::scope(|scope| {
            for number in (0..CLIENTS).step_by(2) {
                let (plain, secured) = (UnixStream::connect(&path).unwrap(), TcpStream::connect(address).unwrap());
                plain.set_read_timeout(Some(PATIENCE)).unwrap();
                secured.set_read_timeout(Some(PATIENCE)).unwrap();
                let session = ClientConnection::new(tls.clone(), "localhost".try_into().unwrap()).unwrap();
                let go_on = || !stop.load(Relaxed);
                scope.spawn(move || count(plain, number, go_on));
                scope.spawn(move || count(StreamOwned::new(session, secured), number + 1, go_on));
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

#[test]
fn a_socket_is_closed_before_its_worker_sleeps() {
    fn close_and_sleep<D: Driver>() {
        let [(bell, mut ringer), (socket, mut peer)] = [(); 2].map(|()| UnixStream::pair().unwrap());
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut driver = D::new(bell.as_fd()).unwrap();
                driver.add(0, socket.into()).unwrap();
                driver.close(0);
                while !driver.poll(10 * PATIENCE, |_, _| {}) {}
            });
            let end = peer.read(&mut [0]).ok();
            ringer.write_all(&[0; 8]).unwrap();
            assert_eq!(end, Some(0));
        });
    }
    // The server chooses in the same way.
    if Uring::probe().is_ok() { close_and_sleep::<Uring>() } else { close_and_sleep::<Epoll>() }
}
