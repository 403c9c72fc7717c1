//! From the settings to what a handshake needs.

use std::path::PathBuf;
use std::sync::Arc;

use config::{CertificateUser, ClientCertificates, Settings};
use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::verifier::{Verifier, parse};
use super::{Source, TlsError, resumption, suites};

/// Ends the search for issuers among certificates that have signed each other.
const MAX_CHAIN: usize = 8;

/// A connection keeps the one that it was accepted under.
#[derive(Clone)]
pub struct Setup {
    pub(super) config: Arc<ServerConfig>,
    pub(super) user: CertificateUser,
}

impl Setup {
    /// Reads the files. Sessions that were made under another setup cannot be resumed under this one.
    pub fn load(settings: &Settings) -> Result<Setup, TlsError> {
        let (versions, cipher_suites) = suites::choose(settings)?;
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, and clients all offer a classical one too"
        )]
        let provider = Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() });
        let trusted = trusted(settings)?;
        let identity = identity(settings, &trusted)?;
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions)?;
        let builder = match settings.tls_auth_clients {
            ClientCertificates::No => builder.with_no_client_auth(),
            _ if trusted.is_empty() => return Err(TlsError::NoAuthority),
            wanted => {
                let verifier = Verifier::new(trusted, wanted == ClientCertificates::Yes, provider);
                builder.with_client_cert_verifier(Arc::new(verifier))
            }
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.ignore_client_order = settings.tls_prefer_server_ciphers;
        resumption::configure(&mut config, settings)?;
        Ok(Setup { config: Arc::new(config), user: settings.tls_auth_clients_user })
    }
}

fn source<'a>(directive: &'static str, path: &'a Option<PathBuf>) -> Result<Source<'a>, TlsError> {
    path.as_deref().map(|path| Source { directive, path }).ok_or(TlsError::Missing(directive))
}

fn trusted(settings: &Settings) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let mut trusted = Vec::new();
    if let Ok(file) = source("tls-ca-cert-file", &settings.tls_ca_cert_file) {
        trusted = file.certificates()?;
    }
    if let Ok(directory) = source("tls-ca-cert-dir", &settings.tls_ca_cert_dir) {
        trusted.extend(directory.hashed_certificates()?);
        if trusted.is_empty() && settings.tls_auth_clients != ClientCertificates::No {
            return Err(directory.error("it holds no certificate under a hashed name. Run openssl rehash on it"));
        }
    }
    Ok(trusted)
}

fn identity(settings: &Settings, trusted: &[CertificateDer<'static>]) -> Result<CertifiedKey, TlsError> {
    let mut chain = source("tls-cert-file", &settings.tls_cert_file)?.certificates()?;
    let key_file = source("tls-key-file", &settings.tls_key_file)?;
    let key = key_file.key(settings.tls_key_file_pass.as_deref())?;
    // The library's own check refuses certificates of version 1.
    if key.public_key().as_deref() != Some(parse(&chain[0])?.public_key().raw) {
        return Err(key_file.error("it is not the key of the first certificate in tls-cert-file"));
    }
    // OpenSSL completes a lone certificate's chain from the trusted ones, and clients may depend on that.
    if chain.len() == 1 {
        while let Some(issuer) =
            intermediate_above(&chain[chain.len() - 1], trusted).filter(|_| chain.len() < MAX_CHAIN)
        {
            chain.push(issuer.clone());
        }
    }
    Ok(CertifiedKey::new(chain, key))
}

fn intermediate_above<'a>(
    certificate: &CertificateDer<'_>,
    trusted: &'a [CertificateDer<'static>],
) -> Option<&'a CertificateDer<'static>> {
    let certificate = parse(certificate).ok()?;
    let name = certificate.issuer().as_raw();
    trusted.iter().find(|other| {
        parse(other).is_ok_and(|other| {
            other.subject().as_raw() == name && other.issuer().as_raw() != name && other.validity().is_valid()
        })
    })
}
