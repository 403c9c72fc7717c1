//! The keys and the channels that a selector allows.

use super::rule_error::{RuleError, enlist, is_one_word};
use crate::command::{KeyUse, flags};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct Rights: u8 {
        const READ = 1;
        const WRITE = 1 << 1;
    }
}

impl Rights {
    /// A use that neither reads nor changes a value, as that of `EXISTS`, is content with any pattern that matches.
    #[inline]
    pub fn needed_for(usage: KeyUse) -> Rights {
        let mut needed = Rights::empty();
        needed.set(Rights::READ, usage.contains(KeyUse::ACCESS));
        needed.set(Rights::WRITE, usage.intersects(flags!(KeyUse: UPDATE INSERT DELETE)));
        needed
    }
}

#[derive(Clone)]
struct Pattern {
    text: Box<[u8]>,
    /// The bytes before the first that has a meaning in a glob.
    plain_len: usize,
    rights: Rights,
}

impl Pattern {
    #[inline]
    fn matches(&self, name: &[u8]) -> bool {
        let (plain, rest) = self.text.split_at(self.plain_len);
        name.starts_with(plain)
            && match rest {
                [] => name.len() == plain.len(),
                [b'*'] => !name.is_empty(),
                _ => resp::glob_matches(&self.text, name, false),
            }
    }
}

#[derive(Clone, Default)]
pub(super) struct Patterns {
    is_all: bool,
    list: Vec<Pattern>,
}

impl Patterns {
    pub const ALL: Patterns = Patterns { is_all: true, list: Vec::new() };

    #[inline]
    pub fn is_all(&self) -> bool {
        self.is_all
    }

    /// A pattern that is there already gains the rights.
    pub fn add(&mut self, text: &[u8], rights: Rights) -> Result<(), RuleError> {
        if !is_one_word(text) {
            return Err(RuleError::Syntax);
        }
        match self.list.iter_mut().find(|known| *known.text == *text) {
            Some(known) => known.rights |= rights,
            None => {
                let plain_len = text.iter().take_while(|byte| !b"*?[\\".contains(byte)).count();
                enlist(&mut self.list, Pattern { text: text.into(), plain_len, rights })?;
            }
        }
        Ok(())
    }

    /// One pattern has to give all that is needed.
    #[inline]
    pub fn allow(&self, name: &[u8], needed: Rights) -> bool {
        self.is_all || self.list.iter().any(|pattern| pattern.rights.contains(needed) && pattern.matches(name))
    }

    /// Whether every name that begins so is allowed for some use, as far as plain prefixes tell.
    pub fn cover(&self, start: &[u8]) -> bool {
        let covers = |it: &Pattern| it.text[it.plain_len..] == *b"*" && start.starts_with(&it.text[..it.plain_len]);
        self.is_all || self.list.iter().any(covers)
    }

    /// Whether this very pattern is allowed. Which other patterns it covers is not worked out.
    pub fn include(&self, text: &[u8], needed: Rights) -> bool {
        self.is_all || self.list.iter().any(|pattern| pattern.rights.contains(needed) && *pattern.text == *text)
    }

    /// As rules, whose patterns follow this mark.
    pub fn describe(&self, mark: u8) -> Vec<u8> {
        if self.is_all {
            return vec![mark, b'*'];
        }
        let rule = |pattern: &Pattern| {
            let rights: &[u8] = match pattern.rights {
                Rights::READ => b"%R",
                Rights::WRITE => b"%W",
                // Spelt `~*`, it would be read as the rule that replaces all other patterns and lets none follow.
                _ if *pattern.text == *b"*" && self.list.len() > 1 => b"%RW",
                _ => b"",
            };
            [rights, &[mark], &pattern.text].concat()
        };
        self.list.iter().map(rule).collect::<Vec<_>>().join(&b' ')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_cuts_agree_with_the_glob() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |letters: &[u8]| -> Vec<u8> {
            (0..random.usize(..5)).map(|_| letters[random.usize(..letters.len())]).collect()
        };
        for _ in 0..20_000 {
            let (pattern, name, mut patterns) = (word(b"aab**?[]\\"), word(b"aab*\\"), Patterns::default());
            patterns.add(&pattern, Rights::READ).unwrap();
            let expected = resp::glob_matches(&pattern, &name, false);
            assert_eq!(patterns.allow(&name, Rights::READ), expected, "{pattern:?} {name:?}");
        }
    }
}
