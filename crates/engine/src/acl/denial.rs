//! Turning a call down.

use resp::Args;

use super::User;
use super::log::{Event, Reason};
use crate::client::Client;
use crate::command::{Command, Search};
use crate::context::Context;
use crate::error::{Error, Outcome, excerpt};
use crate::keyspace::Keyspace;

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

/// What a user may not use, with the number of its word. The greater one is the later in a call's checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Denial {
    Command,
    Key(usize),
    Channel(usize),
}

impl Denial {
    fn subject<'a>(self, command: &Command, args: &'a Args<'_>) -> (Reason, &'a [u8]) {
        match self {
            Denial::Command => (Reason::Command, command.name.as_bytes()),
            Denial::Key(at) => (Reason::Key, &args[at]),
            Denial::Channel(at) => (Reason::Channel, &args[at]),
        }
    }

    /// A sentence that names the user and what was denied.
    pub fn explain(self, user: &User, command: &Command, args: Args<'_>) -> Vec<u8> {
        let (reason, object) = self.subject(command, &args);
        let verb: &[u8] = if self == Denial::Command { b"run" } else { b"access" };
        let (object, kind) = (excerpt(object, usize::MAX), reason.name().as_bytes());
        [b"User ", &*user.name, b" has no permissions to ", verb, b" the '", object, b"' ", kind].concat()
    }

    fn error(self, user: &User, command: &Command, args: Args<'_>, place: Place) -> Error {
        let preamble: &[u8] = match place {
            Place::TopLevel | Place::Queue => b"NOPERM ",
            Place::Script => b"ERR ACL failure in script: ",
            Place::Transaction => {
                b"NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. This \
                  command is no longer allowed for the following reason: "
            }
        };
        let reason: &[u8] = match (self, place) {
            (Denial::Command, Place::Transaction) => b"no permission to execute the command or subcommand",
            (Denial::Key(_), Place::Transaction) => b"no permission to touch the specified keys",
            (Denial::Channel(_), Place::Transaction) => {
                b"no permission to access one of the channels used as arguments"
            }
            (Denial::Command, _) => &self.explain(user, command, args),
            (Denial::Key(_), _) => b"No permissions to access a key",
            (Denial::Channel(_), _) => b"No permissions to access a channel",
        };
        Error::quoting(&[preamble, reason])
    }
}

impl Context<'_> {
    /// Logs a denial, and gives its error in the words that Redis has for that place.
    #[inline]
    pub fn authorize(&mut self, command: &Command, args: Args<'_>, place: Place) -> Outcome {
        if self.session.identity.is_unrestricted() { Ok(()) } else { self.check_call(command, args, place) }
    }

    fn check_call(&self, command: &Command, args: Args<'_>, place: Place) -> Outcome {
        let session = &*self.session;
        // A transaction may log out, or delete its own user.
        let Some(user) = session.identity.user.as_deref().filter(|_| session.identity.is_authenticated()) else {
            return Err(Error::NoAuth);
        };
        if let Err(denial) = user.check(command, args) {
            session.publish(self.reply);
            return Err(self.keys.deny(&session.client, user, denial, command, args, place));
        }
        // As in Redis, this fails a sort when it runs, and not its whole transaction.
        if let Some(patterns) = command.keys.iter().find(|spec| spec.search == Search::Patterns)
            && place != Place::Queue
            && let Some(option) = patterns.first_lookup(args)
            && !user.may_read_all_keys_in(command, args)
        {
            return Err(Error::other(format_args!(
                "{option} option of SORT denied due to insufficient ACL permissions."
            )));
        }
        Ok(())
    }
}

impl Keyspace {
    /// Checks a blocked command against the rights that its user has by now. The client's wait must not be locked.
    pub fn authorize_waiter(&self, client: &Client, command: &Command, args: Args<'_>) -> Outcome {
        let denied =
            client.login.user.lock().as_ref().and_then(|user| Some((user.check(command, args).err()?, user.clone())));
        denied.map_or(Ok(()), |(denial, user)| Err(self.deny(client, &user, denial, command, args, Place::TopLevel)))
    }

    #[cold]
    fn deny(
        &self,
        client: &Client,
        user: &User,
        denial: Denial,
        command: &Command,
        args: Args<'_>,
        place: Place,
    ) -> Error {
        let (reason, object) = denial.subject(command, &args);
        self.log_denial(client, Event::new(reason, place, object, &user.name));
        denial.error(user, command, args, place)
    }
}
