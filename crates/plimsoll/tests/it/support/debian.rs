//! Programs from the distribution's packages.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::{installed, output_of, run};

/// Fetches the packages that are named, or those with all that they need and the system lacks.
const ALONE: &[&str] = &["download"];
const WITH_NEEDS: &[&str] = &["install", "--download-only", "--no-install-recommends", "--yes", "-oDebug::NoLocking=1"];

/// The program on the `PATH`, or else the package of its name, unpacked with those of its `libraries`. That needs no
/// privileges. It inherits no environment.
pub fn debian_program(name: &str, libraries: &[&str]) -> Command {
    debian_program_in(&[&[name], libraries].concat(), name)
}

/// The same for a program that is in the first of these packages.
pub fn debian_program_in(packages: &[&str], name: &str) -> Command {
    on_path(name).unwrap_or_else(|| unpacked(ALONE, packages, name))
}

pub fn chromium() -> Command {
    const SHELL: &str = "chromium-headless-shell";
    on_path("chromium").or_else(|| on_path(SHELL)).unwrap_or_else(|| unpacked(WITH_NEEDS, &[SHELL], SHELL))
}

fn on_path(name: &str) -> Option<Command> {
    find(name, env::split_paths(&env::var_os("PATH").unwrap_or_default()))
}

fn unpacked(fetch: &[&str], packages: &[&str], name: &str) -> Command {
    let prefix = installed(packages[0], |prefix| unpack(prefix, fetch, packages));
    // Chromium's file in usr/bin is a script that looks for it at the root.
    let dirs = ["usr/lib/chromium", "usr/bin", "usr/sbin"].map(|dir| prefix.join(dir));
    let mut command = find(name, dirs).expect("the package has it");
    let libraries = prefix.join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH));
    command.env("LD_LIBRARY_PATH", env::join_paths([libraries.join("pulseaudio"), libraries]).unwrap());
    command
}

fn find(name: &str, dirs: impl IntoIterator<Item = PathBuf>) -> Option<Command> {
    let mut command = Command::new(dirs.into_iter().map(|dir| dir.join(name)).find(|file| file.is_file())?);
    command.env_clear();
    Some(command)
}

fn unpack(prefix: &Path, fetch: &[&str], packages: &[&str]) {
    let downloads = TempDir::new().unwrap();
    let apt_get = |options: &[&str]| {
        let mut command = Command::new("apt-get");
        command.args(["-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache="]).args(options).current_dir(&downloads);
        command.arg(format!("-oDir::Cache::archives={}", downloads.path().display()));
        command
    };
    if !run(apt_get(fetch).args(packages)).0.success() {
        // The system's lists of packages are stale or absent. An update may fail for other sources and still do.
        let lists = TempDir::new().unwrap();
        let own_lists = format!("-oDir::State::Lists={}", lists.path().display());
        run(&mut apt_get(&[&own_lists, "update"]));
        output_of(apt_get(fetch).arg(&own_lists).args(packages));
    }
    let files = fs::read_dir(&downloads).unwrap().map(|file| file.unwrap().path());
    for package in files.filter(|file| file.extension().is_some_and(|extension| extension == "deb")) {
        output_of(Command::new("dpkg-deb").arg("--extract").arg(package).arg(prefix));
    }
}
