//! A client that sends random requests in every manner, and records them.

use std::iter::repeat_with;

use super::history::{Moment, Request};
use super::link::Link;
use super::workload::{Drawn, Workload};
use crate::support::{Args, Value, args, words};

/// Runs each argument but the first as a command, and spins between them as often as the first says.
const SCRIPT: &str = "local replies = {} \
    for at = 2, #ARGV do \
        local words = {} \
        for word in string.gmatch(ARGV[at], '%S+') do table.insert(words, word) end \
        table.insert(replies, redis.pcall(unpack(words))) \
        for _ = 1, tonumber(ARGV[1]) do end \
    end \
    return replies";
/// Enough to take a script past the millisecond after which it goes on in slices.
const LONG_SPIN: u32 = 300_000;

#[derive(Debug)]
enum Manner {
    Alone,
    Transaction,
    /// The first command is a read that was made earlier, under `WATCH`, and gave this.
    Watching(Value),
    Script {
        declares_keys: bool,
        spins: u32,
    },
}

struct Plan {
    manner: Manner,
    commands: Vec<Drawn>,
}

impl Plan {
    fn draw(workload: &mut Workload) -> Plan {
        let (count, spins) = (workload.random.usize(2..=4), if workload.random.u32(..40) == 0 { LONG_SPIN } else { 0 });
        let (manner, count, draw): (_, _, fn(&mut Workload) -> Drawn) = match workload.random.usize(..20) {
            0..3 => (Manner::Transaction, count, Workload::any),
            3..5 => (Manner::Script { declares_keys: true, spins }, count, Workload::any),
            // A key that a script has not declared can expire between the script's start and its first touch.
            5 => (Manner::Script { declares_keys: false, spins }, count, Workload::on_lasting_keys),
            _ => (Manner::Alone, 1, Workload::any),
        };
        Plan { manner, commands: repeat_with(|| draw(workload)).take(count).collect() }
    }

    fn spell(&self) -> Vec<Args> {
        let plain = self.commands.iter().map(|command| words(&command.line));
        match self.manner {
            Manner::Alone => plain.collect(),
            Manner::Transaction | Manner::Watching(_) => {
                let queued = plain.skip(matches!(self.manner, Manner::Watching(_)).into());
                [args!["MULTI"]].into_iter().chain(queued).chain([args!["EXEC"]]).collect()
            }
            Manner::Script { declares_keys, spins } => {
                let keys = self.commands.iter().flat_map(|command| &command.keys).filter(|_| declares_keys);
                let keys: Args = keys.map(|key| key.clone().into()).collect();
                let lines = self.commands.iter().map(|command| command.line.clone().into()).collect();
                vec![[args!["EVAL", SCRIPT, keys.len()], keys, args![spins], lines].concat()]
            }
        }
    }

    /// From the last reply, each command's. `None` means that `WATCH` kept them from running.
    fn replies(&self, last: Value) -> Option<Vec<Value>> {
        match (&self.manner, with_one_nil(last)) {
            (Manner::Alone, reply) => Some(vec![reply]),
            (Manner::Watching(_), Value::Null) => None,
            (Manner::Watching(seen), reply) => Some([std::slice::from_ref(seen), reply.items()].concat()),
            (_, reply) => Some(reply.items().to_vec()),
        }
    }
}

fn with_one_nil(value: Value) -> Value {
    match value {
        Value::NilBulk | Value::NilArray => Value::Null,
        Value::Array(items) => Value::Array(items.into_iter().map(with_one_nil).collect()),
        other => other,
    }
}

/// Makes at least `count` requests.
pub fn play(link: &mut Link, mut workload: Workload, count: usize) -> Vec<Request> {
    let mut requests = Vec::new();
    while requests.len() < count {
        let plans = match workload.random.usize(..16) {
            0 => vec![watch(link, &mut workload)],
            1..3 => vec![Plan::draw(&mut workload), Plan::draw(&mut workload)],
            _ => vec![Plan::draw(&mut workload)],
        };
        let spelt: Vec<_> = plans.iter().map(Plan::spell).collect();
        let began = Moment::now();
        let mut replies = link.pipeline(spelt.concat()).into_iter();
        for (plan, sent) in plans.into_iter().zip(spelt) {
            let Some(replies) = plan.replies(replies.nth(sent.len() - 1).unwrap()) else { continue };
            let commands = plan.commands.into_iter().map(|command| command.line).collect();
            requests.push(Request {
                commands,
                replies,
                began,
                ended: Moment::now(),
                manner: format!("{:?}", plan.manner),
            });
        }
    }
    requests
}

/// If the transaction runs, what was read of the watched key must still be so.
fn watch(link: &mut Link, workload: &mut Workload) -> Plan {
    let read = workload.read_of_a_string();
    let seen = link.pipeline(vec![args!["WATCH", read.keys[0]], words(&read.line)]).remove(1);
    Plan { manner: Manner::Watching(with_one_nil(seen)), commands: vec![read, workload.any()] }
}
