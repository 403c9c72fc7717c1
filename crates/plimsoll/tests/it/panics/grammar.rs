//! Calls that follow the syntax which a server gives for its commands.

use super::vocabulary::Vocabulary;
use crate::support::{Args, Client, Value, words};

/// A command or subcommand, as `COMMAND DOCS` describes it.
pub struct Syntax {
    pub name: String,
    pub group: String,
    arguments: Vec<Value>,
}

fn field<'a>(map: &'a Value, name: &str) -> Option<&'a Value> {
    map.items().chunks(2).find(|pair| pair[0].text() == name).map(|pair| &pair[1])
}

fn list<'a>(map: &'a Value, name: &str) -> &'a [Value] {
    field(map, name).map_or(&[], Value::items)
}

impl Syntax {
    pub fn of_all(client: &mut Client) -> Vec<Syntax> {
        let docs = client.run("COMMAND DOCS");
        let with_subcommands = docs.items().chunks(2).flat_map(|it| list(&it[1], "subcommands").chunks(2).chain([it]));
        let syntax = |pair: &[Value]| Syntax {
            name: pair[0].text().into(),
            group: field(&pair[1], "group").unwrap().text().into(),
            arguments: list(&pair[1], "arguments").into(),
        };
        with_subcommands.map(syntax).collect()
    }

    /// Now and then it is cut short or has a word too many. No word changes its place.
    pub fn draw(&self, vocabulary: &mut Vocabulary) -> Args {
        let mut call = words(&self.name.replace('|', " "));
        vocabulary.repeats = vocabulary.random.usize(1..=3);
        self.arguments.iter().for_each(|argument| self.add(argument, vocabulary, &mut call));
        match vocabulary.random.usize(..30) {
            0 => call.truncate(vocabulary.random.usize(1..=call.len())),
            1 => call.push(vocabulary.extreme()),
            _ => {}
        }
        call
    }

    fn add(&self, argument: &Value, vocabulary: &mut Vocabulary, call: &mut Args) {
        let [is_optional, repeats] =
            ["optional", "multiple"].map(|flag| list(argument, "flags").iter().any(|it| it.text() == flag));
        if is_optional && vocabulary.random.bool() {
            return;
        }
        call.extend(field(argument, "token").map(|token| token.bytes().into()));
        let (name, parts) = (field(argument, "name").unwrap().text(), list(argument, "arguments"));
        for _ in 0..if repeats { vocabulary.repeats } else { 1 } {
            match field(argument, "type").unwrap().text() {
                "pure-token" => {}
                "oneof" => self.add(vocabulary.random.choice(parts).unwrap(), vocabulary, call),
                "block" => parts.iter().for_each(|part| self.add(part, vocabulary, call)),
                "key" => call.push(vocabulary.key(&self.group)),
                _ => call.push(vocabulary.value(&self.group, name)),
            }
        }
    }
}
