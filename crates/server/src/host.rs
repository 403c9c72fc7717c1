//! What the engine asks of the process.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use config::{Address, Settings};
use engine::{Host, Peer, UnixMillis, Wire};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{debug, info, warn};

use crate::StartError;
use crate::mailbox::{Bell, Letter, Mailbox};
use crate::tls::{self, Caller, Handshakes, Setup};

/// What only the program can do, as it chose the logger and the allocator.
#[derive(Clone, Copy)]
pub struct Hooks {
    pub set_log_level: fn(config::LogLevel),
    /// Gives the calling thread's free memory back to the kernel.
    pub purge_allocator: fn(),
}

pub struct Process {
    pub mailboxes: Box<[Mailbox]>,
    /// How many workers, from the first on, are given connections.
    active: AtomicUsize,
    pub shutdown: Bell,
    /// What new connections to the TLS port get.
    pub tls: Mutex<Option<Setup>>,
    /// What connections to other servers get, while a directive asks for TLS on any.
    caller: Mutex<Option<Caller>>,
    pub handshakes: Handshakes,
    hooks: Hooks,
    /// The directives without effect that have been logged.
    announced: Mutex<HashSet<&'static str>>,
}

impl Process {
    pub fn new(settings: &Settings, hooks: Hooks, tls: Option<Setup>) -> Result<Process, StartError> {
        let mailboxes = (0..settings.threads).map(|_| Mailbox::new()).collect::<io::Result<_>>()?;
        let process = Process {
            mailboxes,
            active: settings.threads.into(),
            shutdown: Bell::new()?,
            tls: Mutex::new(tls),
            caller: Mutex::new(Caller::load(settings)?),
            handshakes: Handshakes::default(),
            hooks,
            announced: Mutex::default(),
        };
        process.announce(settings);
        Ok(process)
    }

    pub fn connections(&self) -> usize {
        self.mailboxes.iter().map(|mailbox| mailbox.connections.load(Relaxed)).sum()
    }

    /// Sends a connection to the worker in use that has the fewest.
    pub fn assign(&self, connection: Letter) {
        let active = &self.mailboxes[..self.active.load(Relaxed)];
        let emptiest = active.iter().min_by_key(|mailbox| mailbox.connections.load(Relaxed)).expect("a worker");
        emptiest.connections.fetch_add(1, Relaxed);
        emptiest.post(connection);
    }

    /// The most connections that a worker should keep.
    pub fn fair_share(&self, worker: usize) -> usize {
        let active = self.active.load(Relaxed);
        if worker < active { self.connections().div_ceil(active) } else { 0 }
    }

    pub fn use_workers(&self, count: usize) {
        debug!("Serving connections on {count} of {} workers", self.mailboxes.len());
        self.active.store(count, Relaxed);
        self.mailboxes.iter().for_each(|mailbox| mailbox.post(Letter::Rebalance));
    }

    fn announce(&self, settings: &Settings) {
        let mut announced = self.announced.lock();
        let new: Vec<_> = settings.without_effect().filter(|name| announced.insert(name)).collect();
        if !new.is_empty() {
            info!("Accepted, but with no effect in Plimsoll: {}", new.join(", "));
        }
    }
}

impl Host for Process {
    #[inline]
    fn now(&self) -> UnixMillis {
        UnixMillis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
    }

    fn resident(&self) -> usize {
        crate::machine::resident_bytes().0
    }

    fn socket_memory(&self, peer: &Peer) -> usize {
        crate::sockets::memory(peer.descriptor)
    }

    fn abort_on_close(&self, peer: &Peer) {
        crate::sockets::abort_on_close(peer.descriptor);
    }

    fn poke(&self, worker: usize, token: usize) {
        self.mailboxes[worker].post(Letter::Poke(token));
    }

    fn apply(&self, old: &Settings, new: &Settings) -> Result<(), String> {
        let possible = if new.maxclients > old.maxclients { make_room_for_clients(new) } else { u64::MAX };
        if possible < new.maxclients.into() {
            return Err(format!("the open-file limit allows a maxclients of at most {possible}"));
        }
        if new.tls_revision != old.tls_revision {
            let refusal = |cause| format!("Unable to update TLS configuration: {cause}");
            let setup = (new.tls_port != 0).then(|| Setup::load(new)).transpose().map_err(refusal)?;
            *self.caller.lock() = Caller::load(new).map_err(refusal)?;
            *self.tls.lock() = setup;
        }
        (self.hooks.set_log_level)(new.loglevel);
        self.announce(new);
        Ok(())
    }

    fn wake_workers(&self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.post(Letter::Wake));
    }

    fn purge(&self) {
        (self.hooks.purge_allocator)();
    }

    fn dial(
        &self,
        address: &Address,
        is_tls: bool,
        settings: &Settings,
        timeout: Duration,
    ) -> io::Result<Box<dyn Wire>> {
        let caller =
            is_tls.then(|| self.caller.lock().clone().ok_or_else(|| io::Error::other("TLS has been turned off")));
        crate::dial::dial(address, &settings.bind_source_addr, caller.transpose()?, timeout)
    }

    fn shut_down(&self) {
        self.shutdown.ring();
    }
}

/// Listeners, logs and the like, and each worker's bell and poller.
fn own_files(settings: &Settings) -> u64 {
    let if_open = |port, files| if port == 0 { 0 } else { files };
    32 + 2 * settings.threads as u64 + if_open(settings.tls_port, tls::FILES) + if_open(settings.http_port, web::FILES)
}

/// Raises the open-file limit as far as `maxclients` needs and the system allows. Returns how many clients fit.
fn make_room_for_clients(settings: &Settings) -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = (u64::from(settings.maxclients) + own_files(settings)).min(maximum.unwrap_or(u64::MAX));
    let current = current.unwrap_or(u64::MAX);
    let raised = wanted > current && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    (if raised { wanted } else { current }).saturating_sub(own_files(settings))
}

/// Lowers `maxclients` to what the open-file limit allows, as Redis does.
pub fn fit_maxclients(settings: &mut Settings) -> Result<(), StartError> {
    let possible = make_room_for_clients(settings);
    if possible == 0 {
        return Err(StartError::TooFewFiles(getrlimit(Resource::Nofile).current.unwrap_or(0)));
    }
    if possible < settings.maxclients.into() {
        warn!(
            "Lowering maxclients from {} to {possible}, which is what the open-file limit allows",
            settings.maxclients
        );
        settings.lower_maxclients(possible as u32);
    }
    Ok(())
}
