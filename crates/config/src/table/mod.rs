//! The table of directives, in a file for each class. A directive that gains an effect moves to `live`.

pub(crate) mod live;
mod no_effect;
mod refused;

use crate::directive::Directive;
use crate::syntax::Syntax;

/// Not in the table, since it has no value: it stands for the lines of other files.
pub(crate) const INCLUDE: &str = "include";
pub(crate) const RENAME: &str = "rename-command";

const INT_MAX: i64 = i32::MAX as i64;
const LONG_MAX: u64 = i64::MAX as u64;

// The ranges that most of Redis's numbers have.
const COUNT: Syntax = Syntax::Integer(0, INT_MAX);
const LONG_COUNT: Syntax = Syntax::Integer(0, i64::MAX);
const PORT: Syntax = Syntax::Integer(0, u16::MAX as i64);
const BYTES: Syntax = Syntax::Memory(0, LONG_MAX);

pub(crate) fn all() -> impl Iterator<Item = &'static Directive> {
    live::DIRECTIVES.iter().chain(no_effect::DIRECTIVES).chain(refused::DIRECTIVES)
}

/// The directive that has `name` among its names, in any letter case.
pub(crate) fn find(name: &[u8]) -> Option<&'static Directive> {
    all().find(|directive| directive.names().any(|known| known.as_bytes().eq_ignore_ascii_case(name)))
}

/// The known name that is the fewest edits away.
pub(crate) fn nearest(name: &str) -> &'static str {
    let name = name.to_ascii_lowercase();
    let names = all().flat_map(Directive::names).chain([INCLUDE]);
    names.min_by_key(|known| strsim::osa_distance(known, &name)).unwrap_or(INCLUDE)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::Settings;
    use crate::directive::{Class, Mutability};

    #[test]
    fn every_name_is_lower_case_and_declared_once() {
        let mut seen = HashSet::new();
        for name in all().flat_map(Directive::names) {
            assert_eq!(name, name.to_ascii_lowercase());
            assert!(seen.insert(name), "{name}");
        }
    }

    #[test]
    fn every_default_is_valid_canonical_and_not_refused() {
        for directive in all().filter(|directive| directive.mutability != Mutability::Action) {
            let mut settings = Settings::default();
            let default = directive.default.map_or_else(|| directive.show(&settings), Vec::from);
            assert_eq!(directive.assign(&mut settings, &default), Ok(()), "{}", directive.name);
            assert_eq!(directive.show(&settings), default, "{}", directive.name);
            assert_eq!(directive.refusal(&settings), None, "{}", directive.name);
        }
    }

    #[test]
    fn the_manual_lists_every_live_and_refused_directive() {
        let manual = include_str!("../../../../docs/configuration.md");
        for directive in all().filter(|directive| !matches!(directive.class, Class::NoEffect)) {
            assert!(manual.contains(&format!("`{}`", directive.name)), "{}", directive.name);
        }
    }
}
