//! Users in files: the ACL file, and the configuration's `user` directives.

use std::sync::Arc;

use config::{Declaration, Settings, UserLines};

use super::{Acl, DEFAULT_USER, User, Users};
use crate::error::{Error, Outcome};

/// An error names its place, and quotes no rule, since any word may be a password.
pub(super) fn load(settings: &Settings) -> Result<Users, String> {
    let mut users = Users::new();
    for Declaration { place, words } in settings.declared_users().map_err(|error| error.to_string())? {
        let user = declare(&words, settings).map_err(|why| format!("{place}: {why}"))?;
        if let Some(first) = users.insert(user.name.clone(), Arc::new(user)) {
            return Err(format!("{place}: Duplicate user '{}' found", first.name.escape_ascii()));
        }
    }
    users.entry(DEFAULT_USER.into()).or_insert_with(|| Arc::new(User::implied(settings.requirepass.as_deref())));
    Ok(users)
}

/// Takes the words after `user`.
fn declare(words: &[Vec<u8>], settings: &Settings) -> Result<User, String> {
    let (name, rules) = words.split_first().ok_or("'user' needs a name")?;
    let mut user = User::new(name, settings.acl_pubsub_default).map_err(|error| error.to_string())?;
    user.apply_all(rules.iter().map(Vec::as_slice), settings.acl_pubsub_default)
        .map_err(|bad| format!("word {}: {}", bad.position + 3, bad.error))?;
    // Redis would drop `requirepass` here, and leave open a server that its operator believes to be locked.
    if name == DEFAULT_USER && user.passwords.takes_any() {
        user.passwords.require(settings.requirepass.as_deref());
    }
    Ok(user)
}

impl Acl {
    fn descriptions(&self) -> Vec<Vec<u8>> {
        self.users().iter().map(|user| user.describe()).collect()
    }

    /// Replaces the ACL file.
    pub fn save(&self, settings: &Settings) -> Outcome {
        settings
            .save_users(&self.descriptions())
            .map_err(|error| Error::other(format_args!("Saving the ACL file: {error}")))
    }

    /// The settings as they should be kept. A password that a rule has since lifted must not come back at the next start.
    pub fn lasting(&self, settings: &Settings) -> Settings {
        let mut settings = settings.clone();
        settings.requirepass.take_if(|_| settings.aclfile.is_none() && self.default_user().passwords.takes_any());
        settings
    }

    /// `CONFIG REWRITE`, which also keeps the users if they have no file of their own.
    pub fn rewrite(&self, settings: &Settings) -> Outcome {
        if settings.aclfile.is_some() {
            return settings.rewrite(None).map_err(Error::other);
        }
        let settings = self.lasting(settings);
        let lines = UserLines {
            present: self.descriptions(),
            implied: User::implied(settings.requirepass.as_deref()).describe(),
            describe: &|words| declare(words, &settings).ok().map(|user| user.describe()),
        };
        settings.rewrite(Some(&lines)).map_err(Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = "on off nopass >p resetpass reset skip-sanitize-payload clearselectors allkeys resetkeys \
        allchannels resetchannels +@all -@all +@read -@admin +get -select +config|get -config %R~* %W~* %RW~* %R ( ) (~a";

    fn any_rule(random: &mut fastrand::Rng) -> Vec<u8> {
        if random.bool() {
            return random.choice(RULES.split(' ').collect::<Vec<_>>()).unwrap().into();
        }
        let start = random.choice(["~", "%R~", "%W~", "&", "+select|", "(~", "(%RW~", "(&"]).unwrap();
        start.bytes().chain((0..random.usize(..3)).map(|_| *random.choice(b"aA**()\"'\\#|~ \xa0").unwrap())).collect()
    }

    #[test]
    fn whatever_is_saved_loads_as_it_was() {
        let (directory, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let settings = config::load(&["--aclfile".into(), directory.path().join("users.acl").into()]).unwrap();
        let (channels, mut descriptions) = (settings.acl_pubsub_default, Vec::new());
        for number in 0..2000 {
            let mut user = User::new(format!("u{number:04}").as_bytes(), channels).unwrap();
            for _ in 0..12 {
                let rules: Vec<_> = (0..random.usize(1..4)).map(|_| any_rule(&mut random)).collect();
                let mut changed = user.clone();
                if changed.apply_all(rules.iter().map(Vec::as_slice), channels).is_ok() {
                    user = changed;
                }
            }
            descriptions.push(user.describe());
        }
        settings.save_users(&descriptions).unwrap();
        let loaded = load(&settings).unwrap();
        assert_eq!(loaded.len(), 1 + descriptions.len());
        for (user, saved) in loaded.values().skip(1).zip(&descriptions) {
            assert_eq!(user.describe().escape_ascii().to_string(), saved.escape_ascii().to_string());
        }
    }
}
