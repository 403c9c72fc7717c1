//! The crate as the server uses it: arguments and files in, `CONFIG` replies and files out.

mod config_command;
mod drifting;
mod loading;
mod rewriting;

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use plimsoll_config::{LoadError, SetError, Settings};
use tempfile::TempDir;

/// A directory of configuration files. `$DIR` in a file or an argument stands for its path.
struct Site(TempDir);

impl Site {
    fn new(files: &[(&str, &str)]) -> Self {
        let site = Self(TempDir::new().unwrap());
        for (name, text) in files {
            fs::create_dir_all(site.path(name).parent().unwrap()).unwrap();
            fs::write(site.path(name), text.replace("$DIR", &site.root())).unwrap();
        }
        site
    }

    fn with_conf(text: &str) -> Self {
        Self::new(&[("redis.conf", text)])
    }

    fn root(&self) -> String {
        self.0.path().canonicalize().unwrap().to_str().unwrap().to_owned()
    }

    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from(self.root()).join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap().replace(&self.root(), "$DIR")
    }

    /// Loads `redis.conf` followed by `args`.
    fn load(&self, args: &[&str]) -> Result<Settings, LoadError> {
        let args = ["$DIR/redis.conf"].iter().chain(args).map(|arg| arg.replace("$DIR", &self.root()).into());
        plimsoll_config::load(&args.collect::<Vec<_>>())
    }

    fn error(&self, args: &[&str]) -> String {
        self.load(args).unwrap_err().to_string().replace(&self.root(), "$DIR")
    }
}

fn load(args: &[&str]) -> Result<Settings, LoadError> {
    plimsoll_config::load(&args.iter().map(OsString::from).collect::<Vec<_>>())
}

fn get(settings: &Settings, name: &str) -> String {
    let [(_, value)] = &settings.get(&[name.as_bytes()])[..] else { panic!("{name} is not one directive") };
    String::from_utf8(value.clone()).unwrap()
}

/// `CONFIG SET` from a local client.
fn set(settings: &Settings, pairs: &[(&str, &str)]) -> Result<Settings, SetError> {
    settings.with(&pairs.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect::<Vec<_>>(), true)
}
