//! Who a connection is.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use resp::Args;

use super::log::{Event, Reason};
use super::password::Digest;
use super::{Acl, DEFAULT_USER, Place, User, Users};
use crate::client::{Client, Connection};
use crate::command::Command;
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::executor::Executor;
use crate::keyspace::Keyspace;

/// Who a connection is, as every worker can see it.
#[derive(Default)]
pub(crate) struct Login {
    /// The latest version. There is none only while the connection is being set up.
    pub(super) user: Mutex<Option<Arc<User>>>,
    /// The connection's worker has yet to take that version up. It is written under the lock.
    is_news: AtomicBool,
}

impl Login {
    pub fn user_name(&self) -> Vec<u8> {
        self.user.lock().as_ref().map_or(DEFAULT_USER, |user| &user.name).to_vec()
    }

    fn set(&self, user: Arc<User>) {
        let mut held = self.user.lock();
        *held = Some(user);
        self.is_news.store(true, Relaxed);
    }
}

impl Client {
    /// Hands it the present version of its user. Returns whether it may stay connected.
    pub(super) fn follow(&self, users: &Users) -> bool {
        let Some(held) = self.login.user.lock().clone().filter(|user| !user.is_deleted) else { return true };
        match users.get(&held.name) {
            Some(user) if Arc::ptr_eq(user, &held) => true,
            Some(user) => {
                self.login.set(user.clone());
                self.listens_within_rights_of(user)
            }
            None => {
                self.login.set(Arc::new(held.deleted()));
                false
            }
        }
    }

    fn listens_within_rights_of(&self, user: &User) -> bool {
        !self.has_subscription(|topic, name| !user.may_listen(topic, name))
    }
}

/// Who a connection is, as its own worker knows it.
#[derive(Default)]
pub(crate) struct Identity {
    pub(super) user: Option<Arc<User>>,
    /// It gave a password or a certificate, or came when none was asked for.
    has_logged_in: bool,
    is_authenticated: bool,
    is_unrestricted: bool,
}

impl Identity {
    /// It is no user, and may do anything.
    pub fn trusted() -> Identity {
        Identity { user: None, has_logged_in: true, is_authenticated: true, is_unrestricted: true }
    }

    pub fn on_connecting(keys: &Keyspace, client: &Client) -> Identity {
        client.login.set(keys.engine.acl.users.lock()[DEFAULT_USER].clone());
        let mut identity = Identity::default();
        identity.adopt(client);
        identity.has_logged_in = identity.is_authenticated;
        identity
    }

    /// Takes up changes to its user. It is called before each turn, and after each command that is not a data command.
    #[inline(always)]
    pub fn refresh(&mut self, keys: &Keyspace, client: &Client) {
        if client.login.is_news.load(Relaxed) {
            self.catch_up(keys, client);
        }
    }

    /// It may have been subscribing under its old rights just as its subscriptions were checked against the new.
    #[cold]
    fn catch_up(&mut self, keys: &Keyspace, client: &Client) {
        self.adopt(client);
        if self.user.as_ref().is_some_and(|user| !client.listens_within_rights_of(user)) {
            keys.engine.kill(client);
        }
    }

    pub(super) fn adopt(&mut self, client: &Client) {
        let held = client.login.user.lock();
        client.login.is_news.store(false, Relaxed);
        self.user.clone_from(&held);
        let Some(user) = &self.user else { return };
        self.is_authenticated = !user.is_deleted && (self.has_logged_in || user.is_on && user.passwords.takes_any());
        self.is_unrestricted = self.is_authenticated && user.is_unrestricted();
    }

    /// Becomes the user of this name, if that one is on and `is_proven`. Returns whether it has.
    fn assume(&mut self, acl: &Acl, client: &Client, name: &[u8], is_proven: impl FnOnce(&User) -> bool) -> bool {
        let users = acl.users.lock();
        let Some(user) = users.get(name).filter(|user| is_proven(user) & user.is_on) else { return false };
        client.login.set(user.clone());
        self.has_logged_in = true;
        self.adopt(client);
        true
    }

    #[inline(always)]
    pub fn is_authenticated(&self) -> bool {
        self.is_authenticated
    }

    /// Whether it has authenticated and may do anything, so that its commands need no checking.
    #[inline(always)]
    pub fn is_unrestricted(&self) -> bool {
        self.is_unrestricted
    }

    pub fn restricted_user(&self) -> Option<&Arc<User>> {
        self.user.as_ref().filter(|_| !self.is_unrestricted)
    }

    pub fn permits(&self, command: &Command, args: Args<'_>) -> bool {
        self.is_unrestricted || self.user.as_ref().is_some_and(|user| user.check(command, args).is_ok())
    }

    /// Whether a call may change a key that it does not name.
    pub fn permits_write(&self, command: &Command, args: Args<'_>, name: &[u8]) -> bool {
        self.is_unrestricted || self.user.as_ref().is_some_and(|user| user.may_write_in(command, args, name))
    }
}

impl Context<'_> {
    /// A failure is logged under `command`, and leaves the connection as who it was.
    pub fn log_in(&mut self, command: &[u8], name: &[u8], password: &[u8]) -> Outcome {
        // Hashed first, so that the time does not tell whether the user exists.
        let guess = Digest::of(password);
        let session = &mut *self.session;
        if session.identity.assume(&self.engine.acl, &session.client, name, |user| user.passwords.admit(&guess)) {
            return Ok(());
        }
        let place = if self.keys.in_transaction { Place::Transaction } else { Place::TopLevel };
        session.publish(self.reply);
        self.keys.log_denial(&session.client, Event::new(Reason::Auth, place, command, name));
        Err(Error::Said("WRONGPASS invalid username-password pair or user is disabled."))
    }
}

impl Executor {
    /// Logs a connection in as the user whom its certificate names, if there is one.
    pub fn identify(&mut self, connection: &mut Connection, user: &[u8]) {
        let session = &mut connection.session;
        session.is_plain = false;
        if !session.identity.assume(&self.engine.acl, &session.client, user, |_| true) {
            self.keys.log_denial(&session.client, Event::new(Reason::Certificate, Place::TopLevel, b"", user));
        }
    }
}
