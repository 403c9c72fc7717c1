//! Users, and what each may do.
//!
//! A [`User`] never changes. A new version of it is handed to each of its connections, which therefore check their
//! commands against memory that nobody writes.

mod commands;
mod declared;
mod denial;
mod identity;
mod log;
mod password;
mod patterns;
mod rule_error;
mod secrets;
mod selector;
#[cfg(test)]
mod tests;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;

use config::Settings;
use parking_lot::Mutex;

pub(crate) use self::commands::category;
pub(crate) use self::denial::Place;
pub(crate) use self::identity::{Identity, Login};
pub(crate) use self::log::{Log, Reason};
use self::rule_error::BadRule;
pub(crate) use self::secrets::redacted;
pub(crate) use self::selector::Selector;
pub(crate) use self::user::User;
use crate::context::Context;
use crate::engine::Engine;
use crate::error::{Error, Outcome};

/// The user that a connection starts as. It always exists.
pub(crate) const DEFAULT_USER: &[u8] = b"default";

type Users = BTreeMap<Box<[u8]>, Arc<User>>;

/// What all workers share.
pub(crate) struct Acl {
    /// Also held while a connection logs in or is handed a change, so that none can miss one.
    users: Mutex<Users>,
    pub log: Mutex<Log>,
}

impl Acl {
    /// An error stops the start.
    pub fn new(settings: &Settings) -> Result<Acl, String> {
        Ok(Acl { users: Mutex::new(declared::load(settings)?), log: Mutex::default() })
    }

    pub fn user(&self, name: &[u8]) -> Option<Arc<User>> {
        self.users.lock().get(name).cloned()
    }

    pub fn default_user(&self) -> Arc<User> {
        self.users.lock()[DEFAULT_USER].clone()
    }

    /// In order of name.
    pub fn users(&self) -> Vec<Arc<User>> {
        self.users.lock().values().cloned().collect()
    }
}

impl Engine {
    /// Whether the default user needs no password, which is what protected mode guards against.
    pub fn is_open_to_all(&self) -> bool {
        self.acl.default_user().passwords.takes_any()
    }
}

impl Context<'_> {
    /// Applies all of the rules to a user, who may be new, or none.
    pub fn set_user<'a>(&mut self, name: &[u8], rules: impl Iterator<Item = &'a [u8]>) -> Outcome {
        let mut users = self.engine.acl.users.lock();
        let channels = self.keys.settings.acl_pubsub_default;
        let mut user = match users.get(name) {
            Some(user) => User::clone(user),
            None => User::new(name, channels).map_err(Error::other)?,
        };
        user.apply_all(rules, channels).map_err(BadRule::into_error)?;
        if users.insert(name.into(), Arc::new(user)).is_some() {
            self.hand_out(&users);
        }
        Ok(())
    }

    /// Returns how many of them there were.
    pub fn delete_users<'a>(&mut self, names: impl Iterator<Item = &'a [u8]> + Clone) -> Outcome<usize> {
        if names.clone().any(|name| name == DEFAULT_USER) {
            return Err(Error::Said("ERR The 'default' user cannot be removed"));
        }
        let mut users = self.engine.acl.users.lock();
        let count = names.filter_map(|name| users.remove(name)).count();
        self.hand_out(&users);
        Ok(count)
    }

    /// Replaces all users with those of the ACL file.
    pub fn load_users(&mut self) -> Outcome {
        let loaded = declared::load(&self.keys.settings)
            .map_err(|why| Error::other(format_args!("{why}. The users are as they were")))?;
        let mut users = self.engine.acl.users.lock();
        *users = loaded;
        self.hand_out(&users);
        Ok(())
    }

    /// Follows a change of `requirepass`.
    pub fn set_default_password(&mut self, password: Option<&[u8]>) {
        let mut users = self.engine.acl.users.lock();
        let mut user = User::clone(&users[DEFAULT_USER]);
        user.passwords.require(password);
        users.insert(DEFAULT_USER.into(), Arc::new(user));
        self.hand_out(&users);
    }

    /// Gives each connection its user's present version, and closes those that may not stay.
    fn hand_out(&mut self, users: &Users) {
        let caller = &self.session.client;
        // The caller gets its reply first.
        self.session.quitting |= !caller.follow(users);
        self.session.identity.adopt(caller);
        for client in self.engine.clients.all() {
            if !client.follow(users) {
                self.engine.kill(&client);
            }
        }
    }
}
