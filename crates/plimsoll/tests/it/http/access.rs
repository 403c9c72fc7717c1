//! Who is let in, and what they see. Protected mode is tested in the server crate, which can feign a distant peer.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use super::{Site, exchange, request};
use crate::support::{Background, Keys, Make, PLIMSOLL, Port, Server, args, wait_until};
use crate::tls::certificates::{Authority, naming};
use crate::tls::client::{TlsClient, socket_to};

const PATHS: [&str; 6] = ["/", "/metrics", "/healthz", "/dashboard.js", "/dashboard.css", "/icon.svg"];

#[test]
fn it_is_off_by_default_and_listens_only_on_the_servers_addresses() {
    let has_thread = |server: &Server| {
        let mut threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
        threads.any(|it| fs::read_to_string(it.unwrap().path().join("comm")).is_ok_and(|name| name == "http\n"))
    };
    let site = Site::with("--bind 127.0.0.1 127.0.0.2");
    for (host, is_served) in [("127.0.0.1", true), ("127.0.0.2", true), ("127.0.0.3", false)] {
        let response =
            TcpStream::connect((host, site.port.number)).and_then(|it| exchange(it, &request("/healthz", None)));
        assert_eq!(response.is_ok_and(|it| it.body == "ok\n"), is_served, "{host}");
    }
    assert!(has_thread(&site.server) && !has_thread(&Server::with("")));
    let refusal = Make::Plimsoll.try_start(&format!("--http-port {}", site.port.number)).unwrap_err();
    assert!(refusal.contains(&format!("cannot listen on 127.0.0.1:{}", site.port.number)), "{refusal}");
}

#[test]
fn protected_mode_covers_the_visitors_of_a_proxy_on_this_machine() {
    let site = Site::with("");
    let through = |header| site.send(&format!("GET /healthz HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n"));
    for header in ["X-Forwarded-For: 127.0.0.1", "Forwarded: for=192.0.2.1", "Via: 1.1 edge", "X-Real-IP: 192.0.2.1"] {
        through(header).has(403, "protected mode");
    }
    site.server.client().ok("CONFIG SET protected-mode no");
    through("Via: 1.1 edge").has(200, "ok");
}

#[test]
fn credentials_are_needed_whenever_the_server_needs_them() {
    let site = Site::with("");
    let mut client = site.server.client();
    site.get("/").has(200, "Where did my key go?");
    client.ok("CONFIG SET requirepass hunter2");
    for path in PATHS {
        assert!(site.get(path).has(401, "password").head.contains("www-authenticate: Basic"));
        site.get_as("default:wrong", path).has(401, "password");
        site.get_as("default:hunter2", path).has(200, "");
    }
    site.get_as(":hunter2", "/healthz").has(200, "ok");
    site.get_as(&format!("default:{}", "x".repeat(10_000)), "/").has(401, "password");
    assert!(client.run("ACL LOG").items().iter().any(|entry| format!("{entry:?}").contains("\"auth\"")));

    client.ok("ACL SETUSER ann on >pass +@all");
    client.ok("ACL SETUSER default nopass off");
    site.get("/").has(401, "password");
    site.get_as("ann:pass", "/").has(200, "Plimsoll");
    client.ok("ACL SETUSER ann off");
    site.get_as("ann:pass", "/").has(401, "password");
    assert!(!site.server.log().contains("hunter2"));
}

#[test]
fn a_user_sees_only_what_its_rules_allow() {
    let site = Site::with("--user ann on >pass ~open:* +memory --user bob on >pass +info");
    let mut client = site.server.client();
    client.ok("CLIENT SETNAME payroll");
    Keys::new("open", 50, 2000).write(&mut client, "");
    Keys::new("hidden", 50, 4000).write(&mut client, "");
    wait_until("the keys are shown", || site.get("/").body.contains("hidden:"));
    site.get("/").has(200, "payroll");

    let page = site.get_as("ann:pass", "/?key=open:1");
    page.has(200, "is there").has(200, "may not run INFO.").has(200, "may not run CLIENT LIST.");
    assert!(!page.body.contains("hidden:") && !page.body.contains("payroll"), "{page:?}");
    site.get_as("ann:pass", "/?key=hidden:1").has(200, "may not run MEMORY WHY on this key.");
    site.get_as("ann:pass", "/?key=open:1&db=1").has(200, "may not run SELECT.");
    site.get_as("ann:pass", "/metrics").has(403, "may not run INFO.");
    site.get_as("ann:pass", "/healthz").has(403, "may not run PING.");

    let metrics = site.get_as("bob:pass", "/metrics");
    assert_eq!([metrics.series("keys"), metrics.series("config_loads")], [Some(100.0), None]);
    assert!(!metrics.body.contains("hidden:"));
}

