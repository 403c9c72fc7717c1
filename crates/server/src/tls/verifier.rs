//! Checking a peer's certificate. `webpki` does it, but for two kinds that it refuses and Redis's users have:
//! certificates of version 1, which `openssl x509 -req` makes, and a self-signed one that serves as its own authority.
//! It also asks less of authorities than OpenSSL does, so the rest is asked here.

use std::ptr;
use std::sync::Arc;

use config::CertificateUser;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity, VerifiedPath, anchor_from_trusted_cert};
use x509_parser::prelude::{ExtendedKeyUsage, FromDer, GeneralName, ParsedExtension, X509Certificate, X509Version};

#[derive(Debug, thiserror::Error)]
#[error("the issuer of a certificate of version 1 must itself be trusted")]
struct UntrustedIssuerOfVersion1;

pub fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, Error> {
    match X509Certificate::from_der(certificate) {
        Ok(([], parsed)) => Ok(parsed),
        _ => Err(CertificateError::BadEncoding.into()),
    }
}

/// The user whom a certificate names.
pub fn user_in(certificate: &CertificateDer<'_>, field: CertificateUser) -> Option<Vec<u8>> {
    let certificate = parse(certificate).ok()?;
    match field {
        CertificateUser::Off => None,
        CertificateUser::CommonName => certificate.subject().iter_common_name().next()?.as_str().ok().map(Vec::from),
        CertificateUser::Uri => {
            let names = &certificate.subject_alternative_name().ok()??.value.general_names;
            names.iter().find_map(|name| if let GeneralName::URI(uri) = name { Some(Vec::from(*uri)) } else { None })
        }
    }
}

/// What the peer is to this server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client { is_mandatory: bool },
    Server,
}

impl Role {
    fn is_among(self, usage: &ExtendedKeyUsage<'_>) -> bool {
        if self == Role::Server { usage.server_auth } else { usage.client_auth }
    }

    /// Redis's own script marks a server's certificate with Netscape's extension alone.
    fn suits(self, certificate: &X509Certificate<'_>) -> bool {
        let is_server = self == Role::Server;
        certificate.extensions().iter().all(|extension| match extension.parsed_extension() {
            ParsedExtension::ExtendedKeyUsage(usage) => self.is_among(usage),
            ParsedExtension::KeyUsage(usage) => {
                usage.digital_signature() || usage.key_agreement() || is_server && usage.key_encipherment()
            }
            ParsedExtension::NSCertType(kind) if is_server => kind.ssl_server(),
            ParsedExtension::NSCertType(kind) => kind.ssl_client(),
            _ => true,
        })
    }
}

