//! The longest that a bystander waits while somebody else works on one big key.

use anyhow::Result;

use super::datasets::*;
use super::wait::{poll, watch};
use super::{MB, Measure, Trial};
use crate::load::send_all;
use crate::report::Reading;
use crate::server::{Server, Settings};
use crate::template::{Sizes, Template};
use Event::{Expiry, Growth, Once, Restore};

type Events = &'static [(&'static str, Event)];

/// The collections that go through [`ANY_TYPE`], with the events of their own.
const TYPES: &[(Dataset, Events)] = &[
    (HASH, &[("hgetall", Once("HGETALL key:{key}"))]),
    (SET, &[("smembers", Once("SMEMBERS key:{key}")), ("spop-half", Once("SPOP key:{key} {half}"))]),
    (INTEGER_SET, &[("smembers", Once("SMEMBERS key:{key}"))]),
    (LIST, &[("lrange", Once("LRANGE key:{key} 0 -1")), ("ltrim", Once("LTRIM key:{key} 0 9"))]),
    (
        SORTED_SET,
        &[
            ("zrange", Once("ZRANGE key:{key} 0 -1 WITHSCORES")),
            ("zrangestore", Once("ZRANGESTORE result key:{key} 0 {half}")),
            ("zremrangebyrank", Once("ZREMRANGEBYRANK key:{key} 10 -10")),
            ("zremrangebyscore", Once("ZREMRANGEBYSCORE key:{key} 0 {half}")),
        ],
    ),
    (STREAM, &[("xrange", Once("XRANGE key:{key} - +")), ("xtrim", Once("XTRIM key:{key} MAXLEN 10"))]),
];

const ANY_TYPE: Events = &[
    ("growth", Growth),
    ("del", Once("DEL key:{key}")),
    ("overwrite", Once("SET key:{key} small")),
    ("expire", Expiry),
    ("copy", Once("COPY key:{key} result")),
    ("dump", Once("DUMP key:{key}")),
    ("restore", Restore),
];

const OPERATIONS: &[(Dataset, Events)] = &[
    (NUMBERS, &[("sort_ro", Once("SORT_RO key:{key}")), ("store", Once("SORT key:{key} STORE result"))]),
    (
        SET_PAIRS,
        &[
            ("sunion", Once("SUNION key:{key} other:{key}")),
            ("sinter", Once("SINTER key:{key} other:{key}")),
            ("sdiff", Once("SDIFF key:{key} other:{key}")),
            ("sunionstore", Once("SUNIONSTORE result key:{key} other:{key}")),
            ("sinterstore", Once("SINTERSTORE result key:{key} other:{key}")),
        ],
    ),
    (
        SORTED_SET_PAIRS,
        &[
            ("zunion", Once("ZUNION 2 key:{key} other:{key}")),
            ("zinter", Once("ZINTER 2 key:{key} other:{key}")),
            ("zunionstore", Once("ZUNIONSTORE result 2 key:{key} other:{key}")),
            ("zinterstore", Once("ZINTERSTORE result 2 key:{key} other:{key}")),
        ],
    ),
];

/// What a string goes through besides [`ANY_TYPE`].
const STRING: Events = &[
    ("get", Once("GET key:{key}")),
    ("append", Once("APPEND key:{key} {value}")),
    ("setrange", Once("SETRANGE key:{key} 1000 {value}")),
    ("copy+setrange", Once("COPY key:{key} result; SETRANGE key:{key} 1000 {value}")),
    ("bitcount", Once("BITCOUNT key:{key}")),
    ("bitop", Once("BITOP XOR result key:{key} key:{key}")),
];

const STRING_MEGABYTES: u64 = 300;

#[derive(Clone, Copy)]
enum Event {
    Once(&'static str),
    /// The key is written from nothing.
    Growth,
    Expiry,
    /// The key's own `DUMP` is restored under another name.
    Restore,
}

pub struct BigKey {
    name: String,
    /// A string if there is none.
    dataset: Option<Dataset>,
    event: Event,
}

pub fn table() -> impl Iterator<Item = BigKey> {
    let types = TYPES.iter().flat_map(|&(dataset, own)| [(Some(dataset), ANY_TYPE), (Some(dataset), own)]);
    let operations = OPERATIONS.iter().map(|&(dataset, events)| (Some(dataset), events));
    types.chain(operations).chain([(None, ANY_TYPE), (None, STRING)]).flat_map(|(dataset, events)| {
        let kind = dataset.map_or("string", |dataset| dataset.name);
        events.iter().map(move |&(name, event)| BigKey { name: format!("{kind}/{name}"), dataset, event })
    })
}

impl BigKey {
    fn fill(&self, server: &Server, shape: Shape, megabytes: u64) -> Result<()> {
        match self.dataset {
            Some(dataset) => dataset.fill(server, shape),
            None => {
                let mut template = Template::new("APPEND key:{key} {value}", 1, Sizes::Fixed(MB))?;
                send_all(&server.tcp(), &mut template, megabytes)
            }
        }
    }
}

impl Measure for BigKey {
    fn name(&self) -> &str {
        &self.name
    }

    fn describe(&self) -> String {
        let event = match self.event {
            Once(request) => request,
            Growth => "the key grows from nothing",
            Expiry => "the key expires",
            Restore => "RESTORE of the key's DUMP",
        };
        match self.dataset {
            Some(_) => format!("{event}  ({ELEMENTS} elements)"),
            None => format!("{event}  ({STRING_MEGABYTES} MB)"),
        }
    }

    fn take(&self, trial: &Trial) -> Result<Reading> {
        let (shape, megabytes) = (Shape::new(trial, ELEMENTS), trial.count(STRING_MEGABYTES));
        let server = trial.start(&Settings::default())?;
        if !matches!(self.event, Growth) {
            self.fill(&server, shape, megabytes)?;
        }
        match self.event {
            Once(request) => {
                let mut template = shape.template(request)?;
                watch(trial, &server, |server| send_all(&server.tcp(), &mut template, 1))
            }
            Growth => watch(trial, &server, |server| self.fill(server, shape, megabytes)),
            Expiry => watch(trial, &server, |server| {
                server.client()?.call("PEXPIRE key:{key} 10")?;
                poll(server, "the expired key was not reclaimed", |client| Ok(client.key_count()? == 0))
            }),
            Restore => {
                let dump = server.client()?.call_for_bytes("DUMP key:{key}")?;
                // A reply that is one string is also an argument as it stands.
                let request = [b"*4\r\n$7\r\nRESTORE\r\n$6\r\nresult\r\n$1\r\n0\r\n", &dump[..]].concat();
                watch(trial, &server, |server| server.client()?.exchange(&request).map(drop))
            }
        }
    }
}
