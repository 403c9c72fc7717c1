//! `plimsoll inspect`: what an RDB file holds.

mod reading;
mod report;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use insight::census::{Census, Names};
use rdb::FileError;

use self::reading::Reading;
use self::report::Report;
use crate::output;

#[derive(clap::Args)]
pub struct Options {
    /// A snapshot from Plimsoll, Redis or Valkey
    file: PathBuf,

    /// How many keys and prefixes to list
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: u16,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot inspect {}: {cause}", path.display())]
    File { path: PathBuf, cause: FileError },
    #[error("cannot print the report: {0}")]
    Output(#[from] io::Error),
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let report = survey(&options.file, options.count.into());
    let report = report.map_err(|cause| Failure::File { path: options.file.clone(), cause })?;
    Ok(output::print(&if options.json { format!("{:#}\n", report.json()) } else { report.text() })?)
}

/// The file is read twice: to learn the patterns of its names, and then to give each pattern its exact sums.
fn survey(path: &Path, most: usize) -> Result<Report, FileError> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file").into());
    }
    // A server may put another file in its place between the passes.
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {eta:>4}").expect("the template is sound");
    // It is drawn only on a terminal.
    let bar = ProgressBar::new(2 * metadata.len()).with_style(style).with_finish(ProgressFinish::AndClear);
    let reading = Reading { file: &file, size: metadata.len(), bar: &bar };

    let mut names = Names::default();
    let created = reading.skim(|key| names.add(&key.name, key.bytes))?;
    let modified = || metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs().try_into().ok();
    let written = created.or_else(modified).unwrap_or(0).saturating_mul(1000);
    let mut census = Census::new(names.learn(), written, most);
    reading.measure(|key| census.add(key))?;
    Ok(Report { census, written, file_bytes: metadata.len() })
}
