//! Finding a command by its name.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use config::Declaration;
use resp::Args;

use super::{Categories, Command, Flags, KeySpec, Search};
use crate::commands::FAMILIES;
use crate::journal::is_quoted;

const SLOT_BITS: u32 = 10;

pub(crate) static TABLE: LazyLock<Table> = LazyLock::new(Table::new);

#[derive(Clone, Copy, Default)]
struct Slot {
    word: u64,
    /// The name's length, if that and the word are all there is to it. Otherwise one that no name has.
    plain_len: usize,
    command: Option<&'static Command>,
    /// What clients call it.
    name: &'static [u8],
}

pub(crate) struct Table {
    /// Without subcommands, in order of name.
    pub commands: &'static [Command],
    /// With subcommands, in order of id.
    pub all: Vec<&'static Command>,
    /// An open-addressed hash table, keyed by [`fold`].
    slots: Box<[Slot; 1 << SLOT_BITS]>,
}

/// Both ends of a name, with letters in lower case. With the length, it tells apart names of up to eight letters.
#[inline(always)]
fn fold(name: &[u8]) -> u64 {
    let (start, end) = match (name.first_chunk(), name.last_chunk(), name) {
        (Some(&start), Some(&end), _) => (u32::from_le_bytes(start), u32::from_le_bytes(end)),
        (_, _, &[first, second, third]) => (u32::from(u16::from_le_bytes([first, second])), third.into()),
        _ => (0, 0),
    };
    (u64::from(end) << 32 | u64::from(start)) | 0x2020_2020_2020_2020
}

#[inline(always)]
fn home(word: u64) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
}

/// Fills in what a declaration leaves to be derived.
fn complete(declared: &Command, group: &'static str, next_id: &mut usize) -> Command {
    let mut categories = declared.categories;
    for (flag, implied) in [
        (Flags::WRITE, Categories::WRITE),
        (Flags::READONLY, Categories::READ),
        (Flags::ADMIN, Categories::ADMIN | Categories::DANGEROUS),
        (Flags::PUBSUB, Categories::PUBSUB),
        (Flags::FAST, Categories::FAST),
        (Flags::BLOCKING, Categories::BLOCKING),
    ] {
        categories |= if declared.is(flag) { implied } else { Categories::empty() };
    }
    // What a script reads is checked call by call.
    if categories.contains(Categories::SCRIPTING) {
        categories -= Categories::READ;
    }
    categories.set(Categories::SLOW, !declared.is(Flags::FAST));
    let subcommands = declared.subcommands.iter().map(|sub| complete(sub, group, next_id)).collect::<Vec<_>>().leak();
    *next_id += 1;
    let moves = |spec: &KeySpec| {
        matches!(
            spec.search,
            Search::Counted
                | Search::CountedPairs
                | Search::Streams
                | Search::After(_)
                | Search::Listed
                | Search::Patterns
        )
    };
    let mut flags = declared.flags;
    flags.set(Flags::QUOTED, is_quoted(declared.name));
    flags.set(Flags::MOVABLEKEYS, declared.keys.iter().any(moves));
    flags.set(
        Flags::ADDS_DATA,
        declared.is(Flags::DENYOOM) && !categories.intersects(Categories::PUBSUB | Categories::SCRIPTING),
    );
    Command { flags, categories, subcommands, group, id: *next_id - 1, ..declared.clone() }
}

/// The names are in lower case.
fn slots_for(named: impl Iterator<Item = (&'static [u8], &'static Command)>) -> Box<[Slot; 1 << SLOT_BITS]> {
    let mut slots = Box::new([Slot::default(); 1 << SLOT_BITS]);
    for (name, command) in named {
        let word = fold(name);
        let free = (home(word)..).map(|slot| slot % slots.len()).find(|&slot| slots[slot].command.is_none());
        let is_plain = (3..=8).contains(&name.len()) && name.iter().all(u8::is_ascii_lowercase);
        let plain_len = if is_plain { name.len() } else { usize::MAX };
        slots[free.expect("there are more slots than commands")] =
            Slot { word, plain_len, command: Some(command), name };
    }
    slots
}

impl Table {
    fn new() -> Table {
        let mut next_id = 0;
        let declared =
            FAMILIES.iter().flat_map(|(group, commands)| commands.iter().map(move |command| (*group, command)));
        let commands =
            declared.map(|(group, command)| complete(command, group, &mut next_id)).collect::<Vec<_>>().leak();
        commands.sort_by_key(|command| command.name);
        let commands = &*commands;
        let mut all: Vec<_> = commands.iter().flat_map(|command| command.subcommands.iter().chain([command])).collect();
        all.sort_by_key(|command| command.id);
        Table { commands, all, slots: slots_for(commands.iter().map(|command| (command.name.as_bytes(), command))) }
    }

