//! Random scenes of tracking, played on Plimsoll and on Redis.

use fastrand::Rng;

use super::{call, catch_up};
use crate::support::{Client, Server, Value, words};

const SEEDS: u64 = 12;
const STEPS: usize = 500;
/// The first so many connections send commands. The rest are only redirected to.
const ACTORS: usize = 3;
const GREETINGS: [&str; 6] = ["HELLO 3", "HELLO 3", "HELLO 2", "SUBSCRIBE __redis__:invalidate", "HELLO 3", "HELLO 2"];
const KEYS: &[&str] = &["a", "a:1", "a:2", "ab", "b:1", "b:2", "c"];
/// It reads one key and writes another, and declares neither.
const SCRIPT: &str = "return{redis.call('EXISTS',ARGV[1]),redis.call('SET',ARGV[2],1)}";

/// One server, with its connections and their ids. A connection that has been killed is gone.
struct Stage {
    clients: Vec<Option<Client>>,
    ids: Vec<i64>,
    _server: Server,
}

impl Stage {
    fn new(server: Server) -> Self {
        let connect = |greeting| {
            let mut client = server.client();
            let id = client.run("CLIENT ID").int();
            client.run(greeting);
            (Some(client), id)
        };
        let (clients, ids) = GREETINGS.into_iter().map(connect).unzip();
        Self { clients, ids, _server: server }
    }

    /// Has an actor send commands, in which `#3` is the id of connection 3. Gives the replies, and then what each
    /// connection has been told, with ids spelt in the same way.
    fn play(&mut self, actor: usize, lines: &[String]) -> Vec<Vec<String>> {
        let (mut replies, mut messages) = (Vec::new(), vec![Vec::new(); GREETINGS.len()]);
        for line in lines {
            let spell =
                |line: String, (number, id): (usize, &i64)| line.replace(&format!("#{number}"), &id.to_string());
            let command = words(&self.ids.iter().enumerate().fold(line.clone(), spell));
            let reply = call(self.clients[actor].as_mut().unwrap(), &command, &mut messages[actor]);
            replies.push(if line.starts_with("CLIENT") { self.show(&reply) } else { format!("{reply:?}") });
            if let Some(number) = line.strip_prefix("CLIENT KILL ID #") {
                self.clients[number.parse::<usize>().unwrap()] = None;
            }
        }
        // Redis broadcasts only after it has answered, and so maybe after the first of these.
        for number in [actor].into_iter().chain(0..GREETINGS.len()) {
            self.clients[number].iter_mut().for_each(|client| catch_up(client, &mut messages[number]));
        }
        // Redis tells clients in the order of their addresses in memory, which shows where several share a target.
        let sorted = |messages: &Vec<Value>| {
            let mut shown: Vec<_> = messages.iter().map(|message| self.show(message)).collect();
            shown.sort();
            shown
        };
        [replies].into_iter().chain(messages.iter().map(sorted)).collect()
    }

    fn show(&self, value: &Value) -> String {
        match value {
            Value::Int(id) if self.ids[ACTORS..].contains(id) => {
                format!("#{}", self.ids.iter().position(|other| other == id).unwrap())
            }
            Value::Map(items) | Value::Array(items) | Value::Push(items) => {
                let items: Vec<_> = items.iter().map(|item| self.show(item)).collect();
                format!("{:?} {}", std::mem::discriminant(value), items.join(" "))
            }
            // Redis spells a flush in the protocol of the client that tracks, even for one that cannot read that.
            Value::Null | Value::NilBulk => "nil".into(),
            other => format!("{other:?}"),
        }
    }
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn data_command(random: &mut Rng) -> String {
    const READS: &[&str] = &["GET $", "MGET $ $", "EXISTS $ $", "TTL $", "LLEN $", "SUNION $ $", "TYPE $", "NOSUCH"];
    const WRITES: &[&str] = &[
        "SET $ 1",
        "SET $ 1 NX",
        "INCR $",
        "MSET $ 1 $ 2",
        "DEL $ $",
        "EXPIRE $ 0",
        "PERSIST $",
        "RPUSH $ x",
        "LPOP $",
        "GETDEL $",
        "RENAME $ $",
        "COPY $ $ DB 1 REPLACE",
        "SUNIONSTORE $ $",
    ];
    let commands = if random.bool() { READS } else { WRITES };
    let template = pick(random, commands).split(' ');
    template.map(|word| if word == "$" { pick(random, KEYS) } else { word }).collect::<Vec<_>>().join(" ")
}

fn tracking_on(random: &mut Rng) -> String {
    const MODES: &[&str] = &["", "", "OPTIN", "OPTOUT", "BCAST", "BCAST PREFIX a", "BCAST PREFIX a: PREFIX b:"];
    const EXTRAS: &[&str] = &["", "", "", "NOLOOP", "REDIRECT #3", "REDIRECT #4", "NOLOOP REDIRECT #3", "REDIRECT #5"];
    const ODDITIES: &[&str] = &["OPTIN", "PREFIX c", "PREFIX", "REDIRECT x", "REDIRECT 0", "REDIRECT #4", "BCAST", "X"];
    let oddity = if random.u8(..6) == 0 { pick(random, ODDITIES) } else { "" };
    format!("CLIENT TRACKING ON {} {} {oddity}", pick(random, MODES), pick(random, EXTRAS))
}

fn scene(random: &mut Rng) -> Vec<String> {
    let caching = format!("CLIENT CACHING {}", pick(random, &["YES", "NO", "YES", "NO", "MAYBE"]));
    match random.usize(..400) {
        0 => vec![format!("CLIENT KILL ID #{}", random.usize(ACTORS..GREETINGS.len()))],
        1..6 => vec![pick(random, &["FLUSHALL", "FLUSHDB", "SELECT 1", "SELECT 0"]).into()],
        // Whether what a client read before it turned tracking off is still invalidated afterwards is left open.
        6..26 => vec!["CLIENT TRACKING OFF".into(), format!("MSET {} 0", KEYS.join(" 0 ")), tracking_on(random)],
        26..46 => vec![tracking_on(random)],
        46..66 => vec![caching, "CLIENT TRACKINGINFO".into(), "CLIENT GETREDIR".into()],
        66..126 => vec![caching, data_command(random), data_command(random)],
        166..186 => vec![caching, format!("EVAL {SCRIPT} 0 {} {}", pick(random, KEYS), pick(random, KEYS))],
        126..166 => vec![caching, "MULTI".into(), data_command(random), data_command(random), "EXEC".into()],
        _ => vec![data_command(random)],
    }
}

#[test]
fn random_scenes_give_the_same_replies_and_invalidations_as_in_redis() {
    for seed in 0..SEEDS {
        let threads = if seed % 2 == 0 { "--threads 1" } else { "--threads 4" };
        let (mut redis, mut plimsoll) = (Stage::new(Server::redis(&[])), Stage::new(Server::with(threads)));
        let (mut random, mut history) = (Rng::with_seed(seed), Vec::new());
        for _ in 0..STEPS {
            let (actor, lines) = (random.usize(..ACTORS), scene(&mut random));
            history.push(format!("[{actor}] {}", lines.join("; ")));
            let recent = history[history.len().saturating_sub(30)..].join("\n");
            assert_eq!(plimsoll.play(actor, &lines), redis.play(actor, &lines), "seed {seed}, after\n{recent}");
        }
    }
}
