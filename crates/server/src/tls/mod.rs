//! TLS. Greeters do the handshakes, on threads of their own, so a worker only ever meets established sessions.

mod files;
mod greeter;
mod outgoing;
mod resumption;
mod session;
mod setup;
mod suites;
mod transport;
mod verifier;

use std::fmt::Display;
use std::path::{Path, PathBuf};

pub use self::greeter::{FILES, Greeted, Greeters, Handshakes};
pub use self::outgoing::{Caller, Secured};
pub use self::session::Session;
pub use self::setup::Setup;
pub use self::transport::Transport;

/// What is wrong with the settings of TLS.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot use {directive} {}: {cause}", path.display())]
    File { directive: &'static str, path: PathBuf, cause: String },
    #[error("cannot use {directive}: {cause}")]
    Value { directive: &'static str, cause: String },
    #[error("{by} needs {missing}")]
    Missing { by: &'static str, missing: &'static str },
    #[error(
        "tls-auth-clients needs tls-ca-cert-file or tls-ca-cert-dir. To serve clients that have no certificate, set it to no"
    )]
    NoAuthority,
    #[error("cannot set TLS up: {0}")]
    Library(#[from] rustls::Error),
}

/// A file, and the directive that led to it.
#[derive(Clone, Copy)]
struct Source<'a> {
    directive: &'static str,
    path: &'a Path,
}

impl Source<'_> {
    fn error(self, cause: impl Display) -> TlsError {
        TlsError::File { directive: self.directive, path: self.path.into(), cause: cause.to_string() }
    }
}