    /// The same commands, under the names that `rename-command` gives them. An error quotes no name, since a new one
    /// serves as a password.
    pub fn renamed(&'static self, renames: &[Declaration]) -> Result<&'static Table, String> {
        if renames.is_empty() {
            return Ok(self);
        }
        let mut named: BTreeMap<&[u8], _> = self.commands.iter().map(|it| (it.name.as_bytes(), it)).collect();
        for Declaration { place, words } in renames {
            let failed = |why: &str| format!("{place}: 'rename-command': {why}");
            let [old, new] = &words[..] else { return Err(failed("wrong number of arguments")) };
            let command = named.remove(&old.to_ascii_lowercase()[..]).ok_or_else(|| failed("no such command"))?;
            if !new.is_empty() && named.insert(new.to_ascii_lowercase().leak(), command).is_some() {
                return Err(failed("another command has that name"));
            }
        }
        let slots = slots_for(named.into_iter());
        Ok(Box::leak(Box::new(Table { commands: self.commands, all: self.all.clone(), slots })))
    }

    /// The same table, in which every command answers to Redis's name for it as well.
    pub fn with_first_names(&'static self) -> &'static Table {
        let mut named: BTreeMap<&[u8], _> = self.commands.iter().map(|it| (it.name.as_bytes(), it)).collect();
        for slot in self.slots.iter().filter(|slot| slot.command.is_some()) {
            named.entry(slot.name).or_insert(slot.command.expect("it is in use"));
        }
        let slots = slots_for(named.into_iter());
        Box::leak(Box::new(Table { commands: self.commands, all: self.all.clone(), slots }))
    }

    /// The command of that name, in any letter case.
    #[inline(always)]
    pub fn named(&self, name: &[u8]) -> Option<&'static Command> {
        let word = fold(name);
        let mut slot = home(word);
        loop {
            let held = &self.slots[slot % self.slots.len()];
            let command = held.command?;
            if held.word == word && (held.plain_len == name.len() || held.name.eq_ignore_ascii_case(name)) {
                return Some(command);
            }
            slot += 1;
        }
    }

    /// The command or subcommand that these words call.
    #[inline(always)]
    pub fn resolve(&self, args: Args<'_>) -> Option<&'static Command> {
        let command = self.named(args.get(0)?)?;
        if command.subcommands.is_empty() || args.len() == 1 { Some(command) } else { command.subcommand(&args[1]) }
    }
}

impl Command {
    pub fn subcommand(&self, name: &[u8]) -> Option<&'static Command> {
        self.subcommands.iter().find(|sub| sub.name.as_bytes()[self.name.len() + 1..].eq_ignore_ascii_case(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Rig;

    fn renamed(pairs: &[[&str; 2]]) -> Result<&'static Table, String> {
        let args = pairs.iter().flat_map(|&[old, new]| ["--rename-command", old, new]);
        TABLE.renamed(&config::load(&args.map(Into::into).collect::<Vec<_>>()).unwrap().renames)
    }

    #[test]
    fn a_renamed_command_answers_only_to_its_new_name_and_to_rules_by_its_old_one() {
        let mut rig = Rig::new("--rename-command CONFIG Set-Up-2");
        assert!(rig.call("CONFIG GET hz").starts_with("-ERR unknown command"));
        assert_eq!(rig.call("SET-up-2 GET hz"), "*2 $2 hz $2 10");
        assert!(rig.call("ACL SETUSER default -config\nset-up-2 GET hz").starts_with("+OK -NOPERM"));
    }

    #[test]
    fn an_empty_name_removes_a_command_and_frees_its_name() {
        let table = renamed(&[["flushall", ""], ["DEL", ""], ["unlink", "del"]]).unwrap();
        let found = ["flushall", "", "unlink", "del"].map(|name| table.named(name.as_bytes()).map(|it| it.name));
        assert_eq!(found, [None, None, None, Some("unlink")]);
    }

    #[test]
    fn a_rename_needs_a_command_and_a_free_name() {
        let error = |pair| renamed(&[pair]).err().unwrap();
        assert_eq!(error(["nosuch", "hunter2"]), "command line, argument 1: 'rename-command': no such command");
        assert!(error(["get", "SET"]).ends_with("another command has that name"));
    }
}
