//! Users, and what each may do.

use config::Settings;
use resp::{Args, OwnedArgs};

use crate::client::{Client, Connection};
use crate::command::{Command, Flags};
use crate::context::Context;
use crate::engine::Engine;
use crate::error::Outcome;
use crate::executor::Executor;
use crate::keyspace::Keyspace;

/// What all workers share.
pub(crate) struct Acl;

impl Acl {
    /// An error stops the start.
    pub fn new(_settings: &Settings) -> Result<Acl, String> {
        Ok(Acl)
    }
}

impl Engine {
    /// Whether anybody who connects is let in as the default user.
    pub fn is_open_to_all(&self) -> bool {
        self.settings().requirepass.is_none()
    }
}

/// Who a connection is, as every worker can see it.
#[derive(Default)]
pub(crate) struct Login;

impl Login {
    pub fn user_name(&self) -> Vec<u8> {
        b"default".to_vec()
    }
}

/// Who a connection is, as its own worker knows it.
#[derive(Default)]
pub(crate) struct Identity {
    pub authenticated: bool,
}

impl Identity {
    pub fn on_connecting(keys: &Keyspace, _client: &Client) -> Identity {
        Identity { authenticated: keys.settings.requirepass.is_none() }
    }

    /// Takes up changes to the users. It is called before each turn, and after each command that is not a data command.
    #[inline(always)]
    pub fn refresh(&mut self, keys: &Keyspace, _client: &Client) {
        self.authenticated |= keys.settings.requirepass.is_none();
    }

    #[inline(always)]
    pub fn is_authenticated(&self) -> bool {
        self.authenticated
    }

    /// Whether it has authenticated and may do anything, so that its commands need no checking.
    #[inline(always)]
    pub fn is_unrestricted(&self) -> bool {
        self.authenticated
    }

    pub fn permits(&self, _command: &Command, _args: Args<'_>) -> bool {
        true
    }
}

/// Where a command was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    TopLevel,
    /// As it is being queued.
    Queue,
    /// As `EXEC` comes to it.
    Transaction,
    Script,
}

impl Context<'_> {
    /// Logs a denial, and gives its error in the words that Redis has for that place.
    pub fn authorize(&mut self, _command: &Command, _args: Args<'_>, _place: Place) -> Outcome {
        Ok(())
    }
}

impl Executor {
    /// Logs a connection in as the user whom its certificate names, if there is one.
    pub fn identify(&mut self, _connection: &mut Connection, _user: &[u8]) {}
}

/// A call's words with its secrets blanked out, if it may have any.
pub(crate) fn redacted(command: &Command, args: Args<'_>) -> Option<OwnedArgs> {
    command.is(Flags::SECRET).then(|| args.iter().take(1).collect())
}
