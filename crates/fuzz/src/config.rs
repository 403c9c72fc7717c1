//! A configuration reads the same when Windows has saved it, and after `CONFIG SET` and `CONFIG REWRITE`. The input is
//! a file, and a line for each `CONFIG SET`.

use std::fs;

use config::{KeyRule, Settings};
use tempfile::TempDir;

use crate::{halves, lines};

thread_local!(static DIR: TempDir = TempDir::new().unwrap());

pub fn check(input: &[u8]) -> bool {
    let (text, changes) = halves(input);
    if reaches_out(text) || reaches_out(changes) {
        return false;
    }
    let path = DIR.with(|dir| dir.path().join("redis.conf"));
    let load = || config::load(&[path.clone().into()]);
    let [from_windows, loaded] = [&windows_form(text)[..], text].map(|text| {
        fs::write(&path, text).unwrap();
        load().ok()
    });
    assert_eq!(from_windows.as_ref().map(values), loaded.as_ref().map(values));
    let Some(mut settings) = loaded else { return false };
    let Ok(rules) = settings.key_rules() else { return false };
    for rule in &rules {
        assert_eq!(KeyRule::parse(&rule.words()).as_ref(), Ok(rule));
    }
    for line in lines(changes) {
        if let Some(at) = line.iter().position(|&byte| byte == b' ') {
            settings = settings.with(&[(&line[..at], &line[at + 1..])], true).unwrap_or(settings);
        }
    }
    settings.rewrite(None).unwrap();
    let (rewritten, reloaded) = (fs::read(&path).unwrap(), load().unwrap());
    for (after, before) in values(&reloaded).into_iter().zip(values(&settings)) {
        assert_eq!(after, before);
    }
    assert_eq!(reloaded.key_rules(), Ok(rules));
    reloaded.rewrite(None).unwrap();
    assert_eq!(fs::read(&path).unwrap(), rewritten);
    true
}

/// `bind` would ask a name server, and `include` would read any file.
fn reaches_out(text: &[u8]) -> bool {
    let words = text.split(|byte| b"\r\n".contains(byte)).filter_map(resp::split_words).flatten();
    words.chain(text.split(u8::is_ascii_whitespace).map(Vec::from)).any(|word| {
        let word = word.to_ascii_lowercase();
        word.ends_with(b"bind") || word.ends_with(b"include")
    })
}

fn windows_form(text: &[u8]) -> Vec<u8> {
    ["\u{feff}\r\n".as_bytes(), &lines(text).collect::<Vec<_>>().join(&b" \r\n"[..])].concat()
}

fn values(settings: &Settings) -> Vec<(String, String)> {
    settings.get(&[b"*"]).into_iter().map(|(name, value)| (name, value.escape_ascii().to_string())).collect()
}

/// Every directive's default, a few at a time, and some lines of other kinds.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut defaults = values(&Settings::default());
    defaults.retain(|(name, _)| name != "dir" && !reaches_out(name.as_bytes()));
    let seed = |chunk: &[(String, String)]| {
        let file: String = chunk.iter().map(|(name, value)| format!("{name} \"{value}\"\n")).collect();
        format!("{file}\0{}", file.replace('"', ""))
    };
    let others = "# note\nSAVE 1 2\nsave 3 4\nrequirepass 'a b'\nmaxmemory 2GB\nreplicaof a 1\nuser a on >b\n\
        key-rule a:* protect quota 5% max-ttl 9\nrename-command keys \"\"\nhttp-allowed-hosts a *.b\n\
        \0save 5 6\nmasterauth \"\\\nmaxmemory-clients 5%\nnotify-keyspace-events KEA\nhttp-allowed-hosts c d";
    defaults.chunks(8).map(seed).chain([others.into()]).map(String::into_bytes).collect()
}
