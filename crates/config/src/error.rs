//! What can go wrong. No error holds a directive's value, because any value may be a misplaced password.

use std::io;
use std::path::PathBuf;

use thiserror::Error;

use crate::Place;

/// Why a well-formed value is turned down: it asks for something that Plimsoll does not have.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("Plimsoll has no {missing} yet; to run without, {fix}")]
pub struct Refusal {
    pub missing: &'static str,
    pub fix: &'static str,
}

/// Why a value does not suit its directive. Clients match on these texts, so they are Redis's where it has one.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum ValueError {
    #[error("wrong number of arguments")]
    Arity,
    #[error("argument must be 'yes' or 'no'")]
    NotYesOrNo,
    #[error("argument couldn't be parsed into an integer")]
    NotInteger,
    #[error("argument couldn't be parsed as an octal number")]
    NotOctal,
    #[error("argument must be a memory value")]
    NotMemory,
    #[error("argument must be a memory or percent value")]
    NotMemoryOrPercent,
    #[error("argument must be between {min} and {max} inclusive")]
    OutOfRange { min: i128, max: i128 },
    #[error("argument must be between 0 and 777 inclusive")]
    PermissionsOutOfRange,
    #[error("percentage argument must be less or equal to 100")]
    PercentOutOfRange,
    #[error("argument(s) must be one of the following: {}", .0.join(", "))]
    NotOneOf(&'static [&'static str]),
    #[error("argument must be valid UTF-8")]
    NotUtf8,
    #[error("an item of the list can't start with '#', or hold a quote or a control character")]
    OddItem,
    #[error("argument can't be empty")]
    Empty,
    #[error("{0} can't be a path, just a filename")]
    NotFileName(&'static str),
    #[error("{0} must be a power of two")]
    NotPowerOfTwo(&'static str),
    #[error("Too many bind addresses specified.")]
    TooManyAddresses,
    #[error("address {0} is neither an IP address nor a host name that resolves")]
    UnknownHost(usize),
    #[error("Wrong number of arguments in buffer limit configuration.")]
    OutputLimitArity,
    #[error("Invalid client class specified in buffer limit configuration.")]
    OutputLimitClass,
    #[error("Error in hard, soft or soft_seconds setting in buffer limit configuration.")]
    OutputLimitNumber,
    #[error("Invalid latency-tracking-info-percentiles parameters")]
    NotPercentile,
    #[error("latency-tracking-info-percentiles parameters should sit between [0.0,100.0]")]
    PercentileOutOfRange,
    #[error("Invalid save parameters")]
    SavePoints,
    #[error("Invalid oom-score-adj-values, elements must be between -2000 and 2000.")]
    OomScores,
    #[error("Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.")]
    EventClass,
    #[error("shutdown options SAVE and NOSAVE can't be used simultaneously")]
    SaveAndNoSave,
}

/// Why the server cannot start with the configuration that it was given.
#[derive(Debug, Error)]
pub enum LoadError {
    #[error("can't read {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("can't read the configuration from standard input: {0}")]
    UnreadableInput(io::Error),
    #[error("{place}: can't include {}: {error}", path.display())]
    Include { place: Place, path: PathBuf, error: io::Error },
    #[error("{place}: {} includes itself", path.display())]
    IncludeCycle { place: Place, path: PathBuf },
    #[error("{place}: includes are nested more than {limit} deep")]
    IncludeTooDeep { place: Place, limit: usize },
    #[error("{place}: the configuration includes more than {limit} files")]
    TooManyIncludes { place: Place, limit: usize },
    #[error("{place}: with this include, the configuration is larger than {megabytes} MB")]
    TooLarge { place: Place, megabytes: u64 },
    #[error("{place}: expected --directive; only the first argument can name a configuration file")]
    StrayArgument { place: Place },
    #[error("{place}: unbalanced quotes")]
    UnbalancedQuotes { place: Place },
    #[error("{place}: unknown directive '{name}'; the nearest known one is '{nearest}'")]
    Unknown { place: Place, name: String, nearest: &'static str },
    #[error("{place}: '{name}': {error}")]
    Invalid { place: Place, name: &'static str, error: ValueError },
    #[error("{place}: '{name}': {refusal}")]
    Refused { place: Place, name: &'static str, refusal: Refusal },
    #[error("{place}: a line of an ACL file must start with 'user'")]
    NotUser { place: Place },
    #[error("{place}: 'user' can't be used together with 'aclfile'; move this line to that file")]
    UsersTwice { place: Place },
    #[error("{place}: 'dir': can't use {}: {error}", path.display())]
    Directory { place: Place, path: PathBuf, error: io::Error },
}

/// Why `CONFIG SET` changed nothing. The text is the reply without its leading `ERR `.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum SetError {
    #[error("Unknown option or number of arguments for CONFIG SET - '{0}'")]
    Unknown(String),
    #[error("CONFIG SET failed (possibly related to argument '{0}') - can't set immutable config")]
    Immutable(String),
    #[error("CONFIG SET failed (possibly related to argument '{0}') - can't set protected config")]
    Protected(String),
    #[error("CONFIG SET failed (possibly related to argument '{0}') - duplicate parameter")]
    Duplicate(String),
    #[error("CONFIG SET failed (possibly related to argument '{0}') - {1}")]
    Invalid(String, ValueError),
    #[error("CONFIG SET failed (possibly related to argument '{0}') - {1}")]
    Refused(String, Refusal),
}

/// Why `CONFIG REWRITE` failed. The text is the reply without its leading `ERR `.
#[derive(Debug, Error)]
pub enum RewriteError {
    #[error("The server is running without a config file")]
    NoFile,
    /// The file, or one that it includes, was spoilt after the start.
    #[error("Rewriting config file: {0}")]
    Unloadable(#[from] LoadError),
    #[error("Rewriting config file: {0}: this {1} has changed, and included files are not rewritten")]
    Included(Place, &'static str),
    #[error("Rewriting config file: {0}")]
    Io(#[from] io::Error),
}
