//! `CONFIG DIFF`: the running settings against those that a restart would load.

use std::collections::BTreeSet;

use crate::directive::Class;
use crate::load::Loader;
use crate::table::{self, RENAME};
use crate::{Place, Settings};

const REDACTED: &[u8] = b"(redacted)";

/// What a restart would change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drift {
    pub settings: Vec<Change>,
    pub rules: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// A directive's name, or a rule's pattern.
    pub name: Vec<u8>,
    /// A value as `CONFIG GET` gives it, or a rule's options. `None` if there is none, and never a secret.
    pub running: Option<Vec<u8>>,
    pub restart: Option<Vec<u8>>,
    /// The command line or standard input has the last word, so `CONFIG REWRITE` would not keep the running value.
    pub is_overridden: bool,
}

impl Change {
    /// `None` if the running value is that of the restart.
    fn between(name: &[u8], values: [Vec<u8>; 2], is_secret: bool, given_at: Option<&Place>) -> Option<Change> {
        if values[0] == values[1] {
            return None;
        }
        let [running, restart] =
            values.map(|value| (!value.is_empty()).then(|| if is_secret { REDACTED.into() } else { value }));
        let is_overridden = given_at.is_some_and(|place| !matches!(place, Place::File { .. }));
        Some(Change { name: name.into(), running, restart, is_overridden })
    }
}

impl Settings {
    /// Lowers `maxclients` to what the system allows. That is no drift, since a restart would do the same.
    pub fn lower_maxclients(&mut self, most: u32) {
        (self.maxclients, self.most_clients) = (most, most);
    }

    /// Reads the files as they are now, with the command line of the start. Directives without effect are left out.
    /// An error says why a restart would fail, which `check` may find too.
    pub fn drift(&self, check: impl FnOnce(&Settings) -> Result<(), String>) -> Result<Drift, String> {
        let Loader { settings: mut restart, applied, .. } = Loader::restart(self).map_err(|error| error.to_string())?;
        check(&restart)?;
        restart.maxclients = restart.maxclients.min(self.most_clients);
        // Save points add up, so those of the command line come twice once a rewrite has put them in the file.
        let covers = |one: &Settings, other: &Settings| other.save.iter().all(|point| one.save.contains(point));
        if covers(self, &restart) && covers(&restart, self) {
            restart.save.clone_from(&self.save);
        }
        let both = [self, &restart];

        let live = table::all().filter(|directive| matches!(directive.class, Class::Live { .. }));
        let settings = live.filter_map(|directive| {
            let given_at = applied.iter().rfind(|it| it.directive.name == directive.name).map(|it| &it.place);
            Change::between(directive.name.as_bytes(), both.map(|it| directive.show(it)), directive.secret, given_at)
        });
        // A command's new name serves as a password.
        let renames = both.map(|it| it.renames.iter().flat_map(|rename| rename.words.join(&b' ')).collect());
        let settings = settings.chain(Change::between(RENAME.as_bytes(), renames, true, None)).collect();

        let rules = [self.key_rules()?, restart.key_rules()?];
        let patterns: BTreeSet<_> = rules.iter().flatten().map(|rule| &rule.pattern).collect();
        let rules = patterns.into_iter().filter_map(|pattern| {
            let options = rules.each_ref().map(|rules| {
                let rule = rules.iter().find(|rule| rule.pattern == *pattern);
                rule.map(|rule| rule.words()[1..].join(&b' ')).unwrap_or_default()
            });
            let given_at = restart.key_rules.iter().rfind(|it| it.words[0] == *pattern).map(|it| &it.place);
            Change::between(pattern, options, false, given_at)
        });
        Ok(Drift { settings, rules: rules.collect() })
    }
}
