//! What HTTP gets of the server: connections to its workers, and the settings that say who may come in.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use engine::{Engine, Peer};
use rustls::ServerConfig;
use web::{Backend, Visitor};

use crate::acceptor::is_shut_out;
use crate::host::Process;
use crate::listener::{Listener, is_local};
use crate::mailbox::Letter;

struct Gateway {
    engine: &'static Engine,
    process: Arc<Process>,
    is_tls: bool,
    machine_name: String,
}

/// Does nothing without listeners.
pub fn start(listeners: Vec<Listener>, engine: &'static Engine, process: Arc<Process>) -> io::Result<()> {
    let Some(&Listener { is_tls, .. }) = listeners.first() else { return Ok(()) };
    let sockets = listeners.into_iter().map(|listener| listener.socket.try_clone().map(Into::into));
    let machine_name = rustix::system::uname().nodename().to_string_lossy().into();
    web::serve(sockets.collect::<io::Result<_>>()?, Arc::new(Gateway { engine, process, is_tls, machine_name }))
}

fn is_near(visitor: &Visitor) -> bool {
    is_local(visitor.address) && !visitor.is_relayed
}

impl Backend for Gateway {
    fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.is_tls.then(|| self.process.tls.lock().clone().expect("a TLS port has a setup").config)
    }

    fn is_shut_out(&self, visitor: &Visitor) -> bool {
        is_shut_out(&self.engine.settings(), self.engine.is_open_to_all(), is_near(visitor))
    }

    fn host_patterns(&self) -> String {
        format!("localhost {} {}", self.machine_name, self.engine.settings().http_allowed_hosts)
    }

    fn is_renamed(&self, command: &str) -> bool {
        self.engine.settings().renames.iter().any(|rename| rename.words[0].eq_ignore_ascii_case(command.as_bytes()))
    }

    /// `maxclients` does not refuse it. There are few at a time, and a full server is one that somebody should look at.
    fn connect(&self, visitor: &Visitor) -> io::Result<UnixStream> {
        let (ours, workers) = UnixStream::pair()?;
        workers.set_nonblocking(true)?;
        let peer = Peer {
            address: visitor.address.to_string(),
            local_address: visitor.local_address.to_string(),
            descriptor: workers.as_raw_fd(),
            is_unix: false,
            is_local: is_near(visitor),
        };
        let user = visitor.certificate.as_ref().and_then(|it| self.process.tls.lock().as_ref()?.user_in(it));
        self.process.assign(Letter::Accepted(workers.into(), peer, user));
        Ok(ours)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;
    use crate::{Hooks, Server};

    /// The real one, but told that each visitor is on another machine.
    struct Distant(Gateway);

    impl Backend for Distant {
        fn tls(&self) -> Option<Arc<ServerConfig>> {
            self.0.tls()
        }

        fn is_shut_out(&self, visitor: &Visitor) -> bool {
            self.0.is_shut_out(&Visitor { address: ([192, 0, 2, 1], 1).into(), ..visitor.clone() })
        }

        fn host_patterns(&self) -> String {
            self.0.host_patterns()
        }

        fn is_renamed(&self, command: &str) -> bool {
            self.0.is_renamed(command)
        }

        fn connect(&self, visitor: &Visitor) -> io::Result<UnixStream> {
            self.0.connect(visitor)
        }
    }

    #[test]
    fn protected_mode_turns_strangers_away_until_there_is_a_password() {
        for (flags, status) in [("", "403"), ("--requirepass secret", "401"), ("--protected-mode no", "200")] {
            let dir = tempfile::tempdir().unwrap();
            let line =
                format!("--save --port 0 --threads 1 --dir {0} --unixsocket {0}/s {flags}", dir.path().display());
            let settings = config::load(&line.split_whitespace().map(Into::into).collect::<Vec<_>>()).unwrap();
            let server = Server::start(settings, Hooks { set_log_level: |_| {}, purge_allocator: || {} }).unwrap();
            let process = server.acceptor.process.clone();
            let gateway = Gateway { engine: server.engine, process, is_tls: false, machine_name: String::new() };
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            listener.set_nonblocking(true).unwrap();
            let (mut socket, mut response) =
                (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), String::new());
            web::serve(vec![listener], Arc::new(Distant(gateway))).unwrap();
            socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
            socket.read_to_string(&mut response).unwrap();
            assert!(response.starts_with(&format!("HTTP/1.0 {status}")), "{flags}: {response}");
        }
    }
}
