//! Past `maxclients` or the limit on open files, newcomers get an error and the rest carry on.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::Backend;
use crate::capped::after_shell_command;
use crate::support::{Client, Server, Value, wait_until, words};

on_each_backend![
    maxclients_turns_newcomers_away,
    a_low_file_limit_turns_newcomers_away,
    a_file_limit_that_falls_later_turns_newcomers_away,
];

/// Connects until newcomers are refused, and returns how many were served.
fn assert_newcomers_are_refused(server: &Server, mut served: Vec<Client>) -> usize {
    let mut refused = 0;
    while refused < 20 {
        let mut newcomer = server.client();
        match newcomer.run("PING") {
            Value::Error(text) if text == "ERR max number of clients reached" => refused += 1,
            reply => {
                assert_eq!(reply, Value::status("PONG"));
                served.push(newcomer);
            }
        }
    }
    let count = served.len();
    served.iter_mut().for_each(|client| _ = client.run_all("INCR served"));
    assert_eq!(served[0].run("GET served"), Value::bulk(count.to_string().as_bytes()));
    assert_eq!(served[0].info_number("rejected_connections"), refused);
    served.truncate(count - 2);
    wait_until("a newcomer is served", || server.client().try_call(&words("PING")) == Some(Value::status("PONG")));
    count
}

fn maxclients_turns_newcomers_away(backend: Backend) {
    let server = backend.server("--maxclients 30");
    assert_eq!(assert_newcomers_are_refused(&server, alone_with(&server)), 30);
}

/// A connection, once the one that saw the server start has gone.
fn alone_with(server: &Server) -> Vec<Client> {
    let mut client = server.client();
    wait_until("no other is left", || client.info_number("connected_clients") == 1);
    vec![client]
}

fn a_low_file_limit_turns_newcomers_away(backend: Backend) {
    let server = after_shell_command("ulimit -n 600", backend.0);
    assert_eq!(server.logged("Lowering maxclients"), 1);
    assert!(assert_newcomers_are_refused(&server, alone_with(&server)) > 550);
}

fn a_file_limit_that_falls_later_turns_newcomers_away(backend: Backend) {
    let server = backend.server("");
    let (first, limit) = (alone_with(&server), Rlimit { current: Some(60), maximum: Some(60) });
    prlimit(Pid::from_raw(server.pid() as i32), Resource::Nofile, limit).unwrap();
    assert!(assert_newcomers_are_refused(&server, first) > 30);
}
