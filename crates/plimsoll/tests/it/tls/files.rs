//! Certificates and keys as operators have them, at start-up and through `CONFIG SET`.

use std::fs;

use super::Site;
use super::certificates::{Authority, naming, naming_authority};
use crate::support::Value;

const AS_CLIENT: &str = "--cert @/client.crt --key @/client.key PING";

#[track_caller]
fn assert_refused(authority: Authority, flags: &str, expected: &str) {
    let expected = authority.locate(expected);
    let log = Site::try_start(authority, flags).err().expect("the server does not start");
    assert!(log.contains(&expected), "{log}");
}

#[test]
fn a_failed_start_names_the_file_and_the_cause() {
    for (flags, expected) in [
        ("--tls-cert-file @/absent", "tls-cert-file @/absent: No such file"),
        ("--tls-cert-file @/server.key", "tls-cert-file @/server.key: it holds no certificate"),
        ("--tls-key-file @/server.crt", "tls-key-file @/server.crt: it holds no private key"),
        ("--tls-key-file @/client.key", "tls-key-file @/client.key: it is not the key of"),
        ("--tls-ca-cert-file @", "tls-ca-cert-file @: it is not a regular file"),
        ("--tls-ca-cert-dir @/absent", "tls-ca-cert-dir @/absent: No such file"),
    ] {
        assert_refused(Authority::new(), flags, expected);
    }
}

#[test]
fn files_are_read_again_under_the_same_name_and_bad_ones_keep_the_old() {
    let site = Site::with("");
    let shown = || {
        let mut client = site.client();
        assert!(client.is_served());
        client.tls().peer_certificates().unwrap().to_vec()
    };
    let (mut earlier, old) = (site.client(), site.authority.chain("server"));
    assert!(earlier.is_served());
    site.authority.issue("server", naming("renewed"));
    let new = site.authority.chain("server");
    assert_eq!(site.set("maxmemory 1gb"), Value::ok());
    assert_eq!(shown(), old);
    assert_eq!(site.set("tls-cert-file @/server.crt"), Value::ok());
    assert_eq!(shown(), new);

    site.authority.write("server.crt", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    let refusal = site.set("tls-cert-file @/server.crt");
    assert!(refusal.error().contains("Unable to update TLS") && refusal.error().contains("damaged certificate"));
    assert_eq!(site.set("maxmemory 2gb"), Value::ok());
    assert_eq!(shown(), new);
    assert!(earlier.is_served());
}

#[test]
fn keys_load_in_each_format() {
    let site = Site::with("");
    let files = &site.authority;
    for (make, label) in [
        ("genrsa -traditional -out k.key 2048", "BEGIN RSA PRIVATE"),
        ("genrsa -out k.key 2048", "BEGIN PRIVATE"),
        ("ecparam -genkey -name prime256v1 -out k.key", "BEGIN EC PRIVATE"),
        ("ecparam -genkey -name secp384r1 -out k.key", "BEGIN EC PRIVATE"),
        ("genpkey -algorithm ed25519 -out k.key", "BEGIN PRIVATE"),
    ] {
        files.openssl(make);
        assert!(files.read("k.key").contains(label));
        files.openssl("req -new -key k.key -subj /CN=k -CA ca.crt -CAkey ca.key -out k.crt");
        files.write("k.pem", &(files.read("k.key") + &files.read("k.crt")));
        assert_eq!(site.set("tls-cert-file @/k.pem tls-key-file @/k.pem"), Value::ok(), "{make}");
        assert_eq!(site.cli(AS_CLIENT), "PONG", "{make}");
    }
    files.openssl("genrsa -out k.key 1024");
    assert!(site.set("tls-key-file @/k.key").error().contains("RSA of 2048"));
}

#[test]
fn an_encrypted_key_needs_its_password() {
    let site = Site::with("");
    site.authority.openssl("pkey -in server.key -aes256 -passout pass:1234 -out new.key");
    site.authority.openssl("pkey -in server.key -traditional -aes256 -passout pass:1234 -out old.key");
    assert!(site.set("tls-key-file @/new.key").error().contains("tls-key-file-pass is not set"));
    assert!(site.set("tls-key-file @/new.key tls-key-file-pass 4321").error().contains("does not decrypt it"));
    assert_eq!(site.set("tls-key-file @/new.key tls-key-file-pass 1234"), Value::ok());
    assert!(site.client().is_served());
    assert!(site.set("tls-key-file @/old.key").error().contains("openssl pkcs8 -topk8"));
}

#[test]
fn certificates_of_version_1_serve_both_sides() {
    let (site, elsewhere) = (Site::with(""), Authority::new());
    for authority in [&site.authority, &elsewhere] {
        authority.openssl("genrsa -out v1.key 2048");
        authority.openssl("req -new -x509v1 -key v1.key -subj /CN=v1 -CA ca.crt -CAkey ca.key -out v1.crt");
        assert!(authority.openssl("x509 -in v1.crt -noout -text").contains("Version: 1"));
    }
    assert_eq!(site.set("tls-cert-file @/v1.crt tls-key-file @/v1.key"), Value::ok());
    for version in ["TLSv1.2", "TLSv1.3"] {
        assert_eq!(site.set(&format!("tls-protocols {version}")), Value::ok());
        assert_eq!(site.cli("--cert @/v1.crt --key @/v1.key PING"), "PONG");
        assert_ne!(site.cli(&elsewhere.locate("--cert @/v1.crt --key @/v1.key PING")), "PONG");
    }
}

#[test]
fn one_self_signed_certificate_may_be_authority_server_and_client() {
    let (site, elsewhere) = (Site::with("--tls-cert-file @/ca.crt --tls-key-file @/ca.key"), Authority::new());
    assert_eq!(site.cli("--cert @/ca.crt --key @/ca.key PING"), "PONG");
    assert_ne!(site.cli(&elsewhere.locate("--cert @/ca.crt --key @/ca.key PING")), "PONG");
}

#[test]
fn a_lone_certificate_is_sent_with_the_trusted_one_that_issued_it() {
    let authority = Authority::new();
    let middle = authority.issue("middle", naming_authority("middle"));
    authority.issue_under(&middle, "server", naming("server"));
    authority.write("bundle.crt", &(authority.read("ca.crt") + &authority.read("middle.crt")));
    assert!(Site::try_start(authority, "--tls-ca-cert-file @/bundle.crt").unwrap().client().is_served());
}

#[test]
fn only_hashed_names_in_a_directory_are_trusted() {
    let (site, elsewhere) = (Site::with(""), Authority::new());
    site.authority.write("other.crt", &elsewhere.read("ca.crt"));
    fs::create_dir(site.authority.path("trusted")).unwrap();
    site.authority.write("trusted/ca.pem", &site.authority.read("ca.crt"));
    let choose = || site.set("tls-ca-cert-file @/other.crt tls-ca-cert-dir @/trusted");
    assert_eq!(choose(), Value::ok());
    assert!(!site.client().is_served());
    site.authority.openssl("rehash trusted");
    assert_eq!(choose(), Value::ok());
    assert!(site.client().is_served());
}
