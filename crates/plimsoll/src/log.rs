//! The log: standard output, or a file that may be rotated.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use config::{LogLevel, Settings};
use tracing::Level;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

/// From the most urgent down. The log takes the first [`LEVELS_LOGGED`] of them.
const LEVELS: [Level; 5] = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];
static LEVELS_LOGGED: AtomicU8 = AtomicU8::new(0);

pub fn set_level(level: LogLevel) {
    let count = match level {
        LogLevel::Nothing => 0,
        LogLevel::Warning => 2,
        LogLevel::Notice => 3,
        LogLevel::Verbose => 4,
        LogLevel::Debug => 5,
    };
    LEVELS_LOGGED.store(count, Relaxed);
}

pub fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).append(true).open(path)
}

pub fn start(settings: &Settings) {
    set_level(settings.loglevel);
    // The file is opened for each line, as Redis does, so that rotating it needs no signal.
    let path = settings.logfile.clone();
    let writer = move || -> Box<dyn Write> {
        match path.as_deref().map(open) {
            None => Box::new(io::stdout()),
            Some(Ok(file)) => Box::new(file),
            Some(Err(_)) => Box::new(io::stderr()),
        }
    };
    let filter = dynamic_filter_fn(|event, _| LEVELS[..LEVELS_LOGGED.load(Relaxed).into()].contains(event.level()));
    let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false).with_writer(writer);
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();
}
