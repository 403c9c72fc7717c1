//! Two servers kept in step: every command goes to both, and every pair of replies is compared.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};
use std::{io, mem};

use super::compare;
use super::listeners::Listeners;
use crate::support::{Args, Client, Escaped, Server, Value, args};

/// How many exchanges a failure shows.
const HISTORY: usize = 40;

/// One thing for each server.
#[derive(Clone, Debug)]
pub struct Both<T> {
    pub redis: T,
    pub plimsoll: T,
}

impl Both<Server> {
    pub fn start(threads: u32) -> Self {
        Self {
            redis: Server::redis(&["--locale-collate", "C"]),
            plimsoll: Server::plimsoll(&["--threads", &threads.to_string()]),
        }
    }

    pub fn clients(&self) -> Both<Client> {
        Both { redis: self.redis.client(), plimsoll: self.plimsoll.client() }
    }
}

struct Connection {
    clients: Both<Client>,
    /// The commands of the open transaction, which say how to compare the parts of `EXEC`'s reply.
    queued: Option<Vec<Args>>,
}

struct Exchange {
    connection: usize,
    command: Args,
    reply: Value,
}

pub struct Session {
    label: String,
    protocol: u32,
    connections: [Connection; 2],
    current: usize,
    /// Commands that will go out as one pipeline.
    unsent: Vec<Both<Args>>,
    history: VecDeque<Exchange>,
    /// The longest that any pipeline took, and so the furthest apart that the servers ever ran the same command.
    longest_round: Duration,
    listeners: Option<Listeners>,
    servers: Both<Server>,
    /// The names of the commands that both servers have carried out with like replies. A refusal does not count.
    pub compared: BTreeSet<String>,
    /// What has gone to Plimsoll on each connection.
    pub sent: [Vec<Args>; 2],
}

impl Session {
    pub fn start(seed: u64, protocol: u32, threads: u32) -> Self {
        Self::over(Both::start(threads), protocol, &format!("PLIMSOLL_SEED={seed}, {threads} thread(s)"))
    }

    pub fn over(servers: Both<Server>, protocol: u32, label: &str) -> Self {
        let mut session = Self {
            label: format!("{label}, RESP{protocol}"),
            protocol,
            connections: [(); 2].map(|()| Connection { clients: servers.clients(), queued: None }),
            current: 0,
            unsent: Vec::new(),
            history: VecDeque::new(),
            longest_round: Duration::ZERO,
            listeners: None,
            servers,
            compared: BTreeSet::new(),
            sent: Default::default(),
        };
        session.restore_protocol();
        session.on_other_connection(Self::restore_protocol);
        session
    }

    /// From now on, commands go one at a time, and each must cause the same keyspace notifications too.
    pub fn compare_events(&mut self) {
        self.listeners = Some(Listeners::start(&self.servers));
    }

    /// Adds a command to the pipeline. Its replies are compared by the next `flush`.
    pub fn send(&mut self, command: Args) {
        self.send_each(Both { redis: command.clone(), plimsoll: command });
    }

    /// Like `send`, for a command that carries something of one server's own, such as a cursor.
    pub fn send_each(&mut self, commands: Both<Args>) {
        if self.listeners.is_none() || !Listeners::would_differ_on(&commands.redis) {
            self.unsent.push(commands);
        }
    }

    /// Sends a command now, and gives its replies as they came, once they have been compared.
    pub fn ask(&mut self, command: Args) -> Both<Value> {
        self.ask_each(Both { redis: command.clone(), plimsoll: command })
    }

    pub fn ask_each(&mut self, commands: Both<Args>) -> Both<Value> {
        self.send_each(commands);
        self.flush().expect("a command was just sent")
    }

    /// Like `ask`, for replies that may differ in ways that only the caller can judge. Not for use in a transaction.
    pub fn ask_apart(&mut self, command: Args) -> Both<Value> {
        self.flush();
        self.send(command);
        self.exchange(Self::remember).expect("a command was just sent")
    }

    /// Like `ask`, for replies of which only what `view` keeps can be equal. Not for use in a transaction.
    pub fn ask_through(&mut self, command: Args, view: fn(&Value) -> Value) -> Both<Value> {
        let replies = self.ask_apart(command.clone());
        self.require_agreement("", &command, &view(&replies.redis), &view(&replies.plimsoll));
        replies
    }

    /// Goes back to the protocol under test, after a command that may have changed it.
    pub fn restore_protocol(&mut self) {
        self.send(args!["HELLO", self.protocol]);
    }

    pub fn in_transaction(&mut self) -> bool {
        self.flush();
        self.connections[self.current].queued.is_some()
    }

    pub fn on_other_connection(&mut self, act: impl FnOnce(&mut Self)) {
        self.flush();
        self.current ^= 1;
        act(self);
        self.flush();
        self.current ^= 1;
    }

    /// Sends the pipeline, compares its replies, and gives the last pair.
    pub fn flush(&mut self) -> Option<Both<Value>> {
        self.exchange(Self::check)
    }

