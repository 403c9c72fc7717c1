//! What a connection may do, and hold, before it has authenticated.

use std::iter::repeat_n;
use std::thread;

use super::Backend;
use crate::support::{Client, Keys, Value, args, wait_until, words};

super::on_each_backend![
    a_long_password_may_be_followed_at_once_by_a_huge_pipeline,
    a_pipeline_without_a_password_gets_an_error_for_each_command,
    a_guest_that_reads_nothing_is_paused_and_holds_little,
    a_guest_is_refused_a_long_command,
];

const MOST_INPUT: usize = 8 * 1024;
const NOAUTH: &str = "NOAUTH Authentication required.";

fn a_long_password_may_be_followed_at_once_by_a_huge_pipeline(backend: Backend) {
    let password = "p".repeat(4096);
    let server = backend.server(&format!("--requirepass {password}"));
    for login in [args!["AUTH", password], args!["HELLO", 3, "AUTH", "default", password, "SETNAME", "app"]] {
        let (large, small) = (Keys::new("large", 3, 2 << 20), Keys::new("small", 20_000, 100));
        let replies = server.client().pipeline([login].into_iter().chain(large.sets("")).chain(small.sets("")));
        assert_eq!(replies[1..], vec![Value::ok(); large.count() + small.count()]);
    }
}

fn a_pipeline_without_a_password_gets_an_error_for_each_command(backend: Backend) {
    let server = backend.server("--requirepass secret");
    let mut client = server.client();
    for keys in [Keys::new("small", 5000, 100), Keys::new("larger", 1000, 8000)] {
        assert!(client.pipeline(keys.sets("")).iter().all(|reply| reply.error() == NOAUTH));
    }
    client.ok("AUTH secret");
}

fn field_of_guest(observer: &mut Client, field: &str) -> usize {
    let list = observer.run("CLIENT LIST");
    let line = list.text().lines().find(|line| line.contains("cmd=hello")).unwrap_or_default();
    line.split(' ').find_map(|pair| pair.strip_prefix(field)?.strip_prefix('=')?.parse().ok()).unwrap_or(0)
}

fn a_guest_that_reads_nothing_is_paused_and_holds_little(backend: Backend) {
    let server = backend.server("--requirepass secret");
    let (mut observer, mut guest) = (server.client(), server.client());
    observer.ok("AUTH secret");
    thread::scope(|scope| {
        // The writing ends when the connection is closed.
        scope.spawn(|| while guest.send(repeat_n(words("HELLO"), 10_000)).is_ok() {});
        wait_until("its replies are held up", || field_of_guest(&mut observer, "obl") > 0);
        let figures = ["qbuf", "rbs", "omem"].map(|field| field_of_guest(&mut observer, field));
        observer.run("CLIENT KILL TYPE normal");
        assert!(figures[0] <= MOST_INPUT && figures[1] + figures[2] <= 4096, "{figures:?}");
    });
}

fn a_guest_is_refused_a_long_command(backend: Backend) {
    let server = backend.server("--requirepass secret");
    let mut client = server.client();
    client.send_raw(format!("*3\r\n$3\r\nSET\r\n$5000\r\n{:5000}\r\n$5000\r\n", "").as_bytes()).unwrap();
    assert_eq!(client.read().error(), "ERR Protocol error: unauthenticated bulk length");
    assert_eq!(client.read_until_closed(), 0);
}
