//! Connecting to another server.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::time::Duration;

use config::Address;
use engine::{Peer, Wire};
use socket2::{Domain, Socket, Type};
use tracing::warn;

use crate::tls::{Caller, Secured};

enum Link {
    Plain(TcpStream),
    Secured(Box<Secured>),
}

impl Link {
    fn socket(&self) -> &TcpStream {
        match self {
            Link::Plain(socket) => socket,
            Link::Secured(secured) => secured.socket(),
        }
    }
}

impl Read for Link {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        match self {
            Link::Plain(socket) => socket.read(bytes),
            Link::Secured(secured) => secured.read(bytes),
        }
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Link::Plain(socket) => socket.write(bytes),
            Link::Secured(secured) => secured.write(bytes),
        }
    }

    /// Neither kind holds anything back.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Wire for Link {
    fn set_timeouts(&mut self, read: Duration, write: Duration) -> io::Result<()> {
        self.socket().set_read_timeout(Some(read)).and(self.socket().set_write_timeout(Some(write)))
    }

    fn peer(&self) -> Peer {
        let socket = self.socket();
        let [address, local_address] =
            [socket.peer_addr(), socket.local_addr()].map(|it| it.map(|it| it.to_string()).unwrap_or_default());
        Peer { address, local_address, descriptor: socket.as_raw_fd(), ..Peer::default() }
    }
}

/// Tries each address that the host's name stands for, from `source` unless that is empty.
pub fn dial(address: &Address, source: &str, tls: Option<Caller>, timeout: Duration) -> io::Result<Box<dyn Wire>> {
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for candidate in (&address.host[..], address.port).to_socket_addrs()? {
        outcome = outcome.or_else(|_: io::Error| connect(candidate, source, timeout));
    }
    let socket = outcome?;
    Ok(Box::new(match tls {
        Some(caller) => Link::Secured(Box::new(caller.secure(socket, &address.host)?)),
        None => Link::Plain(socket),
    }))
}

fn connect(target: SocketAddr, source: &str, timeout: Duration) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(target), Type::STREAM, None)?;
    // Redis too would rather connect from another address than not at all.
    if !source.is_empty()
        && let Err(cause) = bind(&socket, source, target)
    {
        warn!("Connecting to {target} without bind-source-addr {}: {cause}", source.escape_debug());
    }
    socket.connect_timeout(&target.into(), timeout)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket.into())
}

fn bind(socket: &Socket, source: &str, target: SocketAddr) -> io::Result<()> {
    let source = (source, 0).to_socket_addrs()?.find(|source| source.is_ipv4() == target.is_ipv4());
    socket.bind(&source.ok_or(ErrorKind::AddrNotAvailable)?.into())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::sync::mpsc;
    use std::{fs, thread};

    use config::Settings;
    use rustls::{ServerConnection, StreamOwned};

    use super::*;
    use crate::tls::Setup;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn listen() -> (TcpListener, Address) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        (listener, Address { host: "127.0.0.1".into(), port })
    }

    #[test]
    fn a_connection_comes_from_the_source_address_if_that_can_be_bound() {
        let (listener, address) = listen();
        for (source, seen) in [("127.0.0.2", "127.0.0.2"), ("", "127.0.0.1"), ("::1", "127.0.0.1")] {
            let _wire = dial(&address, source, None, PATIENCE).unwrap();
            assert_eq!(listener.accept().unwrap().1.ip().to_string(), seen);
        }
    }

    #[test]
    fn a_secured_read_that_timed_out_can_be_tried_again_and_a_long_write_arrives_whole() {
        const LONG: usize = 1 << 20;
        let (dir, own) = (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["other".into()]).unwrap());
        let file = dir.path().join("own.pem");
        fs::write(&file, own.cert.pem() + &own.signing_key.serialize_pem()).unwrap();
        let mut settings = Settings::default();
        [settings.tls_cert_file, settings.tls_key_file, settings.tls_ca_cert_file] =
            [(); 3].map(|()| Some(file.clone()));
        settings.tls_replication = true;

        let ((listener, address), (go, told)) = (listen(), mpsc::channel());
        let config = Setup::load(&settings).unwrap().config;
        let server = thread::spawn(move || {
            let mut stream = StreamOwned::new(ServerConnection::new(config).unwrap(), listener.accept().unwrap().0);
            stream.read_exact(&mut vec![0; LONG]).unwrap();
            told.recv().unwrap();
            stream.write_all(b"thanks").unwrap();
        });
        let mut wire = dial(&address, "", Caller::load(&settings).unwrap(), PATIENCE).unwrap();
        wire.write_all(&vec![7; LONG]).unwrap();
        wire.set_timeouts(Duration::from_millis(1), PATIENCE).unwrap();
        assert_eq!(wire.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        wire.set_timeouts(PATIENCE, PATIENCE).unwrap();
        go.send(()).unwrap();
        let mut answer = String::new();
        wire.read_to_string(&mut answer).unwrap();
        assert_eq!(answer, "thanks");
        server.join().unwrap();
    }
}
