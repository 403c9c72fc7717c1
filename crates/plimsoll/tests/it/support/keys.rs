//! Writing and counting keys in bulk.

use std::ops::Range;

use super::{Args, Client, Value, args, words};

pub const MB: u64 = 1 << 20;
/// Bytes in one pipeline of writes: few enough that the server's buffers do not blur its resident memory.
const BATCH_BYTES: usize = 128 * 1024;

/// A numbered family of keys. Each has a value of its own, so one that is swapped or torn shows.
#[derive(Clone)]
pub struct Keys {
    prefix: String,
    pub numbers: Range<usize>,
    size: usize,
}

/// `size` bytes that depend on `seed`, with a period that no buffer's size is a multiple of.
pub fn pattern(seed: usize, size: usize) -> Vec<u8> {
    let unit = format!("{seed:010}.");
    let mut bytes = unit.repeat(size.div_ceil(unit.len())).into_bytes();
    bytes.truncate(size);
    bytes
}

impl Keys {
    /// `count` keys with values of `size` bytes.
    pub fn new(prefix: &str, count: usize, size: usize) -> Self {
        Self { prefix: prefix.into(), numbers: 0..count, size }
    }

    /// As many keys again, numbered after these.
    pub fn following(&self) -> Self {
        Self { numbers: self.numbers.end..self.numbers.end + self.count(), ..self.clone() }
    }

    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    pub fn name(&self, number: usize) -> String {
        format!("{}:{number}", self.prefix)
    }

    pub fn value(&self, number: usize) -> Value {
        Value::Bulk(pattern(number, self.size))
    }

    /// `command key options…` for each key.
    pub fn each(&self, command: &str, options: &str) -> impl Iterator<Item = Args> {
        self.numbers.clone().map(move |number| words(&format!("{command} {} {options}", self.name(number))))
    }

    /// `SET key value options…` for each key.
    pub fn sets(&self, options: &str) -> impl Iterator<Item = Args> {
        self.numbers.clone().map(move |number| {
            let mut command = args!["SET", self.name(number), pattern(number, self.size)];
            command.extend(words(options));
            command
        })
    }

    /// Sets every key, and requires each write to succeed.
    #[track_caller]
    pub fn write(&self, client: &mut Client, options: &str) {
        let (mut sets, batch) = (self.sets(options), BATCH_BYTES.div_ceil(self.size + 64));
        for _ in 0..self.count().div_ceil(batch) {
            let replies = client.pipeline(sets.by_ref().take(batch));
            assert_eq!(replies.iter().find(|&reply| *reply != Value::ok()), None, "a write to {} failed", self.prefix);
        }
    }

    /// Reads every key and counts those that exist, which must have their own values.
    #[track_caller]
    pub fn survivors(&self, client: &mut Client) -> usize {
        client.send(self.each("GET", "")).unwrap();
        self.read_survivors(client)
    }

    /// The same, when the `GET`s have been sent already.
    #[track_caller]
    pub fn read_survivors(&self, client: &mut Client) -> usize {
        let mut count = 0;
        for number in self.numbers.clone() {
            let reply = client.read();
            if reply != Value::NilBulk {
                assert_eq!(reply, self.value(number), "{} has the wrong value", self.name(number));
                count += 1;
            }
        }
        count
    }

    #[track_caller]
    pub fn assert_intact(&self, client: &mut Client) {
        assert_eq!(self.survivors(client), self.count(), "keys of {} are missing", self.prefix);
    }
}
