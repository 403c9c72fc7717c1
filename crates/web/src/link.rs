//! A request's connection to the server.

use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use resp::Reply;

use crate::access::Credentials;
use crate::value::Value;
use crate::{Backend, Visitor};

/// For all of a request's commands. Prometheus waits for twice as long by default.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("This server needs a user's name and password. For requirepass, the name is default.")]
    Unauthenticated,
    #[error("This user may not run {0}.")]
    Denied(String),
    #[error("{0} is not used, since rename-command has hidden it.")]
    Renamed(String),
    /// The server's own words.
    #[error("{0}")]
    Refused(String),
    #[error("The server does not answer: {0}.")]
    Broken(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::Broken(match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => "it may be paused or busy".into(),
            _ => error.to_string(),
        })
    }
}

pub type Answer<T = Value> = Result<T, Failure>;

pub struct Link<'a> {
    backend: &'a dyn Backend,
    socket: BufReader<UnixStream>,
    deadline: Instant,
    /// What has put an end to it, and so to the request.
    end: Option<Failure>,
}

impl Link<'_> {
    /// Does `work` as the visitor, if the server lets that in.
    pub fn with<T>(
        backend: &dyn Backend,
        visitor: &Visitor,
        credentials: Option<Credentials>,
        work: impl FnOnce(&mut Link<'_>) -> Answer<T>,
    ) -> Answer<T> {
        let socket = BufReader::new(backend.connect(visitor)?);
        let mut link = Link { backend, socket, deadline: Instant::now() + PATIENCE, end: None };
        match credentials {
            Some(Credentials { user, password }) => match link.call_with("AUTH", &[&user, &password]) {
                Err(Failure::Refused(_)) => return Err(Failure::Unauthenticated),
                outcome => drop(outcome?),
            },
            // Every user may send it, and it fails unless the connection has logged in.
            None => drop(link.call("HELLO")),
        }
        let outcome = link.end.clone().map_or_else(|| work(&mut link), Err);
        link.end.map_or(outcome, Err)
    }

    /// Sends a command whose words have spaces between them.
    pub fn call(&mut self, command: &str) -> Answer {
        self.call_with(command, &[])
    }

    pub fn call_with(&mut self, command: &str, arguments: &[&[u8]]) -> Answer {
        let name = command.split(' ').next().unwrap_or_default();
        if let Some(end) = &self.end {
            return Err(end.clone());
        }
        // A new name serves as a password, which the visitor has not given. The old one may mean something else now.
        if self.backend.is_renamed(name) {
            return Err(Failure::Renamed(name.into()));
        }
        let words: Vec<_> = command.split(' ').map(str::as_bytes).chain(arguments.iter().copied()).collect();
        let end = match self.exchange(&words) {
            Ok(Value::Error(text)) if text.starts_with("NOAUTH") => Failure::Unauthenticated,
            Ok(Value::Error(text)) if text.starts_with("NOPERM") => {
                let named = command.split(' ').take_while(|word| word.bytes().all(|byte| byte.is_ascii_uppercase()));
                let object = if text.ends_with("key") { " on this key" } else { "" };
                return Err(Failure::Denied(named.take(2).collect::<Vec<_>>().join(" ") + object));
            }
            Ok(Value::Error(text)) => return Err(Failure::Refused(text)),
            Ok(value) => return Ok(value),
            Err(error) => error.into(),
        };
        Err(self.end.insert(end).clone())
    }

    fn exchange(&mut self, words: &[&[u8]]) -> io::Result<Value> {
        let left = self.deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        let (socket, mut request) = (self.socket.get_mut(), Reply::default());
        socket.set_write_timeout(Some(left))?;
        socket.set_read_timeout(Some(left))?;
        request.array(words.len());
        words.iter().for_each(|word| request.bulk(word));
        request.unsent().try_for_each(|bytes| socket.write_all(bytes))?;
        Value::read(&mut self.socket)
    }
}
