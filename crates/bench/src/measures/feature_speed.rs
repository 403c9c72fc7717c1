//! The speed of scripts and pub/sub, and of plain commands while a feature watches them.

use anyhow::{Context, Result, ensure};

use super::speed::{CONNECTIONS, DEPTH, GET, MOST_COMMANDS, SET, time};
use super::{Measure, SMALL, STRINGS, Trial, fill};
use crate::audience::Audience;
use crate::client::Client;
use crate::load::{Load, send_all};
use crate::report::Reading;
use crate::server::Settings;
use crate::template::{Literals, Template};

const PUBLISH: &str = "PUBLISH news {value}";
const NOTIFY: &str = "CONFIG SET notify-keyspace-events KEA";
const USER: &str = "ACL SETUSER app on >secret ~session:* %R~shared:* ~key:* +@read +@write -@dangerous";

pub const TABLE: &[FeatureSpeed] = &[
    feature("publish-1-subscriber", PUBLISH).heard_by(1, "SUBSCRIBE news", 1),
    feature("publish-1-subscriber-depth-1", PUBLISH).heard_by(1, "SUBSCRIBE news", 1).depth(1),
    feature("publish-1000-subscribers", PUBLISH).heard_by(1000, "SUBSCRIBE news", 1).connections(1),
    feature("lock+unlock-eval", "SET lock:{key} token NX PX 30000; EVAL $unlock 1 lock:{same} token"),
    feature("lock+unlock-evalsha", "SET lock:{key} token NX PX 30000; EVALSHA $sha 1 lock:{same} token")
        .loading(UNLOCK),
    feature("lock+unlock-fcall", "SET lock:{key} token NX PX 30000; FCALL unlock 1 lock:{same} token")
        .after("FUNCTION LOAD $library"),
    feature("job-script", "EVALSHA $sha 0 queue:{key}: $options {value} 17000{serial}").loading(JOB).queues(20),
    feature("get-restricted-user", GET).strings(1_000_000).after(USER).greeting(&["AUTH app secret"]),
    feature("set-restricted-user", SET).strings(1_000_000).after(USER).greeting(&["AUTH app secret"]),
    feature("set-notifying-nobody", SET).strings(1_000_000).after(NOTIFY),
    feature("set-notifying-1-subscriber", SET).strings(1_000_000).after(NOTIFY).heard_by(1, "PSUBSCRIBE __key*", 2),
    // There are few keys, so that the table of their readers soon stops growing.
    feature("get-tracking", GET).strings(10_000).greeting(&["HELLO 3", "CLIENT TRACKING ON"]),
];

const UNLOCK: &[u8] = b"if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";
const JOB: &[u8] = include_bytes!("job.lua");

const LITERALS: &Literals = &[
    ("unlock", UNLOCK),
    (
        "library",
        b"#!lua name=locks\nredis.register_function('unlock', function(keys, args) \
          if redis.call('GET', keys[1]) == args[1] then return redis.call('DEL', keys[1]) end return 0 end)",
    ),
    // {"name": "send-mail", "attempts": 3, "keep": 100, "backoff": {"type": "fixed", "delay": 1000}}
    (
        "options",
        b"\x84\xa4name\xa9send-mail\xa8attempts\x03\xa4keep\x64\xa7backoff\x82\xa4type\xa5fixed\xa5delay\xcd\x03\xe8",
    ),
];

/// Enough to fill a queue's stream of events and its set of completed jobs.
const JOBS_TO_FILL_A_QUEUE: u64 = 1000;

/// What the server holds when the clock starts. It must hold as many keys afterwards.
#[derive(Clone, Copy)]
enum Data {
    Nothing,
    Strings,
    /// What many of the requests themselves leave.
    Queues,
}

#[derive(Clone, Copy)]
pub struct FeatureSpeed {
    name: &'static str,
    request: &'static str,
    data: Data,
    keys: u64,
    /// It is loaded first, and `$sha` then names it.
    script: Option<&'static [u8]>,
    /// Sent once, when the strings have been written.
    preparation: Option<&'static str>,
    /// Sent on each of the load's connections.
    greeting: &'static [&'static str],
    /// How many subscribers there are, their command, and the messages that each gets for a command.
    audience: Option<(usize, &'static str, u64)>,
    connections: usize,
    depth: u64,
}