#[test]
fn the_users_in_the_manual_see_all_that_they_need_and_no_value() {
    let site = Site::with("");
    let mut client = site.server.client();
    let users = include_str!("../../../../../docs/monitoring.md").lines().filter_map(|line| line.strip_prefix("user "));
    users.for_each(|rules| client.ok(&format!("ACL SETUSER {rules}")));
    Keys::new("open", 50, 2000).write(&mut client, "");
    site.get_as("prometheus:secret", "/metrics").has(200, "open:*").has(200, "plimsoll_config_drift");
    site.get_as("prometheus:secret", "/healthz").has(200, "ok");
    site.get_as("on-call:secret", "/?key=open:1&db=1").has(200, "open:*").has(200, "is not there");
    assert_eq!(client.run("ACL LOG").items(), []);
    client.ok("AUTH on-call secret");
    client.refused("GET open:1", "NOPERM");
}

#[test]
fn a_renamed_command_is_not_used_under_either_name() {
    let site = Site::with("--rename-command memory m --rename-command ping p --rename-command flushall ping");
    site.server.client().ok("SET k v");
    site.get("/").has(200, "MEMORY is not used");
    site.get("/healthz").has(403, "PING is not used");
    assert_eq!(site.get("/metrics").series("keys"), Some(1.0));
    Site::with("--rename-command hello h --requirepass secret").get("/").has(401, "password");
}

#[test]
fn a_foreign_host_is_refused_until_it_is_allowed() {
    let site = Site::with("");
    let ask = |host: &str| site.send(&format!("GET /metrics HTTP/1.1\r\nHost: {host}\r\n\r\n"));
    ask("cache.example.test:80").has(403, "http-allowed-hosts");
    ask("127.0.0.1:80").has(200, "plimsoll_");
    let allow = args!["CONFIG", "SET", "http-allowed-hosts", "cache *.example.test"];
    site.server.client().call(&allow);
    ask("cache.example.test:80").has(200, "plimsoll_");
    ask("example.test.other.test").has(403, "http-allowed-hosts");
}

#[test]
fn nothing_can_be_changed_and_every_response_has_its_safeguards() {
    let site = Site::with("");
    let mut client = site.server.client();
    client.ok("SET k v");
    for method in ["POST", "PUT", "DELETE", "OPTIONS"] {
        site.send(&format!("{method} / HTTP/1.1\r\nHost: localhost\r\n\r\n")).has(405, "Nothing can be changed");
    }
    let odd = "%0d%0aFLUSHALL%0d%0a";
    site.get(&format!("/?key={odd}&by={odd}&span={odd}&wide=-1&narrow=99999999&zone=9223372036854775807")).has(200, "");
    site.get(&format!("/?key=k&db={odd}")).has(200, "not an integer");
    assert_eq!(client.run("DBSIZE").int(), 1);
    site.get("/../etc/passwd").has(404, "/metrics");
    assert_eq!(site.send("HEAD / HTTP/1.0\r\n\r\n").has(200, "").body, "");
    for path in PATHS.into_iter().chain(["/nosuch"]) {
        let head = site.get(path).head;
        assert!(["default-src 'none'", "nosniff", "no-store"].iter().all(|it| head.contains(it)), "{head}");
    }
}

#[test]
fn a_server_with_only_tls_uses_it_and_its_client_certificates() {
    let (authority, [tls_port, port]) = (Authority::new(), [Port::claim(), Port::claim()]);
    authority.issue("ann", naming("ann"));
    let flags = format!(
        "--save --bind 127.0.0.1 --dir @ --threads 1 --port 0 --tls-port {} --http-port {} --tls-cert-file server.crt \
         --tls-key-file server.key --tls-ca-cert-file ca.crt --tls-auth-clients-user CN --requirepass secret \
         --user ann on +ping",
        tls_port.number, port.number
    );
    let server = Background::start(Command::new(PLIMSOLL).args(authority.locate(&flags).split(' ')));
    server.wait_for("Ready to accept connections");
    let ask =
        |config, path, login| exchange(TlsClient::connect(port.number, config).0.into_inner(), &request(path, login));
    let showing = |name| authority.client_config(name, rustls::ALL_VERSIONS);

    assert!(exchange(socket_to(port.number), &request("/healthz", Some(":secret"))).is_err());
    assert!(ask(showing(None), "/healthz", Some(":secret")).is_err());
    ask(showing(Some("client")), "/healthz", None).unwrap().has(401, "password");
    ask(showing(Some("client")), "/", Some(":secret")).unwrap().has(200, "</html>");
    ask(showing(Some("ann")), "/healthz", None).unwrap().has(200, "ok");
    ask(showing(Some("ann")), "/metrics", None).unwrap().has(403, "INFO");

    let mut client = TlsClient::connect(tls_port.number, showing(Some("client")));
    client.send("AUTH secret\r\nCONFIG SET tls-auth-clients no\r\n");
    client.expect("+OK\r\n+OK\r\n");
    ask(showing(None), "/healthz", Some(":secret")).unwrap().has(200, "ok");
}
