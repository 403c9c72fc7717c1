//! Reading certificates and keys. An error never quotes a file, which may hold a secret.

use std::fs;
use std::sync::Arc;

use pkcs8::{EncryptedPrivateKeyInfoRef, SecretDocument};
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::SigningKey;

use super::verifier::parse;
use super::{Source, TlsError};

/// A bundle of all the public authorities is a fiftieth of this.
const MAX_FILE: u64 = 16 << 20;
const ENCRYPTED_BEGIN: &str = "-----BEGIN ENCRYPTED PRIVATE KEY-----";
const ENCRYPTED_END: &str = "-----END ENCRYPTED PRIVATE KEY-----";
const HOW_TO_CONVERT: &str = "Convert it with: openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW";

impl Source<'_> {
    fn read(self) -> Result<Vec<u8>, TlsError> {
        let metadata = fs::metadata(self.path).map_err(|cause| self.error(cause))?;
        // A pipe or a device could hold a worker up for ever.
        if !metadata.is_file() {
            return Err(self.error("it is not a regular file"));
        }
        if metadata.len() > MAX_FILE {
            return Err(self.error("it is too large to hold certificates or a key"));
        }
        fs::read(self.path).map_err(|cause| self.error(cause))
    }

    /// At least one, and all of them can be parsed.
    pub fn certificates(self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.read()?).collect();
        match found {
            Ok(found) if found.is_empty() => Err(self.error("it holds no certificate in PEM format")),
            Ok(found) if found.iter().all(|certificate| parse(certificate).is_ok()) => Ok(found),
            _ => Err(self.error("it holds a damaged certificate")),
        }
    }

    /// Like OpenSSL, trusts only the files that `openssl rehash` has named, whatever else lies in the directory.
    pub fn hashed_certificates(self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let is_hashed = |name: &str| {
            name.split_once('.').is_some_and(|(hash, number)| {
                hash.len() == 8 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) && number.parse::<u32>().is_ok()
            })
        };
        let mut found = Vec::new();
        for entry in fs::read_dir(self.path).map_err(|cause| self.error(cause))? {
            let entry = entry.map_err(|cause| self.error(cause))?;
            // A link may outlive the certificate that was withdrawn.
            if entry.file_name().to_str().is_some_and(is_hashed) && entry.path().exists() {
                found.extend(Source { path: &entry.path(), ..self }.certificates()?);
            }
        }
        Ok(found)
    }

    pub fn key(self, password: Option<&[u8]>) -> Result<Arc<dyn SigningKey>, TlsError> {
        let bytes = self.read()?;
        let text = String::from_utf8_lossy(&bytes);
        if text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(self.error(format!("it is encrypted in OpenSSL's old format. {HOW_TO_CONVERT}")));
        }
        let key = match text.find(ENCRYPTED_BEGIN) {
            Some(start) => PrivateKeyDer::Pkcs8(self.decrypt(&text[start..], password)?.as_bytes().to_vec().into()),
            None => PrivateKeyDer::from_pem_slice(&bytes)
                .map_err(|_| self.error("it holds no private key in PEM format"))?,
        };
        any_supported_type(&key)
            .map_err(|_| self.error("the key must be RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519"))
    }

    fn decrypt(self, pem: &str, password: Option<&[u8]>) -> Result<SecretDocument, TlsError> {
        let password =
            password.ok_or_else(|| self.error(format!("it is encrypted, and {}-pass is not set", self.directive)))?;
        let section = pem.split_inclusive(ENCRYPTED_END).next().unwrap_or(pem);
        let (_, document) = SecretDocument::from_pem(section).map_err(|_| self.error("it holds a damaged key"))?;
        let unsupported = || self.error(format!("it is encrypted in a way that is not supported. {HOW_TO_CONVERT}"));
        let encrypted = EncryptedPrivateKeyInfoRef::try_from(document.as_bytes()).map_err(|_| unsupported())?;
        encrypted.decrypt(password).map_err(|error| match error {
            pkcs8::Error::EncryptedPrivateKey(pkcs8::pkcs5::Error::UnsupportedAlgorithm { .. }) => unsupported(),
            _ => self.error(format!("{}-pass does not decrypt it", self.directive)),
        })
    }
}
