//! The way from a client to the server, in which a fault can be planted.

use std::collections::HashMap;

use crate::support::{Args, Client, Value, args};

/// Each leaves a lone client none the wiser, or nearly so.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The commands of a transaction run one by one.
    SplitTransactions,
    /// `MGET` reads its keys one by one.
    SplitReads,
    /// `GET` repeats its last reply, unless this client has named the key since.
    StaleReads,
    /// `SET` gives keys longer than it is asked to.
    LateExpiry,
}

pub struct Link {
    pub client: Client,
    fault: Option<Fault>,
    queued: Option<Vec<Args>>,
    cache: HashMap<Vec<u8>, Value>,
}

impl Link {
    pub fn new(client: Client, fault: Option<Fault>) -> Link {
        Link { client, fault, queued: None, cache: HashMap::new() }
    }

    pub fn pipeline(&mut self, commands: Vec<Args>) -> Vec<Value> {
        let Some(fault) = self.fault else { return self.client.pipeline(commands) };
        commands.into_iter().map(|command| self.pass_on(command, fault)).collect()
    }

    fn pass_on(&mut self, mut command: Args, fault: Fault) -> Value {
        if command[0] != b"GET" || self.queued.is_some() {
            self.cache.retain(|key, _| command[0] != b"EVAL" && !command.contains(key));
        }
        match (&command[0][..], fault, &mut self.queued) {
            (b"MULTI", ..) => self.queued = Some(Vec::new()),
            (b"EXEC", ..) => return self.execute(fault),
            (.., Some(queued)) => queued.push(command),
            (b"MGET", Fault::SplitReads, _) => {
                return Value::Array(command[1..].iter().map(|key| self.client.call(&args!["GET", key])).collect());
            }
            (b"GET", Fault::StaleReads, _) => {
                return self.cache.entry(command[1].clone()).or_insert_with(|| self.client.call(&command)).clone();
            }
            (b"SET", Fault::LateExpiry, _) => {
                let deadline: i64 = Value::Bulk(command.pop().unwrap()).text().parse().unwrap();
                return self.client.call(&[command, args![deadline + 60_000]].concat());
            }
            _ => return self.client.call(&command),
        }
        Value::ok()
    }

    fn execute(&mut self, fault: Fault) -> Value {
        let queued = self.queued.take().unwrap();
        let mut transact = |commands: &[Args]| {
            self.client.pipeline([&[args!["MULTI"]], commands, &[args!["EXEC"]]].concat()).pop().unwrap()
        };
        if fault != Fault::SplitTransactions || queued.len() == 1 {
            return transact(&queued);
        }
        Value::Array(queued.chunks(1).map(|command| transact(command).items()[0].clone()).collect())
    }
}
