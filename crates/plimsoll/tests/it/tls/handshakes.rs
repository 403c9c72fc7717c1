//! Who is let in, on what terms, and what happens to those who are not.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use rcgen::{BasicConstraints, CustomExtension, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose, SanType};
use rustls::version::{TLS12, TLS13};
use rustls::{CipherSuite, HandshakeKind};

use super::certificates::{Authority, naming, naming_authority};
use super::client::socket_to;
use super::{Site, TlsClient};
use crate::support::{Value, wait_until};

#[track_caller]
fn await_closing(mut socket: TcpStream) {
    if let Err(error) = socket.read_to_end(&mut Vec::new()) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
fn tls_auth_clients_says_who_needs_a_certificate() {
    let (site, elsewhere) = (Site::with(""), Authority::new());
    site.authority.write("stranger.crt", &elsewhere.read("client.crt"));
    site.authority.write("stranger.key", &elsewhere.read("client.key"));
    for (value, served) in [("no", [true; 3]), ("optional", [true, true, false]), ("yes", [true, false, false])] {
        assert_eq!(site.set(&format!("tls-auth-clients {value}")), Value::ok());
        assert_eq!([Some("client"), None, Some("stranger")].map(|name| site.client_as(name).is_served()), served);
    }
}

#[test]
fn a_certificate_must_be_in_date_and_meant_for_clients() {
    let site = Site::with("");
    let [mut expired, mut early, mut for_servers, mut for_netscape_servers] = ["a", "b", "c", "d"].map(naming);
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    early.not_before = rcgen::date_time_ymd(3001, 1, 1);
    for_servers.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    let kind = CustomExtension::from_oid_content(&[2, 16, 840, 1, 113_730, 1, 1], vec![3, 2, 6, 0x40]);
    for_netscape_servers.custom_extensions.push(kind);
    for params in [expired, early, for_servers, for_netscape_servers] {
        site.authority.issue("unfit", params);
        assert!(site.client_as(Some("unfit")).try_run("PING").is_err());
    }
}

#[test]
fn a_chain_may_pass_through_an_authority_but_not_through_a_client() {
    let site = Site::with("");
    for (params, served) in [(naming_authority("middle"), true), (naming("middle"), false)] {
        let middle = site.authority.issue("middle", params);
        site.authority.issue_under(&middle, "leaf", naming("leaf"));
        site.authority.write("leaf.crt", &(site.authority.read("leaf.crt") + &site.authority.read("middle.crt")));
        for trusted in ["ca", "middle"] {
            assert_eq!(site.set(&format!("tls-ca-cert-file @/{trusted}.crt")), Value::ok());
            assert_eq!(site.client_as(Some("leaf")).is_served(), served);
        }
    }
}

#[test]
fn every_authority_of_a_chain_must_be_fit_to_vouch_for_a_client() {
    let site = Site::with("");
    let [fit, mut expired, mut early, mut for_servers, mut not_signing, mut last] = ["upper"; 6].map(naming_authority);
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    early.not_before = rcgen::date_time_ymd(3001, 1, 1);
    for_servers.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    not_signing.key_usages.push(KeyUsagePurpose::DigitalSignature);
    last.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let unfit = [expired, early, for_servers, not_signing].map(|params| (params, [false; 2]));
    for (params, served) in [(fit, [true; 2]), (last, [true, false])].into_iter().chain(unfit) {
        let authority = &site.authority;
        let upper = authority.issue("upper", params);
        let lower = authority.issue_under(&upper, "lower", naming_authority("lower"));
        for (issuer, name) in [(&upper, "near"), (&lower, "far")] {
            authority.issue_under(issuer, name, naming(name));
            let chain = [name, "lower", "upper"].map(|name| authority.read(&format!("{name}.crt")));
            authority.write(&format!("{name}.crt"), &chain.concat());
        }
        for trusted in ["ca", "upper"] {
            assert_eq!(site.set(&format!("tls-ca-cert-file @/{trusted}.crt")), Value::ok());
            assert_eq!(["near", "far"].map(|name| site.client_as(Some(name)).is_served()), served, "{trusted}");
        }
    }
}

#[test]
fn a_certificate_may_name_its_user() {
    let site = Site::with("");
    let mut params = naming("alice");
    params.subject_alt_names.push(SanType::URI("spiffe://example/bob".try_into().unwrap()));
    site.authority.issue("both", params);
    site.server.client().ok("ACL SETUSER alice on +@all");
    site.server.client().ok("ACL SETUSER spiffe://example/bob on +@all");
    let cases = [("off", "both", "default"), ("CN", "both", "alice"), ("CN", "client", "default")];
    for (field, name, user) in cases.into_iter().chain([("URI", "both", "spiffe://example/bob")]) {
        assert_eq!(site.set(&format!("tls-auth-clients-user {field}")), Value::ok());
        assert_eq!(site.cli(&format!("--cert @/{name}.crt --key @/{name}.key ACL WHOAMI")), user);
    }
}

#[test]
fn tls_protocols_is_honoured_or_refused() {
    let site = Site::with("");
    for (value, served) in [("TLSv1.2", [true, false]), ("TLSv1.3", [false, true])] {
        assert_eq!(site.set(&format!("tls-protocols {value}")), Value::ok());
        assert_eq!([&TLS12, &TLS13].map(|version| site.client_on(version).is_served()), served);
    }
    assert!(site.set("tls-protocols TLSv1.1").error().contains("speaks only TLSv1.2 and TLSv1.3"));
}

#[test]
fn the_suite_is_the_clients_choice_among_those_allowed_unless_the_server_prefers_its_own() {
    let site = Site::with(
        "--tls-ciphers CHACHA20:AES128 --tls-ciphersuites TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_GCM_SHA256",
    );
    let agreed = |version| {
        let mut client = site.client_on(version);
        assert!(client.is_served());
        client.tls().negotiated_cipher_suite().unwrap().suite()
    };
    assert_eq!(agreed(&TLS12), CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256);
    assert_eq!(agreed(&TLS13), CipherSuite::TLS13_AES_128_GCM_SHA256);
    assert_eq!(site.set("tls-prefer-server-ciphers yes"), Value::ok());
    assert_eq!(agreed(&TLS12), CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256);
    assert_eq!(agreed(&TLS13), CipherSuite::TLS13_CHACHA20_POLY1305_SHA256);
    assert!(site.set("tls-ciphers AES128-SHA256").error().contains("ECDHE-RSA-AES128-GCM-SHA256"));
}

#[test]
fn a_session_is_resumed_with_its_user_until_the_settings_change() {
    for version in [&TLS12, &TLS13] {
        let site = Site::with("--tls-auth-clients-user CN");
        site.server.client().ok("ACL SETUSER client on +@all");
        let config = site.authority.client_config(Some("client"), &[version]);
        let is_resumed = || {
            let mut client = TlsClient::connect(site.port.number, config.clone());
            client.send("ACL WHOAMI\r\n");
            client.expect("$6\r\nclient\r\n");
            client.tls().handshake_kind() == Some(HandshakeKind::Resumed)
        };
        assert_eq!([is_resumed(), is_resumed()], [false, true]);
        assert_eq!(site.set("tls-ca-cert-file @/ca.crt"), Value::ok());
        assert_eq!([is_resumed(), is_resumed()], [false, true]);
        assert_eq!(site.set("tls-session-caching no"), Value::ok());
        assert_eq!([is_resumed(), is_resumed()], [false, false]);
    }
}

#[test]
fn a_client_over_maxclients_is_told_so_inside_tls() {
    let site = Site::with("");
    let mut plain = site.server.client();
    plain.ok("CONFIG SET maxclients 1");
    assert_eq!(site.client().rest(), b"-ERR max number of clients reached\r\n");
    assert_eq!(plain.info_number("rejected_connections"), 1);
}

#[test]
fn what_is_not_a_handshake_is_closed_with_one_line_in_the_log() {
    let site = Site::with("--loglevel verbose");
    let record = |body: &[u8]| [&[22, 3, 1][..], &(body.len() as u16).to_be_bytes(), body].concat();
    let endless = [record(&[1, 0, 0xff, 0]), record(&[0; 100]).repeat(400)].concat();
    let inputs = [b"*1\r\n$4\r\nPING\r\n".to_vec(), record(&[1, 0, 0, 2, 9, 9]), vec![22, 3, 1, 0xff, 0xff], endless];
    for (number, input) in inputs.iter().enumerate() {
        let mut socket = socket_to(site.port.number);
        // It may be closed before all is written.
        let _ = socket.write_all(input);
        await_closing(socket);
        assert_eq!(site.server.logged("Closing the TLS connection"), number + 1);
    }
    assert_eq!([site.server.logged("other than TLS"), site.server.logged("handshake message of over")], [1, 1]);
    assert!(site.client().is_served());
}

#[test]
fn no_damage_to_a_hello_harms_the_server() {
    let (site, mut random) = (Site::with(""), fastrand::Rng::with_seed(4));
    for round in 0..400 {
        let mut config = (*site.authority.client_config(None, &[[&TLS12, &TLS13][round % 2]])).clone();
        config.max_fragment_size = random.bool().then(|| random.usize(32..100));
        let mut client = TlsClient::connect(site.port.number, config.into());
        let mut hello = client.encrypt(b"").repeat(random.usize(1..3));
        for _ in 0..random.usize(..4) {
            let place = random.usize(..hello.len());
            hello[place] = random.u8(..);
        }
        // It may be closed before all is written.
        let _ = hello.chunks(random.usize(1..400)).try_for_each(|piece| client.socket().write_all(piece));
        let _ = client.socket().shutdown(Shutdown::Write);
        await_closing(client.socket().try_clone().unwrap());
    }
    assert!(site.client().is_served());
}

#[test]
fn a_handshake_may_arrive_in_small_records() {
    let site = Site::with("");
    for version in [&TLS12, &TLS13] {
        let mut config = (*site.authority.client_config(Some("client"), &[version])).clone();
        config.max_fragment_size = Some(32);
        assert!(TlsClient::connect(site.port.number, config.into()).is_served());
    }
}

#[test]
fn an_unfinished_handshake_is_closed_and_gives_up_its_place() {
    let site = Site::with("--timeout 1 --maxclients 2 --loglevel verbose");
    let mut sockets = [(); 2].map(|()| socket_to(site.port.number));
    sockets[0].write_all(&[22, 3, 1]).unwrap();
    sockets.into_iter().for_each(await_closing);
    assert_eq!(site.server.logged("took too long"), 2);
    wait_until("there is room", || site.client().is_served());
}

#[test]
fn only_a_client_that_has_authenticated_may_leave_a_record_unfinished() {
    let site = Site::with("--requirepass secret");
    let [(mut member, rest), (mut guest, _)] = ["AUTH secret", "PING"].map(|command| {
        let mut client = site.client();
        client.try_run(command).unwrap();
        let mut record = client.encrypt(b"PING\r\n");
        let rest = record.split_off(record.len() - 1);
        client.socket().write_all(&record).unwrap();
        (client, rest)
    });
    await_closing(guest.socket().try_clone().unwrap());
    member.socket().write_all(&rest).unwrap();
    member.expect("+PONG\r\n");
}
