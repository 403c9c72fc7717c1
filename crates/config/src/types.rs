//! The types of the settings that are more than a number, a switch or a string.

use std::fmt;
use std::net::IpAddr;

use crate::field::Field;
use crate::syntax::choose;
use crate::{Place, ValueError};

/// Declares an enum together with its spellings, in the order in which Redis lists them in an error.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $variant:ident = $spelling:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            $($(#[$attribute])* $variant,)+
        }

        impl $name {
            pub(crate) const NAMES: &[&str] = &[$($spelling),+];

            /// The spelling in a configuration file.
            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }

        impl Field for $name {
            fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
                *self = [$(Self::$variant),+][choose(Self::NAMES, text)?];
                Ok(())
            }

            fn show(&self) -> Vec<u8> {
                self.name().into()
            }
        }
    };
}

choice! {
    /// The service manager to tell when the server is ready.
    Supervised {
        Upstart = "upstart",
        Systemd = "systemd",
        Auto = "auto",
        #[default]
        No = "no",
    }
}

choice! {
    /// The least severe kind of message that is logged.
    LogLevel {
        Debug = "debug",
        Verbose = "verbose",
        #[default]
        Notice = "notice",
        Warning = "warning",
        Nothing = "nothing",
    }
}

choice! {
    /// How workers wait for their sockets.
    IoBackend {
        /// io_uring where the kernel allows it, else epoll.
        #[default]
        Auto = "auto",
        IoUring = "io_uring",
        Epoll = "epoll",
    }
}

choice! {
    /// Which keys make way when the data reaches its limit.
    EvictionPolicy {
        VolatileLru = "volatile-lru",
        VolatileLfu = "volatile-lfu",
        VolatileRandom = "volatile-random",
        VolatileTtl = "volatile-ttl",
        VolatileLrm = "volatile-lrm",
        VolatileAdaptive = "volatile-adaptive",
        AllKeysLru = "allkeys-lru",
        AllKeysLfu = "allkeys-lfu",
        AllKeysRandom = "allkeys-random",
        AllKeysLrm = "allkeys-lrm",
        AllKeysAdaptive = "allkeys-adaptive",
        #[default]
        NoEviction = "noeviction",
    }
}

choice! {
    /// Which connections may use a dangerous feature.
    Access {
        #[default]
        No = "no",
        Yes = "yes",
        Local = "local",
    }
}

impl Access {
    /// Whether a connection has access. It is `local` if it came by loopback or by the Unix socket.
    pub fn allows(self, local: bool) -> bool {
        self == Self::Yes || (self == Self::Local && local)
    }
}

choice! {
    /// The channels that a new user may use.
    ChannelsDefault {
        All = "allchannels",
        #[default]
        None = "resetchannels",
    }
}

choice! {
    /// Whether a TLS client has to show a certificate.
    ClientCertificates {
        No = "no",
        #[default]
        Yes = "yes",
        Optional = "optional",
    }
}

choice! {
    /// The part of a client's certificate that names its user.
    CertificateUser {
        CommonName = "CN",
        /// Valkey's: a URI among the alternative names.
        Uri = "URI",
        #[default]
        Off = "off",
    }
}

choice! {
    /// When the append-only file is synced.
    SyncPolicy {
        #[default]
        EverySecond = "everysec",
        Always = "always",
        Never = "no",
    }
}

/// Where another server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host.escape_debug(), self.port)
    }
}

impl Field for Option<Address> {
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
        let text = String::from_utf8_lossy(text);
        *self =
            text.split_once(' ').and_then(|(host, port)| Some(Address { host: host.into(), port: port.parse().ok()? }));
        Ok(())
    }

    fn show(&self) -> Vec<u8> {
        self.as_ref().map(|Address { host, port }| format!("{host} {port}").into()).unwrap_or_default()
    }
}

/// One use of a directive that adds to a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    pub place: Place,
    /// Those after the directive's name.
    pub words: Vec<Vec<u8>>,
}

/// A save is due once there are this many changes, and the last is this old.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavePoint {
    pub seconds: i64,
    pub changes: u64,
}

/// An address to listen on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BindAddress {
    pub ip: IpAddr,
    /// Written with a leading `-`: the server starts even if the host lacks this address.
    pub optional: bool,
}

/// The memory that all clients together may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientsLimit {
    /// Zero means that no limit was set.
    Bytes(u64),
    /// A share of `maxmemory`, from 1 to 100.
    Percent(u8),
}

impl Default for ClientsLimit {
    fn default() -> Self {
        Self::Bytes(0)
    }
}

/// The unsent bytes at which a connection is closed. Zero turns a limit off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard: u64,
    /// Closes the connection only once it has been exceeded for `soft_seconds` on end.
    pub soft: u64,
    pub soft_seconds: u64,
}

/// The output limit of each class of connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}
