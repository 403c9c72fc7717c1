//! An authority, and a directory of what it has issued.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tempfile::TempDir;

use crate::support::{output_of, redis_program};

pub struct Authority {
    dir: TempDir,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

/// For `localhost`, with this common name.
pub fn naming(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

pub fn naming_authority(name: &str) -> CertificateParams {
    let mut params = naming(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

impl Authority {
    /// Writes the certificates and keys `ca`, `server` and `client`.
    pub fn new() -> Authority {
        let issuer = CertifiedIssuer::self_signed(naming_authority("ca"), KeyPair::generate().unwrap()).unwrap();
        let authority = Authority { dir: TempDir::new().unwrap(), issuer };
        authority.write("ca.crt", &authority.issuer.pem());
        authority.write("ca.key", &authority.issuer.key().serialize_pem());
        for name in ["server", "client"] {
            authority.issue(name, naming(name));
        }
        authority
    }

    /// Writes `name.crt` and `name.key`.
    pub fn issue(&self, name: &str, params: CertificateParams) -> Issuer<'static, KeyPair> {
        self.issue_under(&self.issuer, name, params)
    }

    pub fn issue_under(
        &self,
        issuer: &Issuer<'_, KeyPair>,
        name: &str,
        params: CertificateParams,
    ) -> Issuer<'static, KeyPair> {
        let key = KeyPair::generate().unwrap();
        self.write(&format!("{name}.crt"), &params.signed_by(&key, issuer).unwrap().pem());
        self.write(&format!("{name}.key"), &key.serialize_pem());
        Issuer::new(params, key)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.dir.path().join(file)
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::write(self.path(file), text).unwrap();
    }

    /// Puts the directory in place of each `@`.
    pub fn locate(&self, line: &str) -> String {
        line.replace('@', self.dir.path().to_str().unwrap())
    }

    /// Runs the OpenSSL that came with Redis, for the kinds of file that only it makes.
    #[track_caller]
    pub fn openssl(&self, line: &str) -> String {
        let mut openssl = Command::new(redis_program("openssl"));
        output_of(openssl.args(line.split_whitespace()).env("OPENSSL_CONF", "/dev/null").current_dir(&self.dir))
    }

    pub fn chain(&self, name: &str) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_file_iter(self.path(&format!("{name}.crt"))).unwrap().map(Result::unwrap).collect()
    }

    pub fn client_config(
        &self,
        name: Option<&str>,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots);
        let Some(name) = name else { return Arc::new(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_file(self.path(&format!("{name}.key"))).unwrap();
        Arc::new(builder.with_client_auth_cert(self.chain(name), key).unwrap())
    }
}
