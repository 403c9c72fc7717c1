//! The main thread: it accepts connections, hands them to workers, and waits for the signal to stop.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::mem;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use config::Settings;
use engine::{Engine, Host, Peer, Signal};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::io::Errno;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use socket2::{Socket, TcpKeepalive};
use tracing::{debug, info, warn};

use crate::host::Process;
use crate::listener::Listener;
use crate::mailbox::Letter;
use crate::sockets;
use crate::tls::Greeters;

const STOP: Token = Token(usize::MAX);
const SIGNALLED: Token = Token(usize::MAX - 1);
/// Connections taken from one listener before the others, and signals, get a look.
const ACCEPTS: usize = 256;
/// How long to leave connections in the kernel's queue when it cannot give them a descriptor or memory.
const BACK_OFF: Duration = Duration::from_millis(100);
/// How soon the end of loading is announced.
const LOADING_POLL: Duration = Duration::from_millis(10);

const TOO_MANY: &[u8] = b"-ERR max number of clients reached\r\n";
const DENIED: &[u8] = b"-DENIED This server is in protected mode and has no password, so it serves only clients on its own \
machine. To let others in, set requirepass; or, if nobody untrusted can reach it, set protected-mode to no. Either works in \
the configuration file, on the command line, or by CONFIG SET from the server's machine.\r\n";

pub struct Acceptor {
    listeners: Vec<Listener>,
    engine: &'static Engine,
    pub process: Arc<Process>,
    greeters: Greeters,
    poll: Poll,
    /// Each gets a byte whenever its signal comes.
    signals: Vec<(Signal, UnixStream)>,
    /// It is given up to tell a newcomer that there is no other descriptor.
    last_descriptor: Option<File>,
    is_failing: bool,
    has_lacked_memory: bool,
}

/// Whether protected mode turns a peer away.
pub fn is_shut_out(settings: &Settings, is_open_to_all: bool, is_local: bool) -> bool {
    settings.protected_mode && is_open_to_all && !is_local
}

/// The reply to a connection that is turned away.
fn refusal(settings: &Settings, is_open_to_all: bool, peer: &Peer, is_full: bool) -> Option<&'static [u8]> {
    if is_shut_out(settings, is_open_to_all, peer.is_local) {
        return Some(DENIED);
    }
    is_full.then_some(TOO_MANY)
}

fn spare_descriptor() -> Option<File> {
    File::open("/").ok()
}

impl Acceptor {
    pub fn new(listeners: Vec<Listener>, engine: &'static Engine, process: Arc<Process>) -> io::Result<Acceptor> {
        let (poll, mut signals) = (Poll::new()?, Vec::new());
        for (signal, number) in [(Signal::Terminate, SIGTERM), (Signal::Interrupt, SIGINT)] {
            let (pipe, handler_end) = UnixStream::pair()?;
            pipe.set_nonblocking(true)?;
            signal_hook::low_level::pipe::register(number, handler_end)?;
            signals.push((signal, pipe));
        }
        // The server outlives its terminal, and takes a limit on the size of files as it does a full disk.
        for number in [SIGHUP, SIGXFSZ] {
            signal_hook::flag::register(number, Arc::default())?;
        }
        let sources = listeners.iter().enumerate().map(|(number, listener)| (Token(number), listener.socket.as_fd()));
        let pipes = signals.iter().map(|(_, pipe)| (SIGNALLED, pipe.as_fd()));
        for (token, source) in sources.chain(pipes).chain([(STOP, process.shutdown.as_fd())]) {
            poll.registry().register(&mut SourceFd(&source.as_raw_fd()), token, Interest::READABLE)?;
        }
        let greeters = Greeters::start(&engine.settings(), process.clone())?;
        let (last_descriptor, is_failing, has_lacked_memory) = (spare_descriptor(), false, false);
        Ok(Acceptor {
            listeners,
            engine,
            process,
            greeters,
            poll,
            signals,
            last_descriptor,
            is_failing,
            has_lacked_memory,
        })
    }

