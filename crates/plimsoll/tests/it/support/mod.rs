//! Servers to test against, and a client to do it with. Anything unexpected panics, which fails the test.

mod background;
mod client;
mod crowd;
mod debian;
mod keys;
mod ledger;
mod port;
mod program;
mod real_redis;
mod server;
mod value;
mod wait;

pub use background::Background;
pub use client::{Client, encode};
pub use crowd::repeat_during;
pub use debian::{chromium, debian_program, debian_program_in};
pub use keys::{Keys, MB, pattern};
pub use ledger::Ledger;
pub use port::Port;
pub use program::{installed, output_of, run, spawn};
pub use real_redis::redis_program;
pub use server::{Make, PLIMSOLL, Server};
pub use value::{Escaped, Value};
pub use wait::{PATIENCE, wait_for_fall, wait_until};

/// A command as its arguments.
pub type Args = Vec<Vec<u8>>;

/// Builds [`Args`] from any mixture of text, bytes and integers: `args!["SET", key, 42]`.
macro_rules! args {
    ($($arg:expr),* $(,)?) => {{
        use $crate::support::ToArg as _;
        vec![$($arg.to_arg()),*]
    }};
}
pub(crate) use args;

/// What [`args!`] accepts.
pub trait ToArg {
    fn to_arg(&self) -> Vec<u8>;
}

impl ToArg for [u8] {
    fn to_arg(&self) -> Vec<u8> {
        self.to_vec()
    }
}

macro_rules! to_arg_as_text {
    ($($type:ty),*) => {$(
        impl ToArg for $type {
            fn to_arg(&self) -> Vec<u8> {
                self.to_string().into_bytes()
            }
        }
    )*};
}
to_arg_as_text!(str, i32, i64, u32, u64, usize);

/// The arguments of a command that has no spaces inside them.
pub fn words(line: &str) -> Args {
    line.split_whitespace().map(Vec::from).collect()
}

/// The commands that `lines` spells, with a semicolon between each and the next.
pub fn commands(lines: &str) -> impl Iterator<Item = Args> {
    lines.split(';').map(words)
}

/// The harness is checked against Redis, so that its own faults are not taken for Plimsoll's.
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn tcp_and_unix_clients_reach_the_same_server() {
        let server = Server::redis(&["--unixsocket", "server.sock"]);
        let replies = server.client().pipeline([args!["SET", "k", b"\0\xff"], args!["INCRBY", "n", 7]]);
        assert_eq!(replies, [Value::ok(), Value::Int(7)]);
        let mut client = Client::unix(&server.dir().join("server.sock"));
        assert_eq!(client.run("GET k"), Value::bulk(b"\0\xff"));
        assert_eq!(client.run("DBSIZE").int(), 2);
        assert!(client.run("INCR k").error().starts_with("ERR "));
    }

    #[test]
    fn each_kind_of_nil_is_told_apart() {
        let server = Server::redis(&[]);
        let mut client = server.client();
        assert_eq!([client.run("GET k"), client.run("LPOP k 2")], [Value::NilBulk, Value::NilArray]);
        client.run("HELLO 3");
        assert_eq!(client.run("GET k"), Value::Null);
    }

    #[test]
    fn a_server_shows_its_process_and_its_log() {
        let server = Server::redis(&[]);
        let mut client = server.client();
        assert_eq!(client.info_number("process_id"), u64::from(server.pid()));
        assert_eq!(client.info("no_such_field"), None);
        assert!(server.rss() > 1 << 20);
        assert!(server.log().contains("Ready to accept connections"));
    }

    #[test]
    fn a_refused_start_gives_the_log() {
        let refusal = Server::try_start(&redis_program("redis-server"), &["--no-such-directive", "1"]).unwrap_err();
        assert!(refusal.contains("no-such-directive"), "{refusal}");
    }

    #[test]
    fn redis_cli_is_installed_with_the_server() {
        let mut server = Server::redis(&[]);
        let port = server.port().to_string();
        output_of(Command::new(redis_program("redis-cli")).args(["-p", &port, "SHUTDOWN"]));
        assert!(server.wait_for_exit().success());
    }
}
