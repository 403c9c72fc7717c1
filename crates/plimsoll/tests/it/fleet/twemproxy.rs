//! twemproxy spreads keys over three Plimsolls.

use std::fs;

use tempfile::TempDir;

use super::{HIGH_AVAILABILITY, blocks, on_loopback};
use crate::support::{Background, Client, Keys, Port, Server, Value, args, debian_program, wait_until, words};

#[test]
fn twemproxy_shards_over_three_servers_and_outlasts_the_loss_of_one() {
    let mut shards = [(); 3].map(|()| Server::with("--appendonly yes --appendfsync always"));
    let (port, statistics, dir) = (Port::claim(), Port::claim(), TempDir::new().unwrap());
    let pool = on_loopback(blocks(HIGH_AVAILABILITY, "yaml").next().unwrap(), &shards.each_ref().map(Server::port));
    let pool = pool.replace("127.0.0.1:22121", &format!("127.0.0.1:{}", port.number));
    // A busy machine must not pass for a lost server.
    fs::write(dir.path().join("pool.yml"), pool.replace("timeout: 1000", "timeout: 60000")).unwrap();
    let start = blocks(HIGH_AVAILABILITY, "sh").next().unwrap().trim();
    let mut command = debian_program("nutcracker", &["libyaml-0-2"]);
    command.args(start.split(' ').skip(1)).arg(format!("--stats-port={}", statistics.number)).current_dir(&dir);
    let _proxy = Background::start(&mut command);
    wait_until("the proxy listens", || Client::tcp(port.number).is_ok());

    let (mut client, keys) = (Client::tcp(port.number).unwrap(), Keys::new("key", 3000, 100));
    keys.write(&mut client, "EX 9999");
    keys.assert_intact(&mut client);
    let shares = shards.each_ref().map(|shard| keys.survivors(&mut shard.client()));
    assert!(shares.iter().sum::<usize>() == keys.count() && shares.iter().all(|&share| share > 500), "{shares:?}");

    let many = words("MGET").into_iter().chain((0..50).map(|number| keys.name(number).into()));
    assert_eq!(
        client.call(&many.collect::<Vec<_>>()).items(),
        Vec::from_iter((0..50).map(|number| keys.value(number)))
    );
    assert_eq!(client.run_all("MSET a 1 b 2 c 3 d 4; DEL a b c d e")[1].int(), 4);
    client.run_all("RPUSH {user}:jobs a b; HSET {user}:profile name ann; ZADD {user}:scores 1 a");
    assert_eq!(client.run("RPOPLPUSH {user}:jobs {user}:done"), Value::bulk("b"));
    let script = "return redis.call('HGET', KEYS[1], 'name') .. redis.call('LLEN', KEYS[2])";
    assert_eq!(client.call(&args!["EVAL", script, 2, "{user}:profile", "{user}:done"]), Value::bulk("ann1"));

    shards[0].kill();
    let served = |client: &mut Client| {
        client.pipeline(keys.each("GET", "")).iter().filter(|reply| matches!(reply, Value::Bulk(_))).count()
    };
    assert_eq!(served(&mut client), shares[1] + shares[2]);
    shards[0].restart();
    keys.assert_intact(&mut client);
}
