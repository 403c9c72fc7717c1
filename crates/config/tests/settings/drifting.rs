//! `CONFIG DIFF`.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::{fs, io};

use plimsoll_config::{Change, KeyRule, Settings};

use crate::{Site, load, set};

/// A line for each change, with `!` after those that a rewrite would not mend.
fn drift(settings: &Settings) -> Vec<String> {
    let drift = settings.drift(|_| Ok(())).unwrap();
    let side = |value: &Option<Vec<u8>>| value.as_deref().unwrap_or(b"-").escape_ascii().to_string();
    let line = |Change { name, running, restart, is_overridden }: &Change| {
        let mark = if *is_overridden { "!" } else { "" };
        format!("{}: {} > {}{mark}", name.escape_ascii(), side(running), side(restart))
    };
    drift.settings.iter().chain(&drift.rules).map(line).collect()
}

#[test]
fn a_change_is_drift_until_it_is_rewritten() {
    let site = Site::with_conf("maxmemory 1gb\nkey-rule old:* protect\n");
    let started = site.load(&["--save", "60 1"]).unwrap();
    assert_eq!(drift(&started), [""; 0]);
    let rule = KeyRule::parse(&["new:*", "quota", "1k"]).unwrap();
    let running = set(&started, &[("maxmemory", "1k"), ("hz", "50")]).unwrap();
    let running = running.with_key_rule(b"old:*", None).with_key_rule(b"new:*", Some(&rule));
    assert_eq!(drift(&running), ["maxmemory: 1000 > 1073741824", "new:*: quota 1000 > -", "old:*: - > protect"]);
    running.rewrite(None).unwrap();
    assert_eq!(drift(&running), [""; 0]);
}

#[test]
fn the_command_line_outlasts_a_rewrite() {
    let site = Site::with_conf("timeout 1\n");
    let running = set(&site.load(&["--timeout", "2"]).unwrap(), &[("timeout", "3")]).unwrap();
    running.rewrite(None).unwrap();
    assert_eq!(drift(&running), ["timeout: 3 > 2!"]);
}

#[test]
fn files_are_read_as_they_are_now() {
    let site = Site::new(&[("redis.conf", "include $DIR/conf.d/*.conf\n"), ("conf.d/a.conf", "timeout 1\n")]);
    let running = site.load(&[]).unwrap();
    fs::write(site.path("conf.d/b.conf"), "timeout 2\n").unwrap();
    assert_eq!(drift(&running), ["timeout: 1 > 2"]);
    for (text, cause) in [("timeuot 2", "b.conf:1: unknown directive"), ("key-rule a nosuch", "unknown option")] {
        fs::write(site.path("conf.d/b.conf"), text).unwrap();
        assert!(running.drift(|_| Ok(())).unwrap_err().contains(cause), "{text}");
    }
    fs::remove_file(site.path("redis.conf")).unwrap();
    assert!(running.drift(|_| Ok(())).unwrap_err().starts_with("can't read"));
}

#[test]
fn a_pipe_is_taken_to_say_what_it_said() {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(b"timeout 7\n").unwrap();
    drop(writer);
    let started = load(&[&format!("/dev/fd/{}", reader.as_raw_fd())]).unwrap();
    drop(reader);
    assert_eq!(drift(&set(&started, &[("timeout", "8")]).unwrap()), ["timeout: 8 > 7"]);
}

#[test]
fn secrets_are_never_shown() {
    let site = Site::with_conf("requirepass old\n");
    let running = set(&site.load(&[]).unwrap(), &[("requirepass", "new"), ("masterauth", "new")]).unwrap();
    fs::write(site.path("redis.conf"), "requirepass old\nrename-command config hidden\n").unwrap();
    assert_eq!(
        drift(&running),
        ["requirepass: (redacted) > (redacted)", "masterauth: (redacted) > -", "rename-command: - > (redacted)"]
    );
}

#[test]
fn what_every_start_adjusts_is_no_drift() {
    let mut running = load(&[]).unwrap();
    running.lower_maxclients(900);
    assert_eq!(drift(&running), [""; 0]);
    assert_eq!(drift(&set(&running, &[("maxclients", "5")]).unwrap()), ["maxclients: 5 > 900"]);
}
