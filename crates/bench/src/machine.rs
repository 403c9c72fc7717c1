//! The machine that runs the measures: its description and its cores.

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::client::field;

/// The cores that this process was allowed at its start.
pub struct Cores(Vec<usize>);

impl Cores {
    pub fn allowed() -> Result<Cores> {
        let set = sched_getaffinity(None).context("reading the allowed cores")?;
        Ok(Cores((0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect()))
    }

    pub fn all(&self) -> &[usize] {
        &self.0
    }

    pub fn for_load(&self) -> &[usize] {
        &self.0[..1]
    }

    /// The next to last core, which is the load's if there are only two.
    pub fn for_replica(&self) -> &[usize] {
        &self.0[self.0.len().saturating_sub(2)..][..1]
    }

    /// The last core: however hyperthreads are numbered, it is the least likely to be a sibling of the first.
    pub fn for_server(&self) -> &[usize] {
        &self.0[self.0.len() - 1..]
    }
}

/// Confines the calling thread, and the threads and processes that it goes on to start.
pub fn pin(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    for &core in cores {
        set.set(core);
    }
    sched_setaffinity(None, &set).context("pinning to a core")
}

pub fn describe(cores: &Cores) -> String {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let uname = rustix::system::uname();
    let model = field(&cpuinfo, "model name").map_or_else(|| uname.machine().to_string_lossy(), Into::into);
    let cores = match cores.all().len() {
        1 => "one core, shared by server and load".to_owned(),
        count => format!("{count} cores"),
    };
    format!("{model}, {cores}, Linux {}", uname.release().to_string_lossy())
}
