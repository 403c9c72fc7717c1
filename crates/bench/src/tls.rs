//! TLS for the load, with a certificate that is made for one server and ends with it.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use mio::event::Source;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustls::crypto::ring;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::load::{PATIENCE, connect_loopback};

/// A TLS port on loopback. Only the server that was given the certificate is trusted there.
pub struct Endpoint {
    port: u16,
    config: Arc<ClientConfig>,
}

impl Endpoint {
    /// Writes a certificate and its key in `directory`, and adds the flags that make `server` use them.
    pub fn set_up(server: &mut Command, port: u16, directory: &Path) -> Result<Endpoint> {
        let made = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?;
        for (name, pem) in [("cert", made.cert.pem()), ("key", made.signing_key.serialize_pem())] {
            let path = directory.join(name);
            fs::write(&path, pem)?;
            server.arg(format!("--tls-{name}-file")).arg(path);
        }
        server.args(["--tls-port", &port.to_string(), "--tls-auth-clients", "no"]);

        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone())?;
        #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
        let provider = Arc::new(ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Endpoint { port, config: Arc::new(config) })
    }

    /// Blocks until the handshake is over, so that no run is charged for it.
    pub fn connect(&self) -> io::Result<TlsStream> {
        let mut socket = connect_loopback(self.port)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut session =
            ClientConnection::new(self.config.clone(), Ipv4Addr::LOCALHOST.into()).map_err(io::Error::other)?;
        session.complete_io(&mut socket)?;
        socket.set_nonblocking(true)?;
        Ok(TlsStream { session, socket: TcpStream::from_std(socket) })
    }
}

/// Unlike rustls's own stream, it never reads in order to write, which would use up the event that a reply raises.
pub struct TlsStream {
    session: ClientConnection,
    socket: TcpStream,
}

impl Read for TlsStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.session.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            self.session.read_tls(&mut self.socket)?;
            self.session.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Write for TlsStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        self.session.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            self.session.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}

impl Source for TlsStream {
    fn register(&mut self, registry: &Registry, token: Token, interest: Interest) -> io::Result<()> {
        self.socket.register(registry, token, interest)
    }

    fn reregister(&mut self, registry: &Registry, token: Token, interest: Interest) -> io::Result<()> {
        self.socket.reregister(registry, token, interest)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        self.socket.deregister(registry)
    }
}
