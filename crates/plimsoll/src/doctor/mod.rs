//! `plimsoll doctor`: the findings of a running server. Plimsoll gives its own, and a Redis is examined from outside.

mod examination;
mod info;
mod link;
mod report;
mod scan;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use insight::doctor::{Finding, Severity, diagnose};
use redis::{RedisError, Value};

use self::info::Info;
use self::link::{Link, Target};
use self::report::{Report, Status};
use crate::output;

/// Beyond watching and scanning, an examination may take this many timeouts in all.
const TIMEOUTS: u32 = 4;

#[derive(clap::Args)]
#[command(after_help = "Environment:
  PLIMSOLL_USER, REDISCLI_AUTH   The user and the password, where the URL has none

Exit status: 0 healthy or only notices, 1 warning, 2 critical, 3 could not tell")]
pub struct Options {
    /// redis://[user[:password]@]host[:port], rediss://... for TLS, or unix:///path
    #[arg(default_value = "redis://127.0.0.1:6379")]
    url: String,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// How long to wait for the connection, and for each reply
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    timeout: Duration,

    /// The authorities to trust, in place of the system's
    #[arg(long, value_name = "FILE", help_heading = "TLS")]
    cacert: Option<PathBuf>,

    /// The client's certificate
    #[arg(long, value_name = "FILE", requires = "key", help_heading = "TLS")]
    cert: Option<PathBuf>,

    /// Its private key
    #[arg(long, value_name = "FILE", requires = "cert", help_heading = "TLS")]
    key: Option<PathBuf>,

    /// Accept a certificate of that authority's for any host name, as redis-cli does
    #[arg(long, requires = "cacert", help_heading = "TLS")]
    any_host_name: bool,

    /// How long to watch the counters
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds, help_heading = REDIS)]
    watch: Duration,

    /// Stop scanning after this many keys; 0 scans none
    #[arg(long, value_name = "COUNT", default_value_t = 100_000, help_heading = REDIS)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    scan_keys: u32,

    /// Stop scanning after this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds, help_heading = REDIS)]
    scan_time: Duration,

    /// The memory limit of the server's container, which INFO does not show
    #[arg(long, value_name = "MEGABYTES", value_parser = clap::value_parser!(u32).range(1..), help_heading = REDIS)]
    container_mb: Option<u32>,
}

const REDIS: &str = "On Redis and Valkey";

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("it must be from 0.001 to 3600")
}

/// Why there is no report.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Said(String),
    #[error("the server did not answer in time (see --timeout)")]
    Timeout,
    #[error(transparent)]
    Link(RedisError),
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Failure {
        if error.is_timeout() { Failure::Timeout } else { Failure::Link(error) }
    }
}

/// Answers a bad command line. The parser's own status would read as critical, and its message may quote a URL.
pub fn refuse(error: &clap::Error) -> ExitCode {
    let words = env::args_os().map(|word| word.to_string_lossy().into_owned());
    let urls = words.filter(|word| word.contains("://") || word.contains('@'));
    let hide = |message: String, url: String| {
        let value = url.strip_prefix("--").and_then(|it| it.split_once('=')).map_or(&url[..], |(_, value)| value);
        if value.is_empty() { message } else { message.replace(value, "<URL>") }
    };
    eprint!("{}", urls.fold(error.to_string(), hide));
    Status::Unknown.into()
}

pub fn run(options: Options) -> ExitCode {
    let is_json = options.json;
    let printed = match Target::new(&options).map_err(|why| why.to_string()).and_then(|target| consult(target, options))
    {
        Ok(report) if is_json => output::print(&format!("{:#}\n", report.json())).map(|()| report.status()),
        Ok(report) => output::print(&report.text()).map(|()| report.status()),
        Err(why) if is_json => output::print(&format!("{:#}\n", report::failure(&why))).map(|()| Status::Unknown),
        Err(why) => {
            eprintln!("plimsoll: {}", output::printable(&why));
            Ok(Status::Unknown)
        }
    };
    printed
        .inspect_err(|cause| eprintln!("plimsoll: cannot print the report: {cause}"))
        .unwrap_or(Status::Unknown)
        .into()
}

/// Works on another thread, because no socket's timeout bounds a name's lookup, or a reply that trickles in.
fn consult(target: Target, options: Options) -> Result<Report, String> {
    let patience = options.watch + options.scan_time + TIMEOUTS * options.timeout;
    let ((sender, receiver), own) = (mpsc::channel(), target.clone());
    thread::spawn(move || sender.send(examine(&own, &options)));
    receiver.recv_timeout(patience).unwrap_or(Err(Failure::Timeout)).map_err(|failure| target.explain(&failure))
}

fn examine(target: &Target, options: &Options) -> Result<Report, Failure> {
    let mut link = target.connect(options.timeout)?;
    let info = link.call(&["INFO", "server"])?.map(|reply| Info::new(&reply));
    let (findings, server) = match info {
        Ok(info) if info.text("plimsoll_version").is_none() => {
            (diagnose(&examination::examine(&mut link, options)?), info.product())
        }
        // A user of Plimsoll's needs no right but that to this command.
        info => match (link.call(&["MEMORY", "DOCTOR"])?.map(|reply| findings_in(&reply)), info) {
            (Ok(Some(findings)), info) => (findings, info.map_or("Plimsoll".into(), |info| info.product())),
            (_, Err(refusal)) | (Err(refusal), _) => return Err(Failure::Said(refusal)),
            (Ok(None), _) => return Err(Failure::Said("its MEMORY DOCTOR has an unknown form".into())),
        },
    };
    let Link { unseen, .. } = link;
    Ok(Report { server, address: target.address(), findings, unseen })
}

/// Reads the reply to Plimsoll's `MEMORY DOCTOR`.
fn findings_in(reply: &Value) -> Option<Vec<Finding>> {
    let finding = |map: &Value| {
        let text = |name| link::field(map, name).map(link::text);
        let lines = |name| Some(link::field(map, name)?.as_sequence()?.iter().map(link::text).collect());
        let severity = text("severity")?;
        Some(Finding {
            severity: Severity::ALL.into_iter().find(|known| known.name() == severity)?,
            id: text("id")?,
            summary: text("summary")?,
            evidence: lines("evidence")?,
            remedy: lines("remedy")?,
            estimated: *link::field(map, "estimated")? == Value::Int(1),
        })
    };
    link::field(reply, "findings")?.as_sequence()?.iter().map(finding).collect()
}
