//! Reaching the server, and what is printed.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use super::{Report, command, examine, fill, url_of};
use crate::support::{Keys, Make, Port, run};
use crate::tls::certificates::Authority;

const PASSWORD: &str = "s3cret";

#[track_caller]
fn cannot_tell(url: &str, flags: &str) -> String {
    let (status, output) = run(&mut command(url, flags));
    assert!(status.code() == Some(3) && !output.contains(PASSWORD), "{status}: {output}");
    output
}

#[test]
fn the_text_leads_with_the_verdict_and_keeps_names_as_text() {
    for make in [Make::Redis, Make::Plimsoll] {
        let server = make.start("--maxmemory 3mb");
        fill(&mut server.client(), b"red\x1b[31m\xc2\x9b");
        let (status, text) = run(&mut command(&url_of(&server), ""));
        assert!(status.code() == Some(2) && text.starts_with(&format!("CRITICAL: {make:?} ")), "{text}");
        for part in ["\nCRITICAL refusing-writes", r#""red\x1b\\[31m\xc2\x9b:*""#, "      CONFIG SET maxmemory "] {
            assert!(text.contains(part) && text.is_ascii() && !text.contains('\x1b'), "{text}");
        }
    }
}

#[test]
fn credentials_come_from_the_url_or_the_environment_and_are_never_printed() {
    for make in [Make::Redis, Make::Plimsoll] {
        let server = make.start(&format!("--requirepass {PASSWORD} --unixsocket server.sock"));
        let at = |login: &str| format!("redis://{login}127.0.0.1:{}", server.port());
        server.client().run_all(&format!("AUTH {PASSWORD}; ACL SETUSER ops on >{PASSWORD}/2 ~* +@all"));
        let socket = format!("unix://{}", server.dir().join("server.sock").display());
        for report in [
            Report::of(&mut command(&at(&format!(":{PASSWORD}@")), "")),
            Report::of(&mut command(&at(&format!("ops:{PASSWORD}%2F2@")), "")),
            Report::of(command(&socket, "").env("REDISCLI_AUTH", PASSWORD)),
            Report::of(command(&at(""), "").env("PLIMSOLL_USER", "ops").env("REDISCLI_AUTH", format!("{PASSWORD}/2"))),
        ] {
            report.is_quiet();
            assert!(!report.0.to_string().contains(PASSWORD));
        }
        assert!(cannot_tell(&at(""), "").contains("NOAUTH"));
        assert!(cannot_tell(&at(&format!("ops:{PASSWORD}@")), "").contains("WRONGPASS"));
        assert!(cannot_tell(&at(&format!("ops:{PASSWORD}/2@")), "").contains("percent-encoded"));
        assert!(cannot_tell(&at(""), &at(&format!(":{PASSWORD}@"))).contains("unexpected argument"));
    }
}

#[test]
fn a_bad_command_line_is_not_taken_for_a_critical_server() {
    let port = Port::claim();
    let url = format!("redis://127.0.0.1:{}", port.number);
    for (flags, cause) in [
        ("--timeout 0", "from 0.001"),
        ("--scan-keys 2000000", "--scan-keys"),
        ("--cert only", "--key"),
        ("--cacert file", "rediss://"),
        ("", "refused"),
        ("--json", "\"status\": \"unknown\""),
    ] {
        assert!(cannot_tell(&url, flags).contains(cause), "{flags}");
    }
    assert!(cannot_tell(&url.replace("redis", "http"), "").contains("the URL must be"));
}

#[test]
fn tls_checks_the_authority_and_the_name_and_shows_a_certificate() {
    let (authority, port) = (Authority::new(), Port::claim());
    let files = "--tls-cert-file @/server.crt --tls-key-file @/server.key --tls-ca-cert-file @/ca.crt";
    let _server = Make::Redis.start(&authority.locate(&format!("--tls-port {} {files}", port.number)));
    let [named, unnamed] = ["localhost", "127.0.0.1"].map(|host| format!("rediss://{host}:{}", port.number));
    let own = authority.locate("--cert @/client.crt --key @/client.key");
    let all = authority.locate(&format!("--cacert @/ca.crt {own}"));
    Report::of(&mut command(&named, &all)).is_quiet();
    Report::of(&mut command(&unnamed, &format!("{all} --any-host-name"))).is_quiet();
    assert!(cannot_tell(&unnamed, &all).contains("not valid for name"));
    let other = Authority::new();
    assert!(
        cannot_tell(&named, &other.locate(&format!("--cacert @/ca.crt {own} --any-host-name"))).contains("certificate")
    );
    cannot_tell(&named, &authority.locate("--cacert @/ca.crt"));
    assert!(cannot_tell(&named, &authority.locate("--cacert @/none")).contains("cannot read"));
}

#[test]
fn a_server_that_is_silent_trickles_or_talks_nonsense_gives_no_verdict() {
    let frozen = Make::Redis.start("");
    assert!(frozen.while_frozen(|| cannot_tell(&url_of(&frozen), "--timeout 0.1")).contains("in time"));

    let against = |first: &'static [u8], trickles: bool| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        thread::spawn(move || -> std::io::Result<()> {
            let (mut socket, _) = listener.accept()?;
            while socket.read(&mut [0; 1024])? > 0 {
                socket.write_all(first)?;
                while trickles && socket.write_all(b"x").is_ok() {
                    thread::sleep(std::time::Duration::from_millis(10));
                }
            }
            Ok(())
        });
        cannot_tell(&url, if trickles { "--timeout 0.1 --scan-time 0.1" } else { "" })
    };
    assert!(against(b"$100000\r\n", true).contains("in time"));
    assert!(against(b"+OK\r\n", false).contains("says nothing of memory"));
    assert!(against(b"-ERR \x1b[2J\r\n", false).contains(r"ERR \u{1b}[2J"));
    against(b"HTTP/1.1 400 Bad Request\r\n\r\n", false);
}

#[test]
fn what_a_redis_refuses_to_show_is_listed_and_the_rest_is_judged() {
    let server = Make::Redis.start("--maxmemory 3mb");
    let mut client = server.client();
    Keys::new("own", 300, 1000).write(&mut client, "");
    fill(&mut client, b"private");
    client.ok("ACL SETUSER default resetkeys ~own:* -config -slowlog -client|list");
    let report = examine(&server);
    report.has("critical", "refusing-writes").names("\"own:*\"");
    assert!(!report.0.to_string().contains("private"));
    for what in ["Its settings", "Slow commands", "Which clients", "refused TYPE"] {
        assert!(report.0["unseen"].to_string().contains(what), "{what}: {:#}", report.0);
    }
}
