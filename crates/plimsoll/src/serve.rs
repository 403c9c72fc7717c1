//! The server's life as a process: its directory, log, pid file and service manager.

use std::path::Path;
use std::{env, fs};

use config::{Settings, Supervised};
use sd_notify::NotifyState;
use server::{Hooks, Server};
use tracing::{error, warn};

use crate::{Failure, log, system};

const HOOKS: Hooks = Hooks { set_log_level: log::set_level, purge_allocator: system::purge_allocator };

pub fn run(settings: Settings) -> Result<(), Failure> {
    env::set_current_dir(&settings.dir).map_err(Failure::at(&settings.dir))?;
    if let Some(path) = &settings.logfile {
        log::open(path).map_err(Failure::at(path))?;
    }
    let is_supervised = settings.supervised != Supervised::No && env::var_os("NOTIFY_SOCKET").is_some();
    if settings.daemonize && !is_supervised {
        system::daemonize()?;
    }
    log::start(&settings);
    let tell = |states: &[NotifyState]| {
        if is_supervised && let Err(cause) = sd_notify::notify(states) {
            warn!("Cannot reach systemd at NOTIFY_SOCKET: {cause}");
        }
    };

    tell(&[NotifyState::Status("Loading")]);
    let (pidfile, has_logfile) = (settings.pidfile.clone(), settings.logfile.is_some());
    let server = Server::start(settings, HOOKS).inspect_err(|failure| {
        if has_logfile {
            error!("Cannot start: {failure}");
        }
    })?;
    let pidfile = pidfile.filter(|path| write_pid(path));
    let served = server.serve(|| {
        tell(&[NotifyState::Ready, NotifyState::Status("Ready to accept connections")]);
        Ok(())
    });
    // No sooner: a shutdown is called off if its save fails, and systemd has no way back from stopping.
    tell(&[NotifyState::Stopping, NotifyState::Status("")]);
    let removed = pidfile.map_or(Ok(()), |path| fs::remove_file(&path).map_err(Failure::at(&path)));
    served.map_err(Failure::from).and(removed)
}

/// As in Redis, a pid file that cannot be written does not stop the server: the stock files name one in /var/run.
fn write_pid(path: &Path) -> bool {
    let written = fs::write(path, format!("{}\n", std::process::id()));
    written.inspect_err(|cause| warn!("Cannot write {}: {cause}", path.display())).is_ok()
}
