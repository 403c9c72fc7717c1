//! Moves values between their canonical text and the typed fields of the settings.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::syntax::{memory, words};
use crate::{BindAddress, ClientsLimit, OutputLimit, OutputLimits, SavePoint, ValueError};

/// Redis's limit, kept so that a file that works here works there.
const MAX_BIND_ADDRESSES: usize = 16;

pub(crate) trait Field {
    /// Takes a value that has passed its directive's syntax. Nothing changes on an error.
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError>;

    /// The value as `CONFIG GET` reports it. Assigning it gives the same value again.
    fn show(&self) -> Vec<u8>;
}

fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn join(words: impl Iterator<Item = String>) -> Vec<u8> {
    words.collect::<Vec<_>>().join(" ").into_bytes()
}

macro_rules! integer_fields {
    ($($integer:ty),+) => {$(
        impl Field for $integer {
            fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
                *self = parse(text).ok_or(ValueError::NotInteger)?;
                Ok(())
            }

            fn show(&self) -> Vec<u8> {
                self.to_string().into_bytes()
            }
        }
    )+};
}

integer_fields!(u16, u32, u64, usize, i64);

impl Field for bool {
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
        *self = text == b"yes";
        Ok(())
    }

    fn show(&self) -> Vec<u8> {
        if *self { "yes" } else { "no" }.into()
    }
}

impl Field for String {
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
        *self = parse(text).ok_or(ValueError::NotUtf8)?;
        Ok(())
    }

    fn show(&self) -> Vec<u8> {
        self.clone().into_bytes()
    }
}

impl Field for Option<Vec<u8>> {
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
        *self = (!text.is_empty()).then(|| text.to_vec());
        Ok(())
    }

    fn show(&self) -> Vec<u8> {
        self.clone().unwrap_or_default()
    }
}

impl Field for Option<PathBuf> {
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
        *self = (!text.is_empty()).then(|| OsStr::from_bytes(text).into());
        Ok(())
    }

    fn show(&self) -> Vec<u8> {
        self.as_ref().map(Field::show).unwrap_or_default()
    }
}

/// The working directory. Redis enters each `dir` as it reads it, so a relative one starts from the one before.
impl Field for PathBuf {
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
        if text.is_empty() {
            return Err(ValueError::Empty);
        }
        // Only the last `dir` has to exist, so that the command line can override a packaged file's.
        let path = self.join(OsStr::from_bytes(text));
        *self = path.canonicalize().unwrap_or(path);
        Ok(())
    }

    fn show(&self) -> Vec<u8> {
        self.as_os_str().as_bytes().to_vec()
    }
}

impl Field for ClientsLimit {
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
        let limit = match text.strip_suffix(b"%") {
            Some(percent) => parse(percent).map(Self::Percent),
            None => parse(text).map(Self::Bytes),
        };
        *self = limit.ok_or(ValueError::NotMemoryOrPercent)?;
        Ok(())
    }

    fn show(&self) -> Vec<u8> {
        match self {
            Self::Bytes(bytes) => bytes.show(),
            Self::Percent(percent) => format!("{percent}%").into_bytes(),
        }
    }
}

/// Percentiles.
impl Field for Vec<f64> {
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
        let percentile = |word| match parse::<f64>(word).filter(|number| !number.is_nan()) {
            Some(number @ 0.0..=100.0) => Ok(number),
            Some(_) => Err(ValueError::PercentileOutOfRange),
            None => Err(ValueError::NotPercentile),
        };
        *self = words(text).into_iter().map(percentile).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn show(&self) -> Vec<u8> {
        join(self.iter().map(f64::to_string))
    }
}

impl Field for Vec<SavePoint> {
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
        let point =
            |&[seconds, changes]: &[&[u8]; 2]| Some(SavePoint { seconds: parse(seconds)?, changes: parse(changes)? });
        *self = words(text).as_chunks().0.iter().map(point).collect::<Option<_>>().ok_or(ValueError::SavePoints)?;
        Ok(())
    }

    fn show(&self) -> Vec<u8> {
        join(self.iter().map(|point| format!("{} {}", point.seconds, point.changes)))
    }
}

impl Field for Vec<BindAddress> {
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
        let words = words(text);
        if words.len() > MAX_BIND_ADDRESSES {
            return Err(ValueError::TooManyAddresses);
        }
        let address = |(word, position): (&[u8], usize)| {
            let host = word.strip_prefix(b"-");
            let ip = resolve(host.unwrap_or(word)).ok_or(ValueError::UnknownHost(position))?;
            Ok(BindAddress { ip, optional: host.is_some() })
        };
        *self = words.into_iter().zip(1..).map(address).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn show(&self) -> Vec<u8> {
        join(self.iter().map(|address| {
            let mark = if address.optional { "-" } else { "" };
            match address.ip {
                IpAddr::V4(Ipv4Addr::UNSPECIFIED) => format!("{mark}*"),
                IpAddr::V6(Ipv6Addr::UNSPECIFIED) => format!("{mark}::*"),
                ip => format!("{mark}{ip}"),
            }
        }))
    }
}

/// A name stands for one address, and for an IPv4 one if it has any, as in Redis.
fn resolve(host: &[u8]) -> Option<IpAddr> {
    match str::from_utf8(host).ok()? {
        "*" => Some(Ipv4Addr::UNSPECIFIED.into()),
        "::*" => Some(Ipv6Addr::UNSPECIFIED.into()),
        host => (host, 0).to_socket_addrs().ok()?.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6),
    }
}

/// A value names some of the classes, and the others keep their limits.
impl Field for OutputLimits {
    fn assign(&mut self, text: &[u8]) -> Result<(), ValueError> {
        let words = words(text);
        let (groups, []) = words.as_chunks() else { return Err(ValueError::OutputLimitArity) };
        let mut limits = *self;
        for [class, hard, soft, seconds] in groups {
            let limit = match class.to_ascii_lowercase().as_slice() {
                b"normal" => &mut limits.normal,
                b"replica" | b"slave" => &mut limits.replica,
                b"pubsub" => &mut limits.pubsub,
                _ => return Err(ValueError::OutputLimitClass),
            };
            let (Some(hard), Some(soft), Some(seconds)) = (memory(hard), memory(soft), parse::<u32>(seconds)) else {
                return Err(ValueError::OutputLimitNumber);
            };
            *limit = OutputLimit { hard, soft, soft_seconds: seconds.into() };
        }
        *self = limits;
        Ok(())
    }

    fn show(&self) -> Vec<u8> {
        let classes = [("normal", self.normal), ("slave", self.replica), ("pubsub", self.pubsub)];
        join(
            classes
                .iter()
                .map(|(class, limit)| format!("{class} {} {} {}", limit.hard, limit.soft, limit.soft_seconds)),
        )
    }
}
