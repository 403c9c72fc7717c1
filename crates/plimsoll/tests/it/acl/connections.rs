//! What a change of rules does to connections, whichever worker they are on.

use crate::support::{Client, Server, Value, wait_until, words};

fn logged_in(server: &Server, user: &str) -> Client {
    let mut client = server.client();
    client.ok(&format!("AUTH {user} any"));
    client
}

#[test]
fn a_right_that_is_taken_away_is_gone_for_the_very_next_command() {
    let server = Server::with("--user app on nopass +@all &*");
    let (mut admin, mut apps) = (server.client(), [(); 3].map(|()| logged_in(&server, "app")));
    for _ in 0..200 {
        admin.ok("ACL SETUSER app allkeys");
        apps.iter_mut().for_each(|app| app.ok("SET k v"));
        admin.ok("ACL SETUSER app resetkeys");
        apps.iter_mut().for_each(|app| assert!(app.run("SET k v").error().starts_with("NOPERM ")));
    }
}

#[test]
fn deleting_a_user_closes_its_connections_and_turning_one_off_does_not() {
    let server = Server::with("--user app on nopass +@all --user other on nopass +@all");
    let (mut admin, mut other) = (server.client(), logged_in(&server, "other"));
    let apps = [(); 3].map(|()| logged_in(&server, "app"));
    admin.ok("ACL SETUSER other off");
    assert_eq!(admin.run("ACL DELUSER app"), Value::Int(1));
    apps.into_iter().for_each(|mut app| assert_eq!(app.read_until_closed(), 0));
    assert_eq!(other.run("PING"), Value::status("PONG"));
    assert!(admin.run("AUTH other any").error().starts_with("WRONGPASS "));
}

#[test]
fn only_subscribers_who_lose_a_channel_are_closed() {
    let server = Server::with("--user app on nopass +@all &news.* &sport.*");
    let mut admin = server.client();
    let subscriber = |call: &str| {
        let mut client = logged_in(&server, "app");
        assert_eq!(client.run(call).items().len(), 3);
        client
    };
    let lost = ["SUBSCRIBE sport.golf", "SSUBSCRIBE sport.golf", "PSUBSCRIBE news.*"].map(subscriber);
    let mut kept = subscriber("SUBSCRIBE news.local");
    admin.ok("ACL SETUSER app resetchannels (&n*)");
    lost.into_iter().for_each(|mut client| assert_eq!(client.read_until_closed(), 0));
    assert_eq!(admin.run("PUBLISH news.local rain"), Value::Int(1));
    assert_eq!(kept.read().items()[2], Value::bulk("rain"));
}

#[test]
fn a_blocked_command_gets_nothing_once_its_key_is_forbidden() {
    let server = Server::with("--user app on nopass +@all ~*");
    let (mut admin, mut app) = (server.client(), logged_in(&server, "app"));
    app.send([words("BLPOP jobs 0")]).unwrap();
    wait_until("it blocks", || admin.info_number("blocked_clients") == 1);
    admin.ok("ACL SETUSER app resetkeys");
    admin.run("LPUSH jobs secret");
    assert_eq!(app.read().error(), "NOPERM No permissions to access a key");
    assert_eq!(admin.run("LLEN jobs"), Value::Int(1));
}
