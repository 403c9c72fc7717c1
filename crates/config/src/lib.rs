//! Plimsoll's settings, in Redis's configuration language.
//!
//! [`load`] reads a configuration file and a command line into [`Settings`], whose methods answer `CONFIG GET`,
//! `CONFIG SET`, `CONFIG REWRITE` and `CONFIG DIFF`. All follow from one table, in which every directive is declared once.

#![forbid(unsafe_code)]

mod arguments;
mod directive;
mod drift;
mod error;
mod events;
mod field;
mod key_rules;
mod load;
mod place;
mod rewrite;
mod runtime;
mod syntax;
mod table;
mod types;
mod users;

pub use drift::{Change, Drift};
pub use error::{LoadError, Refusal, RewriteError, SetError, ValueError};
pub use events::EventClasses;
pub use key_rules::{KeyRule, Quota};
pub use load::load;
pub use place::Place;
pub use table::live::Settings;
pub use types::{
    Access, Address, BindAddress, CertificateUser, ChannelsDefault, ClientCertificates, ClientsLimit, Declaration,
    EvictionPolicy, IoBackend, LogLevel, OutputLimit, OutputLimits, SavePoint, Supervised, SyncPolicy,
};
pub use users::UserLines;
