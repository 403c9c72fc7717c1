//! TLS towards other servers, which `MIGRATE` uses under `tls-cluster`.

use std::path::Path;

use rcgen::ExtendedKeyUsagePurpose::ClientAuth;

use super::Site;
use super::certificates::{Authority, naming};
use crate::support::{PLIMSOLL, Port, Server, Value, args, pattern};

const FILES: &str = "--tls-cert-file @/server.crt --tls-key-file @/server.key --tls-ca-cert-file @/ca.crt";

/// A server with no TLS port.
fn try_start(authority: &Authority, flags: &str) -> Result<Server, String> {
    Server::try_start(Path::new(PLIMSOLL), &authority.locate(flags).split_whitespace().collect::<Vec<_>>())
}

fn send_key(source: &Server, port: &Port) -> Value {
    let mut client = source.client();
    client.call(&args!["SET", "k", pattern(1, 3 << 20)]);
    client.run(&format!("MIGRATE 127.0.0.1 {} k 0 60000 REPLACE", port.number))
}

#[test]
fn a_key_reaches_redis_by_either_version_whatever_host_its_certificate_names() {
    let (authority, port) = (Authority::new(), Port::claim());
    let flags = authority.locate(&format!("--tls-port {} {FILES}", port.number));
    let redis = Server::redis(&flags.split_whitespace().collect::<Vec<_>>());
    for version in ["TLSv1.2", "TLSv1.3"] {
        let source = try_start(&authority, &format!("{FILES} --tls-cluster yes --tls-protocols {version}")).unwrap();
        assert_eq!(send_key(&source, &port), Value::ok());
        assert!(redis.client().run("GETDEL k").bytes() == pattern(1, 3 << 20));
    }
}

#[test]
fn the_clients_certificate_is_shown_in_place_of_the_servers() {
    let site = Site::with("--tls-auth-clients-user CN");
    let mut operator = site.server.client();
    operator.ok("ACL SETUSER client on ~* +@all");
    operator.ok("ACL SETUSER server on +select");
    let source = try_start(&site.authority, &format!("{FILES} --tls-cluster yes")).unwrap();
    assert!(send_key(&source, &site.port).error().contains("NOPERM User server"));
    let set = "CONFIG SET tls-client-cert-file @/client.crt tls-client-key-file @/client.key";
    source.client().ok(&site.authority.locate(set));
    assert_eq!(send_key(&source, &site.port), Value::ok());
}

#[test]
fn a_target_gets_nothing_unless_a_trusted_authority_made_it_a_server() {
    let (site, stranger) = (Site::with("--tls-auth-clients no"), Authority::new());
    let is_refused = |authority| {
        let source = try_start(authority, &format!("{FILES} --tls-cluster yes")).unwrap();
        send_key(&source, &site.port) == Value::Error("IOERR error or timeout connecting to the client".into())
    };
    assert!(is_refused(&stranger) && !is_refused(&site.authority));
    let mut only_a_client = naming("other");
    only_a_client.extended_key_usages = vec![ClientAuth];
    site.authority.issue("other", only_a_client);
    assert_eq!(site.set("tls-cert-file @/other.crt tls-key-file @/other.key"), Value::ok());
    assert!(is_refused(&site.authority));
}

#[test]
fn bad_files_are_refused_at_the_start_and_later_once_they_are_needed() {
    let authority = Authority::new();
    let mismatched = format!("{FILES} --tls-client-cert-file @/client.crt --tls-client-key-file @/server.key");
    for (flags, expected) in [
        ("", "tls-replication needs tls-cert-file"),
        ("--tls-cert-file @/server.crt --tls-key-file @/server.key", "tls-replication needs tls-ca-cert-file"),
        (&mismatched, "it is not the key of the first certificate in tls-client-cert-file"),
    ] {
        let log = try_start(&authority, &format!("{flags} --tls-replication yes")).unwrap_err();
        assert!(log.contains(expected), "{log}");
        let server = try_start(&authority, flags).unwrap();
        assert!(server.client().run("CONFIG SET tls-replication yes").error().contains(expected));
    }
}
