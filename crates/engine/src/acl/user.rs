//! A user, and the rules that make one.

use config::ChannelsDefault;
use resp::Args;

use super::DEFAULT_USER;
use super::denial::Denial;
use super::password::{Digest, Passwords};
use super::rule_error::{BadRule, RuleError, enlist, is_one_word};
use super::selector::Selector;
use crate::command::Command;
use crate::pubsub::Topic;

/// Aligned so that the counts of an `Arc`, which each login writes, share no cache line with what each call reads.
#[derive(Clone)]
#[repr(align(64))]
pub(crate) struct User {
    pub name: Box<[u8]>,
    /// Whether it may log in. Turning it off closes no connection.
    pub(super) is_on: bool,
    /// It stands in for a deleted user until that one's connection has closed.
    pub(super) is_deleted: bool,
    /// Kept only to be reported: every payload is checked.
    skips_sanitizing: bool,
    pub passwords: Passwords,
    /// What the rules outside parentheses make.
    pub root: Selector,
    pub selectors: Vec<Selector>,
}

impl User {
    /// One that is off, and may do nothing.
    pub(super) fn new(name: &[u8], channels: ChannelsDefault) -> Result<User, RuleError> {
        match name {
            [] => Err(RuleError::EmptyName),
            _ if !is_one_word(name) => Err(RuleError::BadName),
            _ => Ok(User::blank(name, channels)),
        }
    }

    fn blank(name: &[u8], channels: ChannelsDefault) -> User {
        User {
            name: name.into(),
            is_on: false,
            is_deleted: false,
            skips_sanitizing: false,
            passwords: Passwords::default(),
            root: Selector::new(channels),
            selectors: Vec::new(),
        }
    }

    /// The default user, where no rules are given for it.
    pub(super) fn implied(password: Option<&[u8]>) -> User {
        let blank = User::blank(DEFAULT_USER, ChannelsDefault::All);
        let mut user = User { is_on: true, root: Selector::unrestricted(), ..blank };
        user.passwords.require(password);
        user
    }

    pub(super) fn deleted(&self) -> User {
        User { is_deleted: true, ..User::blank(&self.name, ChannelsDefault::None) }
    }

    /// A selector may be spread over several words. After an error the user is half changed.
    pub(super) fn apply_all<'a>(
        &mut self,
        words: impl Iterator<Item = &'a [u8]>,
        channels: ChannelsDefault,
    ) -> Result<(), BadRule> {
        let (mut words, mut rules) = (words.enumerate(), Vec::new());
        while let Some((position, first)) = words.next() {
            let mut rule = first.to_vec();
            while first.starts_with(b"(") && !rule.ends_with(b")") {
                let Some((_, word)) = words.next() else {
                    return Err(BadRule { position, rule: first.to_vec(), error: RuleError::Unclosed });
                };
                rule.push(b' ');
                rule.extend(word);
            }
            rules.push((position, rule));
        }
        for (position, rule) in rules {
            self.apply(&rule, channels).map_err(|error| BadRule { position, rule, error })?;
        }
        Ok(())
    }

    fn apply(&mut self, rule: &[u8], channels: ChannelsDefault) -> Result<(), RuleError> {
        match (&rule.to_ascii_lowercase()[..], rule) {
            (b"", _) => {}
            (b"on", _) => self.is_on = true,
            (b"off", _) => self.is_on = false,
            (b"sanitize-payload", _) => self.skips_sanitizing = false,
            (b"skip-sanitize-payload", _) => self.skips_sanitizing = true,
            (b"nopass", _) => self.passwords.require(None),
            (b"resetpass", _) => self.passwords = Passwords::default(),
            (b"clearselectors", _) => self.selectors.clear(),
            (b"reset", _) => *self = User::blank(&self.name, channels),
            (_, [b'>', password @ ..]) => self.passwords.add(Digest::of(password))?,
            (_, [b'#', hash @ ..]) => self.passwords.add(Digest::parse(hash)?)?,
            (_, [b'<', password @ ..]) => self.passwords.remove(Digest::of(password))?,
            (_, [b'!', hash @ ..]) => self.passwords.remove(Digest::parse(hash)?)?,
            (_, [b'(', rules @ .., b')']) => enlist(&mut self.selectors, Selector::parse(rules, channels)?)?,
            _ => self.root.apply(rule)?,
        }
        Ok(())
    }

    fn all_selectors(&self) -> impl Iterator<Item = &Selector> {
        [&self.root].into_iter().chain(&self.selectors)
    }

    pub(super) fn is_unrestricted(&self) -> bool {
        self.all_selectors().any(Selector::is_unrestricted)
    }

    /// The denial is that of the selector that came nearest to allowing the call.
    #[inline]
    pub fn check(&self, command: &Command, args: Args<'_>) -> Result<(), Denial> {
        let Err(mut nearest) = self.root.check(command, args) else { return Ok(()) };
        for selector in &self.selectors {
            let Err(denial) = selector.check(command, args) else { return Ok(()) };
            nearest = nearest.max(denial);
        }
        Err(nearest)
    }

    /// Whether it may make this call even if that reads keys which it does not name.
    pub(super) fn may_read_all_keys_in(&self, command: &Command, args: Args<'_>) -> bool {
        self.all_selectors().any(|selector| selector.may_read_all_keys() && selector.check(command, args).is_ok())
    }

    /// Whether this call may change a key that it does not name.
    pub(super) fn may_write_in(&self, command: &Command, args: Args<'_>, name: &[u8]) -> bool {
        self.all_selectors().any(|selector| selector.may_write(name) && selector.check(command, args).is_ok())
    }

    /// Whether it may learn that a key exists, as by `EXISTS`.
    pub fn knows_of_key(&self, name: &[u8]) -> bool {
        self.all_selectors().any(|selector| selector.knows_of_key(name))
    }

    /// The same for every key whose name begins so.
    pub fn knows_of_prefix(&self, start: &[u8]) -> bool {
        self.all_selectors().any(|selector| selector.knows_of_prefix(start))
    }

    pub fn may_call(&self, command: &Command) -> bool {
        self.all_selectors().any(|selector| selector.may_call(command))
    }

    pub(super) fn may_listen(&self, topic: Topic, name: &[u8]) -> bool {
        self.all_selectors().any(|selector| selector.may_use(topic, name))
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let mut flags = vec![if self.is_on { "on" } else { "off" }];
        flags.extend(self.passwords.takes_any().then_some("nopass"));
        flags.push(if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" });
        flags
    }

    /// Its name, and the rules that make it.
    pub fn describe(&self) -> Vec<u8> {
        let mut words = vec![self.name.to_vec()];
        words.extend(self.flags().into_iter().map(Vec::from));
        words.extend(self.passwords.hashes().map(|hash| format!("#{hash}").into_bytes()));
        words.push(self.root.describe());
        words.extend(self.selectors.iter().map(|selector| [b"(", &selector.describe()[..], b")"].concat()));
        words.join(&b' ')
    }
}