    pub fn run(mut self, on_ready: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let mut on_ready = Some(on_ready);
        let (mut events, mut timeout) = (Events::with_capacity(32), None);
        loop {
            if let Some(on_ready) = on_ready.take_if(|_| !self.engine.is_loading()) {
                info!("Ready to accept connections");
                on_ready()?;
                self.process.release_code();
            }
            match self.poll.poll(&mut events, if on_ready.is_some() { timeout.or(Some(LOADING_POLL)) } else { timeout })
            {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            if events.iter().any(|event| event.token() == STOP) {
                info!("Shutting down");
                return Ok(());
            }
            if events.iter().any(|event| event.token() == SIGNALLED) {
                self.pass_signals_on()?;
            }
            timeout = (0..self.listeners.len()).filter_map(|number| self.accept(number)).min();
        }
    }

    /// The engine decides whether to stop, and says so by ringing.
    fn pass_signals_on(&mut self) -> io::Result<()> {
        for (signal, pipe) in &mut self.signals {
            while pipe.read_exact(&mut [0]).is_ok() {
                if !self.engine.take_signal(*signal) {
                    return Err(io::Error::other("interrupted again, so the data was not saved"));
                }
            }
        }
        Ok(())
    }

    /// Takes a listener's waiting connections. Returns when to come back if some may be left.
    fn accept(&mut self, number: usize) -> Option<Duration> {
        for _ in 0..ACCEPTS {
            match self.listeners[number].accept() {
                Ok((socket, peer)) => self.admit(socket, peer, self.listeners[number].is_tls),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
                Err(error) => {
                    if !mem::replace(&mut self.is_failing, true) {
                        warn!("Cannot accept connections: {error}");
                    }
                    let lacks_files = matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE));
                    match if lacks_files { self.turn_away(number) } else { Err(error) } {
                        Ok(()) => {}
                        Err(error) => return (error.kind() != ErrorKind::WouldBlock).then_some(BACK_OFF),
                    }
                }
            }
        }
        Some(Duration::ZERO)
    }

    /// Refuses a listener's next connection with the last descriptor, as it would otherwise wait without a word.
    fn turn_away(&mut self, number: usize) -> io::Result<()> {
        self.last_descriptor = None;
        let listener = &self.listeners[number];
        let refused = listener.accept().map(|(socket, _)| {
            self.engine.count_rejected_connection();
            // A handshake would keep the descriptor.
            if !listener.is_tls {
                _ = socket.send(TOO_MANY);
            }
        });
        self.last_descriptor = spare_descriptor();
        refused
    }

    fn admit(&mut self, socket: Socket, peer: Peer, is_tls: bool) {
        self.is_failing = false;
        let settings = self.engine.settings();
        let connected = self.process.handshakes.welcome.load(Relaxed) + self.process.connections();
        let (admission, maxclients) = (self.engine.admission(&settings), settings.maxclients as usize);
        if (admission.connections..maxclients).contains(&connected) && !mem::replace(&mut self.has_lacked_memory, true)
        {
            warn!("Refusing connections past {connected}: the data leaves no memory for more. A lower maxmemory would");
        }
        let is_full = connected >= maxclients.min(admission.connections);
        let refusal = refusal(&settings, self.engine.is_open_to_all(), &peer, is_full);
        if let Some(Err(error)) = admission.buffers.map(|bytes| sockets::limit_buffers(&socket, peer.is_unix, bytes)) {
            debug!("No limit on the buffers of {}: {error}", peer.address);
        }
        if refusal.is_some() {
            self.engine.count_rejected_connection();
        } else if settings.tcp_keepalive > 0 && !peer.is_unix {
            // The kernel takes no more than this.
            let idle = Duration::from_secs(settings.tcp_keepalive.min(32_767).into());
            let keepalive = TcpKeepalive::new().with_time(idle).with_interval((idle / 3).max(Duration::from_secs(1)));
            if let Err(error) = socket.set_tcp_keepalive(&keepalive.with_retries(3)) {
                debug!("No keepalive for {}: {error}", peer.address);
            }
        }
        match refusal {
            _ if is_tls => self.greeters.greet(socket, peer, refusal, &settings),
            // The reply fits an empty socket, and a peer that has gone needs none.
            Some(reply) => _ = socket.send(reply),
            None => self.process.assign(Letter::Accepted(socket, peer, None)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protected_mode_turns_strangers_away_until_there_is_a_password() {
        let (stranger, neighbour) = (Peer::default(), Peer { is_local: true, ..Peer::default() });
        let mut settings = Settings::default();
        assert_eq!(refusal(&settings, true, &stranger, false), Some(DENIED));
        assert_eq!(refusal(&settings, true, &neighbour, false), None);
        assert_eq!(refusal(&settings, false, &stranger, false), None);
        settings.protected_mode = false;
        assert_eq!(refusal(&settings, true, &stranger, false), None);
    }
}
