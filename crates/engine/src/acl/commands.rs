//! The commands that a selector allows.

use resp::Args;

use super::rule_error::{RuleError, enlist, is_one_word};
use crate::command::{Categories, Command, Flags, TABLE};

/// The category of this name, in any letter case.
pub(crate) fn category(name: &[u8]) -> Option<Categories> {
    Categories::all().iter_names().find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(name)).map(|(_, it)| it)
}

#[derive(Clone)]
pub(super) struct Commands {
    /// A bit for each command's id.
    allowed: Box<[u64]>,
    /// The ids of commands that are allowed only with certain first arguments, each with one of those.
    first_args: Vec<(usize, Box<[u8]>)>,
    starts_from_all: bool,
    /// The rules since `+@all` or `-@all`, in lower case, without those that a later one has repeated or undone.
    rules: Vec<Vec<u8>>,
}

impl Commands {
    /// All commands, or none.
    pub fn new(allowed: bool) -> Commands {
        let bits = vec![if allowed { u64::MAX } else { 0 }; TABLE.all.len().div_ceil(64)];
        Commands { allowed: bits.into(), first_args: Vec::new(), starts_from_all: allowed, rules: Vec::new() }
    }

    pub fn is_all(&self) -> bool {
        self.allowed.iter().all(|&bits| bits == u64::MAX)
    }

    #[inline]
    pub fn allow(&self, command: &Command, args: Args<'_>) -> bool {
        let is_first = |arg: &[u8]| args.get(1).is_some_and(|first| first.eq_ignore_ascii_case(arg));
        self.include(command)
            || command.is(Flags::NO_AUTH)
            || self.first_args.iter().any(|(id, arg)| *id == command.id && is_first(arg))
    }

    /// Whether it is allowed with any arguments.
    #[inline]
    pub fn include(&self, command: &Command) -> bool {
        self.allowed[command.id / 64] >> (command.id % 64) & 1 == 1
    }

    /// Takes a rule without its sign.
    pub fn apply(&mut self, name: &[u8], allowed: bool) -> Result<(), RuleError> {
        let name = name.to_ascii_lowercase();
        if let Some(name) = name.strip_prefix(b"@") {
            let wanted = category(name).ok_or(RuleError::UnknownName)?;
            let members = TABLE.all.iter().filter(|command| command.categories.contains(wanted));
            members.for_each(|command| self.set(command, allowed));
        } else if let Some(command) = TABLE.find(&name) {
            self.set(command, allowed);
        } else if allowed && let Some(bar) = name.iter().rposition(|&byte| byte == b'|') {
            self.add_first_arg(&name[..bar], &name[bar + 1..])?;
        } else {
            return Err(RuleError::UnknownName);
        }
        self.rules.retain(|rule| !matches!(rule[1..].strip_prefix(&name[..]), Some([] | [b'|', ..])));
        enlist(&mut self.rules, [if allowed { b"+" } else { b"-" }, &name[..]].concat())
    }

    /// A container stands for all of its subcommands, even when it is reached through a category.
    fn set(&mut self, command: &Command, allowed: bool) {
        for Command { id, .. } in command.subcommands.iter().chain([command]) {
            let (bits, bit) = (&mut self.allowed[id / 64], 1 << (id % 64));
            *bits = if allowed { *bits | bit } else { *bits & !bit };
        }
        self.first_args.retain(|(id, _)| *id != command.id);
    }

    fn add_first_arg(&mut self, name: &[u8], arg: &[u8]) -> Result<(), RuleError> {
        let command = TABLE.find(name).ok_or(RuleError::UnknownName)?;
        if name.contains(&b'|') {
            return Err(RuleError::FirstArgOfSubcommand);
        }
        if arg.is_empty() || !is_one_word(arg) {
            return Err(RuleError::Syntax);
        }
        if !command.subcommands.is_empty() {
            return Err(RuleError::UnknownName);
        }
        let entry = (command.id, arg.into());
        if !self.first_args.contains(&entry) {
            self.first_args.push(entry);
        }
        Ok(())
    }

    /// As rules.
    pub fn describe(&self) -> Vec<u8> {
        let start: &[u8] = if self.starts_from_all { b"+@all" } else { b"-@all" };
        [start].into_iter().chain(self.rules.iter().map(Vec::as_slice)).collect::<Vec<_>>().join(&b' ')
    }
}