const fn feature(name: &'static str, request: &'static str) -> FeatureSpeed {
    FeatureSpeed {
        name,
        request,
        data: Data::Nothing,
        keys: 50_000_000,
        script: None,
        preparation: None,
        greeting: &[],
        audience: None,
        connections: CONNECTIONS,
        depth: DEPTH,
    }
}

impl FeatureSpeed {
    const fn strings(self, keys: u64) -> FeatureSpeed {
        FeatureSpeed { data: Data::Strings, keys, ..self }
    }

    const fn queues(self, keys: u64) -> FeatureSpeed {
        FeatureSpeed { data: Data::Queues, keys, ..self }
    }

    const fn loading(self, script: &'static [u8]) -> FeatureSpeed {
        FeatureSpeed { script: Some(script), ..self }
    }

    const fn after(self, preparation: &'static str) -> FeatureSpeed {
        FeatureSpeed { preparation: Some(preparation), ..self }
    }

    const fn greeting(self, greeting: &'static [&'static str]) -> FeatureSpeed {
        FeatureSpeed { greeting, ..self }
    }

    const fn heard_by(self, subscribers: usize, command: &'static str, messages: u64) -> FeatureSpeed {
        FeatureSpeed { audience: Some((subscribers, command, messages)), ..self }
    }

    const fn connections(self, connections: usize) -> FeatureSpeed {
        FeatureSpeed { connections, ..self }
    }

    const fn depth(self, depth: u64) -> FeatureSpeed {
        FeatureSpeed { depth, ..self }
    }
}

impl Measure for FeatureSpeed {
    fn name(&self) -> &str {
        self.name
    }

    fn describe(&self) -> String {
        let first: Vec<&str> = self.preparation.iter().chain(self.greeting).copied().collect();
        if first.is_empty() {
            self.request.to_owned()
        } else {
            format!("{}  (after {})", self.request, first.join("; "))
        }
    }

    fn take(&self, trial: &Trial) -> Result<Reading> {
        let server = trial.start(&Settings::default())?;
        let (mut client, keys) = (server.client()?, trial.count(self.keys));
        let sha = self.script.map(|script| client.load_script(script)).transpose()?.unwrap_or_default();
        let literals = [LITERALS, &[("sha", sha.as_bytes())]].concat();
        let mut template = Template::with_literals(self.request, keys, SMALL, &literals)?;
        match self.data {
            Data::Nothing => {}
            Data::Strings => fill(&server, &mut Template::new(STRINGS, keys, SMALL)?, keys)?,
            Data::Queues => send_all(&server.tcp(), &mut template, keys * JOBS_TO_FILL_A_QUEUE)?,
        }
        if let Some(preparation) = self.preparation {
            call(&mut client, preparation)?;
        }

        let mut load = Load::connect(&server.tcp(), self.connections, self.depth)?;
        self.greeting.iter().try_for_each(|command| load.greet(command))?;
        if let Some((subscribers, command, messages)) = self.audience {
            load.heard_by(Audience::gather((0..subscribers).map(|_| server.client()), command, messages)?)?;
        }

        let before = client.key_count()?;
        let reading = time(trial, &server, load, template, MOST_COMMANDS)?;
        let after = client.key_count()?;
        ensure!(after == before, "the server held {before} keys before the run, and {after} after it");
        Ok(reading)
    }
}

/// Sends a command that may name [`LITERALS`].
fn call(client: &mut Client, command: &str) -> Result<String> {
    let mut request = Vec::new();
    Template::with_literals(command, 1, SMALL, LITERALS)?.write(&mut request);
    Ok(String::from_utf8(client.exchange(&request).with_context(|| command.to_owned())?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_request_is_a_valid_template() {
        for measure in TABLE {
            assert!(
                Template::with_literals(measure.request, measure.keys, SMALL, LITERALS).is_ok(),
                "{}",
                measure.name
            );
        }
    }
}
