//! From the settings to what a handshake needs.

use std::path::PathBuf;
use std::sync::Arc;

use config::{CertificateUser, ClientCertificates, Settings};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, SupportedProtocolVersion};

use super::verifier::{Role, Verifier, parse, user_in};
use super::{Source, TlsError, resumption, suites};

/// Ends the search for issuers among certificates that have signed each other.
const MAX_CHAIN: usize = 8;

/// A connection keeps the one that it was accepted under.
#[derive(Clone)]
pub struct Setup {
    pub config: Arc<ServerConfig>,
    pub(super) user: CertificateUser,
}

impl Setup {
    /// Reads the files. Sessions that were made under another setup cannot be resumed under this one.
    pub fn load(settings: &Settings) -> Result<Setup, TlsError> {
        let (versions, provider) = provider(settings)?;
        let trusted = trusted(settings, settings.tls_auth_clients != ClientCertificates::No)?;
        let identity = Identity::of_server(settings).load("tls-port", &trusted)?;
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions)?;
        let builder = match settings.tls_auth_clients {
            ClientCertificates::No => builder.with_no_client_auth(),
            _ if trusted.is_empty() => return Err(TlsError::NoAuthority),
            wanted => {
                let verifier =
                    Verifier::new(trusted, Role::Client { is_mandatory: wanted == ClientCertificates::Yes }, provider);
                builder.with_client_cert_verifier(Arc::new(verifier))
            }
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.ignore_client_order = settings.tls_prefer_server_ciphers;
        resumption::configure(&mut config, settings)?;
        Ok(Setup { config: Arc::new(config), user: settings.tls_auth_clients_user })
    }

    /// The user whom a client's certificate names, if the settings ask for that.
    pub fn user_in(&self, certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
        user_in(certificate, self.user)
    }
}

pub(super) fn provider(
    settings: &Settings,
) -> Result<(Vec<&'static SupportedProtocolVersion>, Arc<CryptoProvider>), TlsError> {
    let (versions, cipher_suites) = suites::choose(settings)?;
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, and peers all offer a classical one too")]
    let provider = CryptoProvider { cipher_suites, ..ring::default_provider() };
    Ok((versions, Arc::new(provider)))
}

/// A directive that names a file, and its value.
type Named<'a> = (&'static str, &'a Option<PathBuf>);

fn source((directive, path): Named<'_>) -> Option<Source<'_>> {
    path.as_deref().map(|path| Source { directive, path })
}

pub(super) fn trusted(settings: &Settings, is_needed: bool) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let mut trusted = Vec::new();
    if let Some(file) = source(("tls-ca-cert-file", &settings.tls_ca_cert_file)) {
        trusted = file.certificates()?;
    }
    if let Some(directory) = source(("tls-ca-cert-dir", &settings.tls_ca_cert_dir)) {
        trusted.extend(directory.hashed_certificates()?);
        if trusted.is_empty() && is_needed {
            return Err(directory.error("it holds no certificate under a hashed name. Run openssl rehash on it"));
        }
    }
    Ok(trusted)
}

/// Where a certificate and its key are.
pub(super) struct Identity<'a> {
    certificate: Named<'a>,
    key: Named<'a>,
    password: Option<&'a [u8]>,
}

impl Identity<'_> {
    fn of_server(settings: &Settings) -> Identity<'_> {
        Identity {
            certificate: ("tls-cert-file", &settings.tls_cert_file),
            key: ("tls-key-file", &settings.tls_key_file),
            password: settings.tls_key_file_pass.as_deref(),
        }
    }

    /// What this server shows to others. As in Redis, that is its own unless both of the client's files are named.
    pub fn of_client(settings: &Settings) -> Identity<'_> {
        if settings.tls_client_cert_file.is_none() || settings.tls_client_key_file.is_none() {
            return Identity::of_server(settings);
        }
        Identity {
            certificate: ("tls-client-cert-file", &settings.tls_client_cert_file),
            key: ("tls-client-key-file", &settings.tls_client_key_file),
            password: settings.tls_client_key_file_pass.as_deref(),
        }
    }

    /// `by` is the directive that calls for it.
    pub fn load(self, by: &'static str, trusted: &[CertificateDer<'static>]) -> Result<CertifiedKey, TlsError> {
        let needed = |named| source(named).ok_or(TlsError::Missing { by, missing: named.0 });
        let mut chain = needed(self.certificate)?.certificates()?;
        let key_file = needed(self.key)?;
        let key = key_file.key(self.password)?;
        // The library's own check refuses certificates of version 1.
        if key.public_key().as_deref() != Some(parse(&chain[0])?.public_key().raw) {
            return Err(key_file.error(format!("it is not the key of the first certificate in {}", self.certificate.0)));
        }
        // OpenSSL completes a lone certificate's chain from the trusted ones, and peers may depend on that.
        if chain.len() == 1 {
            while let Some(issuer) =
                intermediate_above(&chain[chain.len() - 1], trusted).filter(|_| chain.len() < MAX_CHAIN)
            {
                chain.push(issuer.clone());
            }
        }
        Ok(CertifiedKey::new(chain, key))
    }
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
