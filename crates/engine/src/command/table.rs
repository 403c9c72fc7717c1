//! Finding a command by its name.

use std::sync::LazyLock;

use resp::Args;

use super::{Categories, Command, Flags, KeySpec, Search};
use crate::commands::FAMILIES;

const SLOT_BITS: u32 = 10;

pub(crate) static TABLE: LazyLock<Table> = LazyLock::new(Table::new);

#[derive(Clone, Copy, Default)]
struct Slot {
    word: u64,
    /// The name's length, if that and the word are all there is to it. Otherwise one that no name has.
    plain_len: usize,
    command: Option<&'static Command>,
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
            Search::Counted | Search::CountedPairs | Search::Streams | Search::After(_) | Search::Patterns
        )
    };
    let flags = declared.flags | if declared.keys.iter().any(moves) { Flags::MOVABLEKEYS } else { Flags::empty() };
    Command { flags, categories, subcommands, group, id: *next_id - 1, ..declared.clone() }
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

        let mut slots = Box::new([Slot::default(); 1 << SLOT_BITS]);
        for command in commands {
            let word = fold(command.name.as_bytes());
            let free = (home(word)..).map(|slot| slot % slots.len()).find(|&slot| slots[slot].command.is_none());
            let is_plain =
                (3..=8).contains(&command.name.len()) && command.name.bytes().all(|byte| byte.is_ascii_lowercase());
            let plain_len = if is_plain { command.name.len() } else { usize::MAX };
            slots[free.expect("there are more slots than commands")] = Slot { word, plain_len, command: Some(command) };
        }
        Table { commands, all, slots }
    }

    /// The command of that name, in any letter case.
    #[inline(always)]
    pub fn named(&self, name: &[u8]) -> Option<&'static Command> {
        let word = fold(name);
        let mut slot = home(word);
        loop {
            let Slot { word: found, plain_len, command } = self.slots[slot % self.slots.len()];
            let spelt = command?.name;
            if found == word && (plain_len == name.len() || spelt.as_bytes().eq_ignore_ascii_case(name)) {
                return command;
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