    fn exchange(&mut self, take: fn(&mut Self, Args, &Both<Value>)) -> Option<Both<Value>> {
        let commands = mem::take(&mut self.unsent);
        if self.listeners.is_none() {
            return self.pipeline(commands, take);
        }
        commands.into_iter().fold(None, |_, command| {
            let is_exec = compare::name(&command.redis) == "exec";
            let queued = self.connections[self.current].queued.as_ref().filter(|_| is_exec).cloned();
            let replies = self.pipeline(vec![command], take)?;
            self.check_events(&queued.unwrap_or_default(), &replies);
            Some(replies)
        })
    }

    fn pipeline(&mut self, commands: Vec<Both<Args>>, take: fn(&mut Self, Args, &Both<Value>)) -> Option<Both<Value>> {
        let began = Instant::now();
        let clients = &mut self.connections[self.current].clients;
        clients.redis.send(commands.iter().map(|both| &both.redis)).expect("Redis takes the commands");
        // A failed write shows up as a missing reply, beside the command that caused it.
        let _ = clients.plimsoll.send(commands.iter().map(|both| &both.plimsoll));

        let mut last = None;
        for Both { plimsoll: command, .. } in commands {
            let clients = &mut self.connections[self.current].clients;
            let (redis, plimsoll) = (clients.redis.try_read(), clients.plimsoll.try_read());
            self.longest_round = self.longest_round.max(began.elapsed());
            let replies = Both {
                redis: self.arrived("Redis", &command, redis),
                plimsoll: self.arrived("Plimsoll", &command, plimsoll),
            };
            self.sent[self.current].push(command.clone());
            take(self, command, &replies);
            last = Some(replies);
        }
        last
    }

    fn check_events(&mut self, queued: &[Args], replies: &Both<Value>) {
        let (Some(listeners), Some(last)) = (&mut self.listeners, self.history.back()) else { return };
        let Both { redis, plimsoll } = listeners.heard(&last.command, queued, replies);
        if redis != plimsoll {
            let same = redis.iter().zip(&plimsoll).take_while(|(a, b)| a == b).count().saturating_sub(2);
            let show =
                |all: &[String]| all[same..].iter().take(8).map(|it| format!("\n  {it:.200}")).collect::<String>();
            self.fail(&format!(
                "The servers differ in their events\nRedis:{}\nPlimsoll:{}",
                show(&redis),
                show(&plimsoll)
            ));
        }
    }

    fn arrived(&self, server: &str, command: &Args, reply: io::Result<Option<Value>>) -> Value {
        match reply {
            Ok(Some(reply)) => reply,
            Ok(None) => self.fail(&format!("{server} hung up before it answered {}", show(command))),
            Err(error) => self.fail(&format!("{server} did not answer {}: {error}", show(command))),
        }
    }

    fn check(&mut self, command: Args, replies: &Both<Value>) {
        let queued = &mut self.connections[self.current].queued;
        let ran = match (compare::name(&command).as_str(), &replies.redis) {
            ("multi", Value::Status(_)) => queued.replace(Vec::new()),
            ("exec", _) | ("discard" | "reset", Value::Status(_)) => queued.take(),
            (_, Value::Status(status)) if status == "QUEUED" => {
                queued.get_or_insert_default().push(command.clone());
                None
            }
            _ => None,
        };
        match (ran, &replies.redis, &replies.plimsoll) {
            (Some(ran), Value::Array(redis), Value::Array(plimsoll)) if redis.len() == plimsoll.len() => {
                for ((command, redis), plimsoll) in ran.iter().zip(redis).zip(plimsoll) {
                    self.require_agreement(" in EXEC", command, redis, plimsoll);
                }
            }
            (_, redis, plimsoll) => self.require_agreement("", &command, redis, plimsoll),
        }
        self.remember(command, replies);
    }

    fn remember(&mut self, command: Args, replies: &Both<Value>) {
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(Exchange { connection: self.current, command, reply: replies.redis.clone() });
    }

    fn require_agreement(&mut self, place: &str, command: &Args, redis: &Value, plimsoll: &Value) {
        if !compare::agree(command, redis, plimsoll, self.longest_round) {
            self.differ(&format!("{}{place}", show(command)), redis, plimsoll);
        }
        if !matches!(redis, Value::Error(_)) && *redis != Value::status("QUEUED") {
            self.compared.insert(compare::name(command));
        }
    }

    /// For what a family knows must be equal, beyond what `compare` can tell from one command.
    pub fn require_equal(&self, what: &str, values: &Both<Value>) {
        if values.redis != values.plimsoll {
            self.differ(what, &values.redis, &values.plimsoll);
        }
    }

    fn differ(&self, what: &str, redis: &Value, plimsoll: &Value) -> ! {
        self.fail(&format!("The servers differ on {what}\n     Redis: {redis:?}\n  Plimsoll: {plimsoll:?}"))
    }

    pub fn fail(&self, why: &str) -> ! {
        let line = |past: &Exchange| {
            format!("  [{}] {:.300} -> {:.300}\n", past.connection, show(&past.command), format!("{:?}", past.reply))
        };
        let history: String = self.history.iter().map(line).collect();
        panic!(
            "The last commands, by connection, with Redis's replies:\n{history}[{}] {why}\n{}",
            self.current, self.label
        )
    }
}

fn show(command: &Args) -> String {
    command.iter().map(|arg| format!("{:?}", Escaped(arg))).collect::<Vec<_>>().join(" ")
}
