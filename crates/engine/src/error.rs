//! Why a command was not carried out.

pub(crate) type Outcome<T = ()> = Result<T, Error>;

/// A handler that returns one has changed nothing and replied nothing.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("ERR syntax error")]
    Syntax,
    #[error("ERR value is not an integer or out of range")]
    NotInteger,
    #[error("ERR wrong number of arguments for '{0}' command")]
    Arity(&'static str),
    #[error("WRONGTYPE Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("ERR no such key")]
    NoSuchKey,
    #[error("ERR DB index is out of range")]
    NoSuchDb,
    #[error("NOAUTH Authentication required.")]
    NoAuth,
    #[error("OOM command not allowed when used memory > 'maxmemory'.")]
    OutOfMemory,
    #[error(
        "OOM command not allowed when used memory > 'maxmemory'. Only protected keys, and those of other quotas, are left."
    )]
    AllProtected,
    #[error("READONLY You can't write against a read only replica.")]
    ReadOnly,
    #[error("LOADING Redis is loading the dataset in memory")]
    Loading,
    #[error(
        "MISCONF Redis is configured to save RDB snapshots, but it's currently unable to persist to disk. Commands that \
         may modify the data set are disabled, because this instance is configured to report errors during writes if RDB \
         snapshotting fails (stop-writes-on-bgsave-error option). Please check the Redis logs for details about the RDB \
         error."
    )]
    CannotSave,
    /// Never sent: the executor makes this much room and runs the command again.
    #[error("OOM {0} more bytes are needed")]
    NeedsRoom(usize),
    /// Never sent: the executor runs the command again in the next turn.
    #[error("ERR the key is not ready")]
    NotYet,
    /// Never sent: the executor runs the command again shortly.
    #[error("ERR the command is held back")]
    HeldBack,
    /// Never sent: the connection waits for a key. See [`crate::blocking`].
    #[error("ERR the command is blocked")]
    Blocked,
    /// An error of one command's own, with its code.
    #[error("{0}")]
    Said(&'static str),
    /// The same, where it quotes the client's bytes.
    #[error("{}", String::from_utf8_lossy(.0))]
    Quoting(Box<[u8]>),
}

impl Error {
    /// Whether the command has not run, and is going to be tried again.
    pub fn is_postponement(&self) -> bool {
        matches!(self, Error::NeedsRoom(_) | Error::NotYet | Error::HeldBack)
    }

    /// An error made of these parts, the first of which starts with its code.
    pub fn quoting(parts: &[&[u8]]) -> Error {
        Error::Quoting(parts.concat().into())
    }

    /// An `ERR` with this text.
    pub fn other(text: impl std::fmt::Display) -> Error {
        Error::Quoting(format!("ERR {text}").into_bytes().into())
    }

    /// What `EXEC` says when this stops it.
    pub fn aborting(self) -> Error {
        let text = self.into_bytes();
        Error::quoting(&[b"EXECABORT Transaction discarded because of: ", text.strip_prefix(b"ERR ").unwrap_or(&text)])
    }

    pub fn into_bytes(self) -> Vec<u8> {
        match self {
            Error::Quoting(bytes) => bytes.into(),
            other => other.to_string().into_bytes(),
        }
    }
}

/// As much of a client's word as an error quotes: up to `most` bytes, and like Redis not past a NUL.
pub(crate) fn excerpt(word: &[u8], most: usize) -> &[u8] {
    &word[..word.iter().take(most).take_while(|&&byte| byte != 0).count()]
}

/// An error that ends with a client's word.
#[cold]
pub(crate) fn quoting_last(text: &str, word: &[u8]) -> Error {
    let mut word = excerpt(word, word.len());
    // Redis drops the line breaks at the end of an error.
    while let [rest @ .., b'\r' | b'\n'] = word {
        word = rest;
    }
    Error::quoting(&[text.as_bytes(), word])
}