#[derive(Debug)]
pub struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    /// What the library keeps of those that may issue others, and the place of each among the trusted.
    anchors: Vec<TrustAnchor<'static>>,
    places: Vec<usize>,
    role: Role,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(trusted: Vec<CertificateDer<'static>>, role: Role, provider: Arc<CryptoProvider>) -> Verifier {
        let issuers = trusted.iter().zip(0..).filter(|(it, _)| parse(it).is_ok_and(|parsed| may_issue(&parsed)));
        let (anchors, places) =
            issuers.filter_map(|(it, place)| Some((anchor_from_trusted_cert(it).ok()?.to_owned(), place))).unzip();
        Verifier { trusted, anchors, places, role, algorithms: provider.signature_verification_algorithms }
    }

    fn check(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let (leaf, seconds) = (parse(certificate)?, now.as_secs() as i64);
        let fault = if seconds < leaf.validity().not_before.timestamp() {
            CertificateError::NotValidYet
        } else if seconds > leaf.validity().not_after.timestamp() {
            CertificateError::Expired
        } else if !self.role.suits(&leaf) {
            CertificateError::InvalidPurpose
        } else if is_self_issued(&leaf) && self.trusted.iter().any(|trusted| trusted[..] == certificate[..]) {
            return Ok(());
        } else if leaf.version() == X509Version::V1 && leaf.extensions().is_empty() {
            if self.has_trusted_issuer(&leaf, now) {
                return Ok(());
            }
            CertificateError::Other(OtherError(Arc::new(UntrustedIssuerOfVersion1)))
        } else {
            use webpki::Error::{CertExpired, InvalidCertValidity, InvalidSignatureForPublicKey, UnknownIssuer};
            match self.check_chain(certificate, intermediates, now) {
                Ok(()) => return Ok(()),
                Err(UnknownIssuer) => CertificateError::UnknownIssuer,
                Err(CertExpired { .. } | InvalidCertValidity) => CertificateError::Expired,
                Err(InvalidSignatureForPublicKey) => CertificateError::BadSignature,
                Err(error) => CertificateError::Other(OtherError(Arc::new(error))),
            }
        };
        Err(fault.into())
    }

    fn check_chain(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), webpki::Error> {
        let leaf = EndEntityCert::try_from(leaf)?;
        let usage = if self.role == Role::Server { KeyUsage::server_auth() } else { KeyUsage::client_auth() };
        let check = |path: &VerifiedPath<'_>| self.check_authorities(path, now);
        leaf.verify_for_usage(self.algorithms.all, &self.anchors, intermediates, now, usage, None, Some(&check))?;
        Ok(())
    }

    /// After an error the library tries other paths, such as one to a renewed certificate of the same authority.
    fn check_authorities(&self, path: &VerifiedPath<'_>, now: UnixTime) -> Result<(), webpki::Error> {
        let anchor = self.anchors.iter().position(|anchor| ptr::eq(anchor, path.anchor()));
        let root = &self.trusted[self.places[anchor.ok_or(webpki::Error::UnknownIssuer)?]];
        let mut below = 0;
        for authority in path.intermediate_certificates().map(|it| it.der()).chain([root[..].into()]) {
            let authority = parse(&authority).map_err(|_| webpki::Error::BadDer)?;
            check_authority(&authority, self.role, below, now)?;
            below += u32::from(!is_self_issued(&authority));
        }
        Ok(())
    }

    fn has_trusted_issuer(&self, leaf: &X509Certificate<'_>, now: UnixTime) -> bool {
        let (signed, signature) = (leaf.tbs_certificate.as_ref(), leaf.signature_value.as_ref());
        self.trusted.iter().filter_map(|issuer| parse(issuer).ok()).any(|issuer| {
            issuer.subject().as_raw() == leaf.issuer().as_raw()
                && check_authority(&issuer, self.role, 0, now).is_ok()
                && matches!(issuer.name_constraints(), Ok(None))
                && is_signed_by(&issuer, self.algorithms.all, signed, signature)
        })
    }
}

fn is_self_issued(certificate: &X509Certificate<'_>) -> bool {
    certificate.subject().as_raw() == certificate.issuer().as_raw()
}

/// The library would take any trusted certificate for an authority, even a client's own.
fn may_issue(certificate: &X509Certificate<'_>) -> bool {
    let (Ok(constraints), Ok(usage)) = (certificate.basic_constraints(), certificate.key_usage()) else { return false };
    let is_authority = match constraints {
        Some(constraints) => constraints.value.ca,
        None => usage.is_some() || certificate.version() == X509Version::V1 && is_self_issued(certificate),
    };
    is_authority && usage.is_none_or(|usage| usage.value.key_cert_sign())
}

/// Whether a certificate may vouch for such a peer now, through so many other authorities.
fn check_authority(
    authority: &X509Certificate<'_>,
    role: Role,
    below: u32,
    now: UnixTime,
) -> Result<(), webpki::Error> {
    let validity = authority.validity();
    let most_below = authority.basic_constraints().ok().flatten().and_then(|it| it.value.path_len_constraint);
    let serves_role = authority.extended_key_usage().is_ok_and(|usage| usage.is_none_or(|it| role.is_among(it.value)));
    if !(validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&(now.as_secs() as i64)) {
        Err(webpki::Error::InvalidCertValidity)
    } else if !may_issue(authority) || !serves_role {
        Err(webpki::Error::EndEntityUsedAsCa)
    } else if most_below.is_some_and(|most| below > most) {
        Err(webpki::Error::PathLenConstraintViolated)
    } else {
        Ok(())
    }
}

fn is_signed_by(
    signer: &X509Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = SubjectPublicKeyInfoDer::from(signer.public_key().raw);
    RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
        algorithms.iter().any(|&algorithm| key.verify_signature(algorithm, message, signature).is_ok())
    })
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.role == Role::Client { is_mandatory: true }
    }

    /// Redis names no authorities either, so a client shows whatever it has.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(certificate, intermediates, now).map(|()| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let scheme = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = scheme.map_or(&[][..], |(_, algorithms)| algorithms);
        is_signed_by(&parse(certificate)?, algorithms, message, signed.signature())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = SubjectPublicKeyInfoDer::from(parse(certificate)?.tbs_certificate.subject_pki.raw);
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ServerCertVerifier for Verifier {
    /// Redis does not compare the certificate with the host's name either.
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(certificate, intermediates, now).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        ClientCertVerifier::verify_tls12_signature(self, message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        ClientCertVerifier::verify_tls13_signature(self, message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
