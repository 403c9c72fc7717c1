//! HTTP: the dashboard, metrics and a health check.
//!
//! It knows the server only as a client does. Each request gets a RESP connection of its own, logs in with the
//! visitor's credentials and sends commands that only read, so users' rights are enforced in one place.

#![forbid(unsafe_code)]

mod access;
mod connections;
mod dashboard;
mod link;
mod metrics;
mod routes;
mod text;
mod value;

use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;

pub use self::connections::{FILES, serve};

/// Who is at the other end of an HTTP connection.
#[derive(Clone, Debug)]
pub struct Visitor {
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    /// Whether the address is a proxy's, so that the visitor could be anywhere.
    pub is_relayed: bool,
    /// What it has shown in the TLS handshake.
    pub certificate: Option<CertificateDer<'static>>,
}

/// What HTTP needs of the server. Each answer may change while it runs.
pub trait Backend: Send + Sync {
    /// What a new connection gets, if it must use TLS.
    fn tls(&self) -> Option<Arc<ServerConfig>>;

    /// Whether protected mode turns it away.
    fn is_shut_out(&self, visitor: &Visitor) -> bool;

    /// Patterns for the host names that mean this server, with spaces between them.
    fn host_patterns(&self) -> String;

    /// Whether the command has been given another name, or removed.
    fn is_renamed(&self, command: &str) -> bool;

    /// A new connection, which the server takes to be the visitor's.
    fn connect(&self, visitor: &Visitor) -> io::Result<UnixStream>;
}
