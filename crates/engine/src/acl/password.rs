//! Passwords, of which only hashes are kept.

use sha2::{Digest as _, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::rule_error::{RuleError, enlist};

/// A password's SHA-256.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Digest([u8; 32]);

impl Digest {
    pub fn of(password: &[u8]) -> Digest {
        Digest(Sha256::digest(password).into())
    }

    /// Reads 64 hexadecimal digits in lower case.
    pub fn parse(text: &[u8]) -> Result<Digest, RuleError> {
        let nibble = |digit: u8| char::from(digit).to_digit(16).filter(|_| !digit.is_ascii_uppercase());
        let (pairs, []) = text.as_chunks() else { return Err(RuleError::BadHash) };
        let bytes: Option<Vec<u8>> =
            pairs.iter().map(|&[high, low]| Some((nibble(high)? << 4 | nibble(low)?) as u8)).collect();
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Digest).ok_or(RuleError::BadHash)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Passwords {
    takes_any: bool,
    digests: Vec<Digest>,
}

impl Passwords {
    /// The `nopass` rule.
    pub fn takes_any(&self) -> bool {
        self.takes_any
    }

    /// Each hash, in hexadecimal.
    pub fn hashes(&self) -> impl ExactSizeIterator<Item = String> {
        self.digests.iter().map(|digest| digest.0.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// Takes the same time whichever hash matches, and however nearly.
    pub(super) fn admit(&self, guess: &Digest) -> bool {
        let is_known = self.digests.iter().fold(Choice::from(0), |found, digest| found | digest.0.ct_eq(&guess.0));
        self.takes_any | bool::from(is_known)
    }

    /// Leaves this password as the only one. Without one, any will do.
    pub(super) fn require(&mut self, password: Option<&[u8]>) {
        *self = Passwords { takes_any: password.is_none(), digests: password.into_iter().map(Digest::of).collect() };
    }

    pub(super) fn add(&mut self, digest: Digest) -> Result<(), RuleError> {
        self.takes_any = false;
        if self.digests.contains(&digest) { Ok(()) } else { enlist(&mut self.digests, digest) }
    }

    pub(super) fn remove(&mut self, digest: Digest) -> Result<(), RuleError> {
        let at = self.digests.iter().position(|&known| known == digest).ok_or(RuleError::NoSuchPassword)?;
        self.digests.remove(at);
        Ok(())
    }
}
