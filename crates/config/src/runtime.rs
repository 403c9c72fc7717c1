//! `CONFIG GET` and `CONFIG SET`.

use std::collections::HashSet;

use crate::directive::{Class, Directive, Mutability};
use crate::{SetError, Settings, table};

/// How much of an unknown name a reply repeats.
const MAX_ECHO_BYTES: usize = 128;

impl Settings {
    /// `CONFIG GET`: each name that matches a pattern, once, with its value. As in Redis, a directive's older names
    /// are entries of their own, and a name given in full comes back in the caller's letter case.
    pub fn get(&self, patterns: &[&[u8]]) -> Vec<(String, Vec<u8>)> {
        let mut found = Vec::new();
        for directive in table::all().filter(|directive| directive.mutability != Mutability::Action) {
            for name in directive.names() {
                let spelling = patterns.iter().find_map(|pattern| {
                    if pattern.eq_ignore_ascii_case(name.as_bytes()) {
                        return Some(echo(pattern));
                    }
                    (!directive.hidden && resp::glob_matches(pattern, name.as_bytes(), true)).then(|| name.to_owned())
                });
                found.extend(spelling.map(|spelling| (spelling, directive.show(self))));
            }
        }
        found
    }

    /// `CONFIG SET`: these settings with every pair of name and value applied. A connection is `local` if it came by
    /// loopback or by the Unix socket.
    pub fn with(&self, pairs: &[(&[u8], &[u8])], local: bool) -> Result<Settings, SetError> {
        // Redis reports a bad name before any bad value.
        let directives = self.settable(pairs, local)?;
        let mut changed = self.clone();
        for (directive, (name, value)) in directives.into_iter().zip(pairs) {
            let name = || echo(name).to_ascii_lowercase();
            directive.assign(&mut changed, value).map_err(|error| SetError::Invalid(name(), error))?;
            changed.tls_revision += u64::from(directive.name.starts_with("tls-"));
            if let Some(refusal) = directive.refusal(&changed) {
                return Err(SetError::Refused(name(), refusal));
            }
            if directive.mutability == Mutability::Fixed && directive.show(&changed) != directive.show(self) {
                return Err(SetError::Immutable(name()));
            }
        }
        Ok(changed)
    }

    fn settable(&self, pairs: &[(&[u8], &[u8])], local: bool) -> Result<Vec<&'static Directive>, SetError> {
        let mut seen = HashSet::new();
        let check = |name: &[u8]| {
            let directive = table::find(name).ok_or_else(|| SetError::Unknown(echo(name)))?;
            match directive.mutability {
                Mutability::Action => Err(SetError::Unknown(echo(name))),
                Mutability::Immutable => Err(SetError::Immutable(echo(name))),
                _ if directive.protected && !self.enable_protected_configs.allows(local) => {
                    Err(SetError::Protected(echo(name)))
                }
                // Redis does not count two names of one directive as duplicates.
                _ if !seen.insert(name.to_ascii_lowercase()) => Err(SetError::Duplicate(echo(name))),
                _ => Ok(directive),
            }
        };
        pairs.iter().map(|&(name, _)| name).map(check).collect()
    }

    /// The canonical names of the directives that were given a value and have no effect, in alphabetical order.
    pub fn without_effect(&self) -> impl Iterator<Item = &'static str> {
        let has_no_effect = |directive: &Directive| matches!(directive.class, Class::NoEffect);
        self.inert.keys().copied().filter(move |name| table::find(name.as_bytes()).is_some_and(has_no_effect))
    }
}

/// A client's spelling of a name, fit for a reply of one line.
fn echo(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(MAX_ECHO_BYTES)]).replace(['\r', '\n'], " ")
}
