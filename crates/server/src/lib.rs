//! The process around the engine: listeners, workers and their sockets.

mod acceptor;
mod balance;
mod dial;
mod driver;
mod host;
mod http;
mod listener;
mod machine;
mod mailbox;
mod queue;
mod sockets;
#[cfg(test)]
mod tests;
mod tls;
mod worker;

use std::sync::{Arc, mpsc};
use std::{fs, io, thread};

use config::{IoBackend, Settings};
use engine::{Engine, Executor};
use tracing::{error, info, warn};

use self::acceptor::Acceptor;
use self::balance::Balancer;
use self::driver::{Driver, Epoll, Uring};
pub use self::host::Hooks;
use self::host::Process;
use self::mailbox::Letter;
use self::tls::Setup;
pub use self::tls::TlsError;
use self::worker::Worker;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("there is nowhere to listen: set bind with port or tls-port, or unixsocket")]
    NoListener,
    #[error("http-port needs an address from bind to listen on")]
    NoHttpListener,
    #[error("io-backend is io_uring, but the kernel does not allow it: {0}")]
    NoUring(io::Error),
    #[error(transparent)]
    Load(#[from] engine::LoadError),
    #[error("the open-file limit of {0} leaves no room for clients")]
    TooFewFiles(u64),
    #[error("{0}")]
    Users(String),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    System(#[from] io::Error),
}

/// A server whose workers are running and whose listeners are bound.
pub struct Server {
    acceptor: Acceptor,
    engine: &'static Engine,
}

impl Server {
    pub fn start(mut settings: Settings, hooks: Hooks) -> Result<Server, StartError> {
        if !settings.appendonly {
            warn_of_append_only_files(&settings);
        }
        host::fit_maxclients(&mut settings)?;
        let tls = (settings.tls_port != 0).then(|| Setup::load(&settings)).transpose()?;
        let listeners = listener::bind_all(&settings)?;
        let http_listeners = listener::bind_http(&settings)?;
        let uses_uring = match settings.io_backend {
            IoBackend::Epoll => false,
            IoBackend::IoUring => Uring::probe().map(|()| true).map_err(StartError::NoUring)?,
            IoBackend::Auto => {
                Uring::probe().inspect_err(|cause| info!("Using epoll, as io_uring is not available: {cause}")).is_ok()
            }
        };
        let machine = machine::inspect(if uses_uring { "io_uring" } else { "epoll" });
        info!(
            "Plimsoll {} (Redis {} commands), {} workers on {}, {} bytes of memory available",
            engine::PLIMSOLL_VERSION,
            engine::REDIS_VERSION,
            settings.threads,
            machine.io_backend,
            machine.process_bound
        );
        let process = Arc::new(Process::new(&settings, hooks, tls)?);
        let engine = Engine::start(settings, machine, process.clone()).map_err(StartError::Users)?;
        engine.restore()?;
        if uses_uring { spawn_workers::<Uring>(engine, &process) } else { spawn_workers::<Epoll>(engine, &process) }?;
        http::start(http_listeners, engine, process.clone())?;
        Ok(Server { acceptor: Acceptor::new(listeners, engine, process)?, engine })
    }

    /// Accepts connections until `SHUTDOWN`, SIGTERM or SIGINT, or until the file turns out not to load. `on_ready` is
    /// called once it has loaded.
    pub fn serve(self, on_ready: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let served = self.acceptor.run(on_ready);
        served.and(self.engine.close().inspect_err(|cause| error!("Cannot finish the append-only file: {cause}")))?;
        let Some(failure) = self.engine.load_error() else { return Ok(()) };
        if self.engine.settings().logfile.is_some() {
            error!("Cannot start: {failure}");
        }
        Err(io::Error::other(failure))
    }
}

/// Redis too passes them over unless `appendonly` is set, but whoever has just unset it should know what that costs.
fn warn_of_append_only_files(settings: &Settings) {
    for path in [&settings.appenddirname, &settings.appendfilename].map(|name| settings.dir.join(name)) {
        if path.is_file() || fs::read_dir(&path).is_ok_and(|mut files| files.next().is_some()) {
            warn!("{} is not read, as appendonly is no. It may hold writes that the snapshot lacks", path.display());
        }
    }
}

fn spawn_workers<D: Driver>(engine: &'static Engine, process: &Arc<Process>) -> io::Result<()> {
    let mut threads = Vec::new();
    for number in 0..process.mailboxes.len() {
        let (process, (report, started)) = (process.clone(), mpsc::channel());
        thread::Builder::new().name(format!("worker-{number}")).spawn(move || {
            // A ring belongs to the thread that makes it.
            let driver = D::new(process.mailboxes[number].bell());
            let worker = driver.map(|driver| Worker::new(number, driver, Executor::new(engine, number), process));
            match worker {
                Ok(worker) => report.send(Ok(rustix::thread::gettid())).map(|()| worker.run()),
                Err(error) => report.send(Err(error)),
            }
        })?;
        threads.push(started.recv().map_err(io::Error::other)??);
    }
    if let Some(balancer) = Balancer::new(threads) {
        process.mailboxes[0].post(Letter::Balance(Box::new(balancer)));
    }
    Ok(())
}
