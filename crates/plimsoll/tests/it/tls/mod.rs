//! TLS, with certificates that are made for each test.

pub mod certificates;
pub mod client;
mod files;
mod handshakes;
mod outgoing;
mod traffic;

use std::path::Path;
use std::process::Command;

use rustls::SupportedProtocolVersion;

use self::certificates::Authority;
use self::client::TlsClient;
use crate::support::{PLIMSOLL, Port, Server, Value, redis_program, run};

/// A server with both a plain and a TLS port, and the authority that it trusts.
struct Site {
    server: Server,
    port: Port,
    authority: Authority,
}

impl Site {
    /// Its flags may name the authority's directory as `@`.
    fn try_start(authority: Authority, flags: &str) -> Result<Site, String> {
        let port = Port::claim();
        let files = "--tls-cert-file @/server.crt --tls-key-file @/server.key --tls-ca-cert-file @/ca.crt";
        let line = authority.locate(&format!("--threads 2 --tls-port {} {files} {flags}", port.number));
        let server = Server::try_start(Path::new(PLIMSOLL), &line.split_whitespace().collect::<Vec<_>>())?;
        Ok(Site { server, port, authority })
    }

    #[track_caller]
    fn with(flags: &str) -> Site {
        Site::try_start(Authority::new(), flags).unwrap()
    }

    /// A client that shows the certificate of this name, if any.
    fn client_as(&self, name: Option<&str>) -> TlsClient {
        TlsClient::connect(self.port.number, self.authority.client_config(name, rustls::ALL_VERSIONS))
    }

    fn client(&self) -> TlsClient {
        self.client_as(Some("client"))
    }

    fn client_on(&self, version: &'static SupportedProtocolVersion) -> TlsClient {
        TlsClient::connect(self.port.number, self.authority.client_config(Some("client"), &[version]))
    }

    /// `CONFIG SET`, over the plain port.
    fn set(&self, pairs: &str) -> Value {
        self.server.client().run(&self.authority.locate(&format!("CONFIG SET {pairs}")))
    }

    /// What the real `redis-cli` prints.
    fn cli(&self, line: &str) -> String {
        let line = self.authority.locate(&format!("--tls -p {} --cacert @/ca.crt {line}", self.port.number));
        run(Command::new(redis_program("redis-cli")).args(line.split_whitespace())).1.trim().to_owned()
    }
}
