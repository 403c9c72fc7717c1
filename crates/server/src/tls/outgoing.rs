//! TLS on the connections that this server makes. Their sockets block.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use config::Settings;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection};

use super::TlsError;
use super::setup::{Identity, provider, trusted};
use super::verifier::{Role, Verifier};

/// What a handshake with another server needs.
#[derive(Clone)]
pub struct Caller(Arc<ClientConfig>);

impl Caller {
    /// Reads the files, if any directive asks for TLS towards other servers.
    pub fn load(settings: &Settings) -> Result<Option<Caller>, TlsError> {
        let by = match (settings.tls_replication, settings.tls_cluster) {
            (true, _) => "tls-replication",
            (_, true) => "tls-cluster",
            _ => return Ok(None),
        };
        let (versions, provider) = provider(settings)?;
        let trusted = trusted(settings, true)?;
        let identity = Identity::of_client(settings).load(by, &trusted)?;
        if trusted.is_empty() {
            return Err(TlsError::Missing { by, missing: "tls-ca-cert-file or tls-ca-cert-dir" });
        }
        let mut config = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier::new(trusted, Role::Server, provider)))
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        // The library keeps sessions by host alone, and one host may have many servers.
        config.resumption = Resumption::disabled();
        Ok(Some(Caller(Arc::new(config))))
    }

    /// Does the handshake. The host's name is only told to the peer, which may route by it.
    pub fn secure(self, mut socket: TcpStream, host: &str) -> io::Result<Secured> {
        let name = ServerName::try_from(host.to_owned()).or_else(|_| socket.peer_addr().map(|it| it.ip().into()))?;
        let mut session = ClientConnection::new(self.0, name).map_err(io::Error::other)?;
        while session.is_handshaking() {
            session.complete_io(&mut socket)?;
        }
        let mut secured = Secured { session, socket };
        secured.flush().map(|()| secured)
    }
}

/// Unlike the library's stream, it never reads in order to write, and it hides no error of a write.
pub struct Secured {
    session: ClientConnection,
    socket: TcpStream,
}

impl Secured {
    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }
}

impl Read for Secured {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.session.reader().read(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Redis may hang up without notice, and its protocol shows whether anything is missing.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                outcome => return outcome,
            }
            self.session.read_tls(&mut self.socket)?;
            self.session.process_new_packets().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        }
    }
}

impl Write for Secured {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = self.session.writer().write(bytes)?;
        self.flush().map(|()| taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            match self.session.write_tls(&mut self.socket) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Drop for Secured {
    /// Takes its leave if that needs no waiting.
    fn drop(&mut self) {
        self.session.send_close_notify();
        _ = self.socket.set_nonblocking(true).and_then(|()| self.flush());
    }
}
