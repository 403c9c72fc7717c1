//! One set of commands, keys and channels. A call must fit one of its user's selectors as a whole.

use config::ChannelsDefault;
use resp::Args;

use super::commands::Commands;
use super::denial::Denial;
use super::patterns::{Patterns, Rights};
use super::rule_error::RuleError;
use crate::command::{Command, Flags};
use crate::pubsub::Topic;

#[derive(Clone)]
pub(crate) struct Selector {
    commands: Commands,
    keys: Patterns,
    channels: Patterns,
}

impl Selector {
    /// One that allows no command and no key.
    pub(super) fn new(channels: ChannelsDefault) -> Selector {
        let channels = if channels == ChannelsDefault::All { Patterns::ALL } else { Patterns::default() };
        Selector { commands: Commands::new(false), keys: Patterns::default(), channels }
    }

    pub(super) fn unrestricted() -> Selector {
        Selector { commands: Commands::new(true), keys: Patterns::ALL, channels: Patterns::ALL }
    }

    /// Reads what stands between a selector's parentheses.
    pub(super) fn parse(rules: &[u8], channels: ChannelsDefault) -> Result<Selector, RuleError> {
        let mut selector = Selector::new(channels);
        for rule in resp::split_words(rules).ok_or(RuleError::Syntax)? {
            // Once saved, such a rule could not be read back.
            if rule.ends_with(b")") || rule.iter().any(|byte| b"\"'".contains(byte)) {
                return Err(RuleError::Syntax);
            }
            selector.apply(&rule)?;
        }
        Ok(selector)
    }

    pub(super) fn apply(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        match (&rule.to_ascii_lowercase()[..], rule) {
            (b"allkeys" | b"~*", _) => self.keys = Patterns::ALL,
            (b"resetkeys", _) => self.keys = Patterns::default(),
            (b"allchannels" | b"&*", _) => self.channels = Patterns::ALL,
            (b"resetchannels", _) => self.channels = Patterns::default(),
            (b"allcommands" | b"+@all", _) => self.commands = Commands::new(true),
            (b"nocommands" | b"-@all", _) => self.commands = Commands::new(false),
            (_, [b'~' | b'%', ..]) if self.keys.is_all() => return Err(RuleError::AfterAllKeys),
            (_, [b'~', pattern @ ..]) => self.keys.add(pattern, Rights::all())?,
            (_, [b'%', rest @ ..]) => {
                let mut parts = rest.splitn(2, |&byte| byte == b'~');
                let rights = parts.next().and_then(parse_rights).ok_or(RuleError::Syntax)?;
                self.keys.add(parts.next().unwrap_or_default(), rights)?;
            }
            (_, [b'&', ..]) if self.channels.is_all() => return Err(RuleError::AfterAllChannels),
            (_, [b'&', pattern @ ..]) => self.channels.add(pattern, Rights::all())?,
            (_, [sign @ (b'+' | b'-'), name @ ..]) => self.commands.apply(name, *sign == b'+')?,
            _ => return Err(RuleError::Syntax),
        }
        Ok(())
    }

    pub(super) fn is_unrestricted(&self) -> bool {
        self.commands.is_all() && self.keys.is_all() && self.channels.is_all()
    }

    pub(super) fn may_read_all_keys(&self) -> bool {
        self.keys.include(b"*", Rights::READ)
    }

    pub(super) fn knows_of_key(&self, name: &[u8]) -> bool {
        self.keys.allow(name, Rights::empty())
    }

    pub(super) fn knows_of_prefix(&self, start: &[u8]) -> bool {
        self.keys.cover(start)
    }

    pub(super) fn may_call(&self, command: &Command) -> bool {
        self.commands.include(command)
    }

    pub(super) fn may_write(&self, name: &[u8]) -> bool {
        self.keys.allow(name, Rights::WRITE)
    }

    #[inline]
    pub(super) fn check(&self, command: &Command, args: Args<'_>) -> Result<(), Denial> {
        if !self.commands.allow(command, args) {
            return Err(Denial::Command);
        }
        if !self.keys.is_all() {
            for spec in command.keys.iter().filter(|spec| spec.is_of_disclosed_keys()) {
                let needed = Rights::needed_for(command.usage_in(spec, args));
                if let Some(at) = spec.places(args).find(|&at| !self.keys.allow(&args[at], needed)) {
                    return Err(Denial::Key(at));
                }
            }
        }
        if command.is(Flags::PUBSUB) { self.check_channels(command, args) } else { Ok(()) }
    }

    fn check_channels(&self, command: &Command, args: Args<'_>) -> Result<(), Denial> {
        let (topic, mut places) = match command.name {
            "publish" | "spublish" => (Topic::Channel, 1..2),
            "subscribe" | "ssubscribe" => (Topic::Channel, 1..args.len()),
            "psubscribe" => (Topic::Pattern, 1..args.len()),
            _ => return Ok(()),
        };
        places.find(|&at| !self.may_use(topic, &args[at])).map_or(Ok(()), |at| Err(Denial::Channel(at)))
    }

    pub(super) fn may_use(&self, topic: Topic, name: &[u8]) -> bool {
        match topic {
            Topic::Pattern => self.channels.include(name, Rights::all()),
            Topic::Channel | Topic::ShardChannel => self.channels.allow(name, Rights::all()),
        }
    }

    /// Its rules for commands, keys and channels, each under that heading.
    pub fn parts(&self) -> [(&'static str, Vec<u8>); 3] {
        [
            ("commands", self.commands.describe()),
            ("keys", self.keys.describe(b'~')),
            ("channels", self.channels.describe(b'&')),
        ]
    }

    /// The rules that make it, whatever `acl-pubsub-default` is.
    pub(super) fn describe(&self) -> Vec<u8> {
        let [commands, keys, channels] = self.parts().map(|(_, rules)| rules);
        let reset = if self.channels.is_all() { Vec::new() } else { b"resetchannels".to_vec() };
        let mut parts = vec![keys, reset, channels, commands];
        parts.retain(|part| !part.is_empty());
        parts.join(&b' ')
    }
}

/// Reads the letters between `%` and `~`.
fn parse_rights(letters: &[u8]) -> Option<Rights> {
    let right = |letter: &u8| match letter {
        b'R' | b'r' => Some(Rights::READ),
        b'W' | b'w' => Some(Rights::WRITE),
        _ => None,
    };
    letters.iter().map(right).collect::<Option<Rights>>().filter(|rights| !rights.is_empty())
}
