//! `MONITOR`.

use crate::support::{Client, Server, Value, args, words};

/// A monitor's lines up to that of `ECHO end`, without their times and addresses.
fn lines(monitor: &mut Client) -> Vec<String> {
    let line = || {
        let Value::Status(line) = monitor.read() else { panic!("a monitor's lines are statuses") };
        let (time, rest) = line.split_once(" [").unwrap();
        assert_eq!(time.split_once('.').unwrap().1.len(), 6);
        let ((db, source), call) =
            rest.split_once("] ").map(|(who, call)| (who.split_once(' ').unwrap(), call)).unwrap();
        format!("{db} {} {call}", source.split(':').next().unwrap())
    };
    std::iter::repeat_with(line).take_while(|line| !line.ends_with("\"end\"")).collect()
}

#[test]
fn a_monitor_is_shown_what_redis_shows() {
    let calls = [
        "SELECT 2",
        "AUTH secret",
        "AUTH user secret",
        "HELLO 2 AUTH default secret SETNAME app",
        "CONFIG GET port",
        "ACL SETUSER app >secret",
        "CLIENT LIST",
        "CLIENT ID",
        "MULTI",
        "INCR n",
        "CONFIG GET port",
        "EXEC",
        "LPUSH n wrong",
        "GET",
        "NOSUCH",
        "BLPOP empty 0.01",
        "KEYS *",
        "PUBLISH a x",
    ];
    let [expected, actual] = [Server::redis(&[]), Server::with("--threads 4")].map(|server| {
        let (mut monitor, mut client) = (server.client(), server.client());
        monitor.ok("MONITOR");
        // One at a time, as Redis does not answer a failed `AUTH` while other replies are unsent.
        calls.into_iter().for_each(|call| drop(client.run(call)));
        client.pipeline([args!["SET", "a \"b\"", b"\0\xff\n\\"], words("ECHO end")]);
        let shown = lines(&mut monitor);
        (shown, monitor.pipeline(["GET k", "SET k v", "PUBLISH a x", "DBSIZE"].map(words)))
    });
    assert_eq!(actual, expected);
    assert!(actual.0.len() > 10 && !actual.0.concat().contains("secret"));
}

#[test]
fn a_monitor_sees_every_command_of_every_worker() {
    let server = Server::with("--threads 4");
    let mut monitor = server.client();
    monitor.ok("MONITOR");
    server.crowd(4, |_, client| drop(client.pipeline(vec![words("INCR n"); 1000])), |_| std::thread::yield_now());
    server.client().run("ECHO end");
    assert_eq!(lines(&mut monitor).iter().filter(|line| line.contains("\"INCR\"")).count(), 4000);
}
