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

    /// `CONFIG REWRITE`, which also keeps the users if they have no file of their own.
    pub fn rewrite(&self, settings: &Settings) -> Outcome {
        if settings.aclfile.is_some() {
            return settings.rewrite(None).map_err(Error::other);
        }
        let mut settings = settings.clone();
        // A password that a rule has since lifted must not come back at the next start.
        settings.requirepass.take_if(|_| self.default_user().passwords.takes_any());
        let lines = UserLines {
            present: self.descriptions(),
            implied: User::implied(settings.requirepass.as_deref()).describe(),
            describe: &|words| declare(words, &settings).ok().map(|user| user.describe()),
        };
        settings.rewrite(Some(&lines)).map_err(Error::other)
    }
}
