//! Programs from the distribution's packages.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::{installed, output_of, run};

/// The program on the `PATH`, or else the package of its name, unpacked with those of its `libraries`. That needs no
/// privileges. It inherits no environment.
pub fn debian_program(name: &str, libraries: &[&str]) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    if let Some(mut command) = find(name, env::split_paths(&path)) {
        command.env_clear();
        return command;
    }
    let prefix = installed(name, |prefix| unpack(prefix, &[&[name], libraries].concat()));
    let mut command = find(name, ["usr/bin", "usr/sbin"].map(|dir| prefix.join(dir))).expect("the package has it");
    command.env_clear().env("LD_LIBRARY_PATH", prefix.join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH)));
    command
}

fn find(name: &str, dirs: impl IntoIterator<Item = PathBuf>) -> Option<Command> {
    dirs.into_iter().map(|dir| dir.join(name)).find(|file| file.is_file()).map(Command::new)
}

fn unpack(prefix: &Path, packages: &[&str]) {
    let downloads = TempDir::new().unwrap();
    let apt_get = |options: &[&str]| {
        let mut command = Command::new("apt-get");
        command.args(["-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache="]).args(options).current_dir(&downloads);
        command
    };
    if !run(apt_get(&["download"]).args(packages)).0.success() {
        // The system's lists of packages are stale or absent. An update may fail for other sources and still do.
        let lists = TempDir::new().unwrap();
        let own_lists = format!("-oDir::State::Lists={}", lists.path().display());
        run(&mut apt_get(&[&own_lists, "update"]));
        output_of(apt_get(&[&own_lists, "download"]).args(packages));
    }
    for package in fs::read_dir(&downloads).unwrap() {
        output_of(Command::new("dpkg-deb").arg("--extract").arg(package.unwrap().path()).arg(prefix));
    }
}
