//! What can be wrong with a rule. Clients match on these texts, so they are Redis's where it has one.

use super::secrets::REDACTED;
use crate::error::{Error, excerpt};

/// Of each kind of rule. They are searched one by one, when a rule is added and for every call.
const MAX_RULES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum RuleError {
    #[error("Syntax error")]
    Syntax,
    #[error("Unknown command or category name in ACL")]
    UnknownName,
    #[error("Allowing first-arg of a subcommand is not supported")]
    FirstArgOfSubcommand,
    #[error(
        "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have any effect. Try \
         'resetkeys' to start with an empty list of patterns"
    )]
    AfterAllKeys,
    #[error(
        "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not have any effect. \
         Try 'resetchannels' to start with an empty list of channels"
    )]
    AfterAllChannels,
    #[error("The password you are trying to remove from the user does not exist")]
    NoSuchPassword,
    #[error("The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters")]
    BadHash,
    #[error("Unmatched parenthesis in acl selector")]
    Unclosed,
    #[error("Usernames can't contain spaces or null characters")]
    BadName,
    #[error("Usernames can't be empty")]
    EmptyName,
    #[error("There may be at most {MAX_RULES} rules of this kind")]
    TooMany,
}

/// The rule at which a list of them failed.
#[derive(Debug)]
pub(super) struct BadRule {
    /// The number of its first word, from 0.
    pub position: usize,
    pub rule: Vec<u8>,
    pub error: RuleError,
}

impl BadRule {
    pub fn into_error(self) -> Error {
        let BadRule { mut rule, error, .. } = self;
        // Clients write errors to their logs.
        let starts_word = |at: usize| at == 0 || matches!(rule[at - 1], b' ' | b'(');
        if let Some(at) = (0..rule.len()).find(|&at| b"><#!".contains(&rule[at]) && starts_word(at)) {
            rule.splice(at + 1.., REDACTED.iter().copied());
        }
        let (rule, text) = (excerpt(&rule, usize::MAX), error.to_string());
        match error {
            RuleError::Unclosed => Error::quoting(&[b"ERR ", text.as_bytes(), b" starting at '", rule, b"'."]),
            _ => Error::quoting(&[b"ERR Error in ACL SETUSER modifier '", rule, b"': ", text.as_bytes()]),
        }
    }
}

/// Adds a rule to the others of its kind, unless there are too many.
pub(super) fn enlist<T>(rules: &mut Vec<T>, rule: T) -> Result<(), RuleError> {
    if rules.len() == MAX_RULES {
        return Err(RuleError::TooMany);
    }
    rules.push(rule);
    Ok(())
}

/// Whether a name or a pattern would be read back from a file as one word.
pub(super) fn is_one_word(text: &[u8]) -> bool {
    !text.iter().any(|byte| b"\0 \t\n\x0b\x0c\r".contains(byte))
}
