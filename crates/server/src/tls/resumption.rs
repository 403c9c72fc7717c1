//! Letting a client that comes back skip most of the handshake, for as long as `tls-session-cache-timeout` allows.

use std::sync::Arc;

use config::Settings;
use rustls::ServerConfig;
use rustls::crypto::ring::Ticketer;
use rustls::pki_types::UnixTime;
use rustls::server::{NoServerSessionStorage, ProducesTickets, ServerSessionMemoryCache, StoresServerSessions};

/// The cache reserves its table at once, so a size that is larger, or unlimited, means this.
const MAX_CACHED: usize = 1 << 16;

/// Clients keep tickets for themselves. The cache is for those of TLS 1.2 that take none.
pub fn configure(config: &mut ServerConfig, settings: &Settings) -> Result<(), rustls::Error> {
    let seconds = settings.tls_session_cache_timeout;
    if settings.tls_session_caching && seconds > 0 {
        let size = settings.tls_session_cache_size as usize;
        let cache = ServerSessionMemoryCache::new(if size == 0 { MAX_CACHED } else { size.min(MAX_CACHED) });
        config.session_storage = Arc::new(Expiring { inner: cache, lifetime: Lifetime(seconds) });
        config.ticketer = Arc::new(Expiring { inner: Ticketer::new()?, lifetime: Lifetime(seconds) });
    } else {
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    }
    Ok(())
}

/// In seconds.
#[derive(Clone, Copy, Debug)]
struct Lifetime(u32);

impl Lifetime {
    fn stamp(self, session: &[u8], now: UnixTime) -> Vec<u8> {
        [session, &(now.as_secs() + u64::from(self.0)).to_be_bytes()].concat()
    }
}

fn if_fresh(stamped: &[u8], now: UnixTime) -> Option<Vec<u8>> {
    let (session, deadline) = stamped.split_last_chunk()?;
    (now.as_secs() <= u64::from_be_bytes(*deadline)).then(|| session.to_vec())
}

#[derive(Debug)]
struct Expiring<T> {
    inner: T,
    lifetime: Lifetime,
}

impl StoresServerSessions for Expiring<Arc<ServerSessionMemoryCache>> {
    fn put(&self, key: Vec<u8>, session: Vec<u8>) -> bool {
        self.inner.put(key, self.lifetime.stamp(&session, UnixTime::now()))
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        if_fresh(&self.inner.get(key)?, UnixTime::now())
    }

    fn take(&self, key: &[u8]) -> Option<Vec<u8>> {
        if_fresh(&self.inner.take(key)?, UnixTime::now())
    }

    fn can_cache(&self) -> bool {
        true
    }
}

impl ProducesTickets for Expiring<Arc<dyn ProducesTickets>> {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        self.inner.lifetime().min(self.lifetime.0)
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.inner.encrypt(&self.lifetime.stamp(session, UnixTime::now()))
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        if_fresh(&self.inner.decrypt(ticket)?, UnixTime::now())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_session_is_good_until_its_lifetime_is_over() {
        let at = |seconds| UnixTime::since_unix_epoch(Duration::from_secs(seconds));
        let stamped = Lifetime(300).stamp(b"session", at(1000));
        assert_eq!(if_fresh(&stamped, at(1300)), Some(b"session".to_vec()));
        assert_eq!(if_fresh(&stamped, at(1301)), None);
    }
}
