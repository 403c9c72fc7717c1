//! Protocol versions and cipher suites, by OpenSSL's names.

use std::sync::LazyLock;

use config::Settings;
use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::ring::cipher_suite as ring;
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion, Tls12CipherSuite};

use super::TlsError;

/// TLS 1.2 cannot change keys, so the library closes a connection after 2^24 records of AES-GCM, which a busy client
/// reaches in minutes. That limit assumes full records, and replies are about a 256th of one.
const TLS12_RECORDS: u64 = 1 << 32;

/// In OpenSSL's order of preference.
static TLS13_SUITES: [(&str, &SupportedCipherSuite); 3] = [
    ("TLS_AES_256_GCM_SHA384", &ring::TLS13_AES_256_GCM_SHA384),
    ("TLS_CHACHA20_POLY1305_SHA256", &ring::TLS13_CHACHA20_POLY1305_SHA256),
    ("TLS_AES_128_GCM_SHA256", &ring::TLS13_AES_128_GCM_SHA256),
];

static TLS12_CIPHERS: LazyLock<[Cipher; 6]> = LazyLock::new(|| {
    [
        Cipher::new("ECDHE-ECDSA-AES256-GCM-SHA384", ring::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
        Cipher::new("ECDHE-RSA-AES256-GCM-SHA384", ring::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
        Cipher::new("ECDHE-ECDSA-CHACHA20-POLY1305", ring::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
        Cipher::new("ECDHE-RSA-CHACHA20-POLY1305", ring::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
        Cipher::new("ECDHE-ECDSA-AES128-GCM-SHA256", ring::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
        Cipher::new("ECDHE-RSA-AES128-GCM-SHA256", ring::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ]
});

#[derive(PartialEq)]
struct Cipher {
    name: &'static str,
    suite: Tls12CipherSuite,
}

impl Cipher {
    fn new(name: &'static str, suite: SupportedCipherSuite) -> Cipher {
        let SupportedCipherSuite::Tls12(suite) = suite else { unreachable!("{name} is of TLS 1.2") };
        let confidentiality_limit = suite.common.confidentiality_limit.max(TLS12_RECORDS);
        let common = CipherSuiteCommon { confidentiality_limit, ..suite.common };
        Cipher { name, suite: Tls12CipherSuite { common, ..*suite } }
    }

    /// These are all of OpenSSL's words that cover any of the ciphers here, so no exclusion is missed.
    fn answers_to(&self, word: &str) -> bool {
        match word {
            "ALL" | "DEFAULT" | "HIGH" | "TLSv1.2" | "ECDH" | "ECDHE" | "EECDH" | "kECDHE" | "kEECDH" => true,
            "aRSA" => self.name.contains("-RSA"),
            "aECDSA" | "ECDSA" => self.name.contains("ECDSA"),
            "AES" | "AESGCM" | "FIPS" => self.name.contains("AES"),
            "AES128" | "AES256" | "CHACHA20" => self.name.contains(word),
            _ => word == self.name || self.suite.common.suite.as_str() == Some(word),
        }
    }
}

/// What the settings allow, best first.
pub fn choose(
    settings: &Settings,
) -> Result<(Vec<&'static SupportedProtocolVersion>, Vec<SupportedCipherSuite>), TlsError> {
    let refuse = |directive| move |cause| TlsError::Value { directive, cause };
    let (versions, mut suites) = (versions(&settings.tls_protocols).map_err(refuse("tls-protocols"))?, Vec::new());
    if versions.contains(&&TLS13) {
        suites = tls13_suites(&settings.tls_ciphersuites).map_err(refuse("tls-ciphersuites"))?;
    }
    if versions.contains(&&TLS12) {
        let ciphers = tls12_ciphers(&settings.tls_ciphers).map_err(refuse("tls-ciphers"))?;
        suites.extend(ciphers.into_iter().map(|cipher| SupportedCipherSuite::Tls12(&cipher.suite)));
    }
    Ok((versions, suites))
}

fn versions(list: &str) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    if list.is_empty() {
        return Ok(vec![&TLS13, &TLS12]);
    }
    let mut versions = Vec::new();
    for word in list.split_whitespace() {
        match word.to_ascii_lowercase().as_str() {
            "tlsv1.3" => versions.push(&TLS13),
            "tlsv1.2" => versions.push(&TLS12),
            "tlsv1" | "tlsv1.1" => {}
            _ => return Err(format!("{word} is not one of TLSv1, TLSv1.1, TLSv1.2 and TLSv1.3")),
        }
    }
    if versions.is_empty() { Err("Plimsoll speaks only TLSv1.2 and TLSv1.3".into()) } else { Ok(versions) }
}

fn none_of<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("it allows none of those that Plimsoll has: {}", names.collect::<Vec<_>>().join(":"))
}

fn tls13_suites(list: &str) -> Result<Vec<SupportedCipherSuite>, String> {
    if list.is_empty() {
        return Ok(TLS13_SUITES.iter().map(|&(_, suite)| *suite).collect());
    }
    let mut chosen = Vec::new();
    for word in list.split(':') {
        let found = TLS13_SUITES.iter().find(|(name, _)| *name == word.trim()).map(|&(_, suite)| *suite);
        chosen.extend(found.filter(|suite| !chosen.contains(suite)));
    }
    if chosen.is_empty() { Err(none_of(TLS13_SUITES.iter().map(|&(name, _)| name))) } else { Ok(chosen) }
}

/// Follows a list in the language of `openssl ciphers`.
fn tls12_ciphers(list: &str) -> Result<Vec<&'static Cipher>, String> {
    let (mut chosen, mut allowed): (Vec<&Cipher>, Vec<&Cipher>) = (Vec::new(), TLS12_CIPHERS.iter().collect());
    if list.is_empty() {
        return Ok(allowed);
    }
    // A command needs no separator before it.
    for rule in list.replace('@', ":@").split([':', ',', ';', ' ']) {
        let words = rule.strip_prefix(['!', '-', '+']).unwrap_or(rule);
        let covers = |cipher: &Cipher| words.split('+').all(|word| cipher.answers_to(word));
        match rule.as_bytes() {
            b"@STRENGTH" => chosen.sort_by_key(|cipher| cipher.answers_to("AES128")),
            // Nothing here is weaker than these ask.
            b"@SECLEVEL=0" | b"@SECLEVEL=1" | b"@SECLEVEL=2" => {}
            _ if rule.starts_with('@') || rule.starts_with("SUITEB") => return Err(format!("{rule} is not supported")),
            _ if !words.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-+._".contains(&byte)) => {
                return Err(format!("{rule} is not a rule"));
            }
            [b'!', ..] => {
                [&mut chosen, &mut allowed].into_iter().for_each(|list| list.retain(|cipher| !covers(cipher)))
            }
            [b'-', ..] => chosen.retain(|cipher| !covers(cipher)),
            [b'+', ..] => chosen.sort_by_key(|cipher| covers(cipher)),
            _ => {
                let new: Vec<_> = allowed.iter().filter(|cipher| covers(cipher) && !chosen.contains(cipher)).collect();
                chosen.extend(new);
            }
        }
    }
    if chosen.is_empty() { Err(none_of(TLS12_CIPHERS.iter().map(|cipher| cipher.name))) } else { Ok(chosen) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Places in [`TLS12_CIPHERS`].
    fn places(list: &str) -> Vec<usize> {
        let place = |cipher| TLS12_CIPHERS.iter().position(|other| other == cipher).unwrap();
        tls12_ciphers(list).unwrap().into_iter().map(place).collect()
    }

    #[test]
    fn cipher_lists_mean_what_they_do_to_openssl() {
        assert_eq!(places("DEFAULT:!MEDIUM"), [0, 1, 2, 3, 4, 5]);
        assert_eq!(places("HIGH:!aNULL:!SHA256:!RSA:!AES128"), [0, 1, 2, 3]);
        assert_eq!(places("ECDHE-RSA-AES128-GCM-SHA256:AES256-SHA:ECDHE+CHACHA20"), [5, 2, 3]);
        assert_eq!(places("!CHACHA20,ALL -ECDSA"), [1, 5]);
        assert_eq!(places("AESGCM:-AES256:aRSA+AES256"), [4, 5, 1]);
        assert_eq!(places("aRSA:+AES256"), [3, 5, 1]);
        assert_eq!(places("AES128+aRSA:AES256+aRSA@STRENGTH"), [1, 5]);
    }

    #[test]
    fn a_list_that_cannot_be_honoured_is_refused() {
        for list in ["AES128-SHA256", "ALL:!ECDHE", "ALL:@SECLEVEL=3", "SUITEB128", "ALL:AES!AES128"] {
            assert!(tls12_ciphers(list).is_err(), "{list}");
        }
        assert!(tls13_suites("TLS_AES_128_CCM_SHA256").is_err());
        assert!(versions("TLSv1.1").is_err() && versions("TLSv1.2 SSLv3").is_err());
        assert_eq!(versions("TLSv1.1 tlsv1.2"), Ok(vec![&TLS12]));
    }

    #[test]
    fn tls_1_2_outlasts_the_librarys_limit_on_records() {
        assert!(TLS12_CIPHERS.iter().all(|cipher| cipher.suite.common.confidentiality_limit > 1 << 24));
    }
}
