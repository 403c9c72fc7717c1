//! The text of `INFO` and of `CLIENT LIST`.

use std::collections::BTreeMap;

use insight::doctor::Client;
use redis::Value;

use super::link::{self, OWN_NAME};

pub struct Info(BTreeMap<String, String>);

/// In a list such as `keys=1,expires=0`, or the same with spaces.
fn part<'a>(list: &'a str, separator: char, name: &str) -> Option<&'a str> {
    list.split(separator).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// Zero if it is missing.
fn number(text: Option<&str>) -> u64 {
    // No true figure comes near this bound, under which a sum of figures cannot overflow.
    text.and_then(|text| text.parse().ok()).map_or(0, |number: u64| number.min(1 << 50))
}

impl Info {
    pub fn new(reply: &Value) -> Info {
        let text = link::text(reply);
        Info(
            text.lines()
                .filter_map(|line| line.split_once(':'))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number(&self, name: &str) -> u64 {
        number(self.text(name))
    }

    /// From a field that is a list, such as `db0:keys=1,expires=0`.
    pub fn part(&self, field: &str, name: &str) -> u64 {
        number(self.text(field).and_then(|list| part(list, ',', name)))
    }

    /// The rest of each field's name that begins so.
    pub fn names_after<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.keys().filter_map(move |name| name.strip_prefix(start))
    }

    /// Each database that has keys, with how many, and how many of them have a TTL.
    pub fn databases(&self) -> impl Iterator<Item = (u64, u64, u64)> {
        self.names_after("db").filter_map(|db| {
            let field = format!("db{db}");
            Some((db.parse().ok()?, self.part(&field, "keys"), self.part(&field, "expires")))
        })
    }

    pub fn product(&self) -> String {
        let versions = [("Plimsoll", "plimsoll_version"), ("Valkey", "valkey_version"), ("Redis", "redis_version")];
        let known = versions.into_iter().find_map(|(name, field)| Some(format!("{name} {}", self.text(field)?)));
        known.unwrap_or("An unknown server".into())
    }
}

/// The ordinary clients but the doctor, the largest first, each with its count of commands where the server has one.
pub fn clients(reply: &Value) -> Vec<(Client, u64)> {
    let client = |line: &str| {
        let field = |name| part(line, ' ', name);
        let client = Client {
            id: number(field("id")),
            address: field("addr").map(String::from),
            name: field("name").unwrap_or_default().into(),
            user: field("user").unwrap_or_default().into(),
            command: field("cmd").map(String::from),
            bytes: number(field("tot-mem")).max(number(field("omem")) + number(field("qbuf"))),
        };
        (client, number(field("tot-cmds")))
    };
    let is_link =
        |line: &str| part(line, ' ', "flags").is_some_and(|flags| flags.contains(['S', 'M']) && !flags.contains('O'));
    let mut all: Vec<_> = link::text(reply).lines().filter(|line| !is_link(line)).map(client).collect();
    all.retain(|(client, _)| client.name != OWN_NAME.as_bytes());
    all.sort_by_key(|(client, _)| std::cmp::Reverse(client.bytes));
    all
}
