//! Connecting to another server.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::time::Duration;

use config::Address;
use engine::{Peer, Wire};

struct Plain(TcpStream);

impl Read for Plain {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes)
    }
}

impl Write for Plain {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Wire for Plain {
    fn set_timeouts(&mut self, read: Duration, write: Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(read)).and(self.0.set_write_timeout(Some(write)))
    }

    fn peer(&self) -> Peer {
        let [address, local_address] =
            [self.0.peer_addr(), self.0.local_addr()].map(|it| it.map(|it| it.to_string()).unwrap_or_default());
        Peer { address, local_address, descriptor: self.0.as_raw_fd(), ..Peer::default() }
    }
}

/// Tries each address that the host's name stands for.
pub fn dial(address: &Address, timeout: Duration) -> io::Result<Box<dyn Wire>> {
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for candidate in (&address.host[..], address.port).to_socket_addrs()? {
        outcome = outcome.or_else(|_: io::Error| TcpStream::connect_timeout(&candidate, timeout));
    }
    let mut wire = Plain(outcome?);
    wire.0.set_nodelay(true)?;
    wire.set_timeouts(timeout, timeout)?;
    Ok(Box::new(wire))
}
