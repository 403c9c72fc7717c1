//! `plimsoll inspect`, on files that real servers have written.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value as Json, json};

use crate::loading::contents::add_every_type;
use crate::support::{Keys, MB, Make, PLIMSOLL, Server, args, output_of, run};

fn saved(server: &Server) -> PathBuf {
    server.client().ok("SAVE");
    server.dir().join("dump.rdb")
}

fn inspect(path: &Path) -> Command {
    let mut command = Command::new(PLIMSOLL);
    command.arg("inspect").arg(path);
    command
}

/// All that is printed must be JSON, so no progress bar is drawn without a terminal.
fn report(path: &Path) -> Json {
    serde_json::from_str(&output_of(inspect(path).args(["--json", "--count", "100"]))).unwrap()
}

#[track_caller]
fn row<'a>(report: &'a Json, table: &str, label: &str, name: &str) -> &'a Json {
    let found = report[table].as_array().unwrap().iter().find(|row| row[label] == name);
    found.unwrap_or_else(|| panic!("no {name} in {:#}", report[table]))
}

#[test]
fn prefixes_ttls_and_big_keys_are_exact_whoever_wrote_the_file() {
    for make in [Make::Redis, Make::Valkey, Make::Plimsoll] {
        let server = make.start("");
        let mut client = server.client();
        Keys::new("page", 3000, 100).write(&mut client, "EX 1800");
        client.ok("SELECT 2");
        client.pipeline((1000..3000).map(|number| args!["HSET", format!("user:{number}:cart"), "item", 12345]));
        client.run_all("SETRANGE blob 999999 x; EXPIRE blob 200000; RPUSH queue a b c");

        let report = report(&saved(&server));
        let carts = json!({"pattern": "user:*:cart", "keys": 2000, "bytes": 46_000, "keys-without-ttl": 2000, "bytes-without-ttl": 46_000});
        assert_eq!(*row(&report, "prefixes", "pattern", "user:*:cart"), carts);
        assert_eq!(row(&report, "prefixes", "pattern", "page:*")["keys-without-ttl"], 0);
        let keys_with = |ttl| row(&report, "ttls", "ttl", ttl)["keys"].clone();
        assert_eq!(["up to 1 hour", "up to 7 days", "none", "expired"].map(keys_with), [3000, 1, 2001, 0]);
        let (biggest, longest, wave) = (&report["biggest"][0], &report["most-elements"][0], &report["waves"][0]);
        assert_eq!(json!([biggest["key"], biggest["bytes"], biggest["db"]]), json!(["blob", 1_000_004, 2]));
        assert_eq!(json!([longest["key"], longest["elements"], wave["pattern"]]), json!(["queue", 3, "page:*"]));
        assert_eq!(report["keys"], 5002);
    }
}

#[test]
fn every_type_has_the_elements_that_redis_counts_and_a_module_is_passed_over() {
    let server = Make::Redis.start("");
    let mut client = server.client();
    [5, 600].into_iter().for_each(|size| add_every_type(&mut client, size));
    client.run_all("VADD vectors VALUES 2 1.5 2 first; VADD vectors VALUES 2 3 1 second");
    let report = report(&saved(&server));
    assert_eq!(report["keys"], client.run("DBSIZE").int());
    assert_eq!(row(&report, "biggest", "key", "vectors")["type"], "module");
    for size in [5, 600] {
        for count in
            ["LLEN list", "SCARD set", "SCARD integers", "ZCARD sorted", "HLEN timed", "XLEN stream", "ARCOUNT array"]
        {
            let name = format!("{}:{size}", count.split_once(' ').unwrap().1);
            let key = row(&report, "biggest", "key", &name);
            assert_eq!(key["elements"], client.run(&format!("{count}:{size}")).int(), "{name}");
            assert_eq!(key["type"], client.run(&format!("TYPE {name}")).text());
        }
    }
}

#[test]
fn keys_that_are_larger_than_all_of_its_memory_are_measured() {
    const ALLOWED: u64 = 16 * MB;
    let server = Make::Redis.start("");
    let (mut client, mut random) = (server.client(), fastrand::Rng::with_seed(1));
    let mut noise = vec![0; 20 * MB as usize];
    random.fill(&mut noise);
    client.call(&args!["SET", "plain", noise]);
    client.run_all("COPY plain packed; SETRANGE packed 29999999 x");
    client.pipeline(noise.chunks(1024).map(|member| args!["SADD", "set", member]));
    let path = saved(&server);
    assert!(fs::metadata(&path).unwrap().len() > 60 * MB);

    // Only a parent can tell the peak of a process that has ended, and this one has other children.
    let measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); \
                   print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
    let output = output_of(Command::new("python3").args(["-c", measure, PLIMSOLL, "inspect", "--json"]).arg(path));
    let (report, peak) = output.trim().rsplit_once('\n').unwrap();
    let report: Json = serde_json::from_str(report).unwrap();
    let bytes = |name| row(&report, "biggest", "key", name)["bytes"].clone();
    assert_eq!(["packed", "plain", "set"].map(bytes), [30_000_006, 20 * MB + 5, 20 * MB + 3]);
    assert!(peak.parse::<u64>().unwrap() * 1024 < ALLOWED, "it took {peak} KB");
}

#[test]
fn names_stay_text() {
    let server = Make::Redis.start("");
    server.client().pipeline([args!["SET", b"\x1b[2J\"\xff\xc2\x9b\n", "value"], args!["SET", [b'k'; 9000], ""]]);
    let path = saved(&server);
    let text = output_of(&mut inspect(&path));
    assert!(text.contains(r#""\x1b[2J\"\xff\xc2\x9b\n""#) && text.is_ascii() && text.len() < 2000, "{text}");
    let report = report(&path);
    assert_eq!(report["biggest"][0]["key-is-cut"], true);
    assert_eq!(report["biggest"][1]["key"], r#"\x1b[2J\"\xff\xc2\x9b\n"#);
}

#[test]
fn a_file_that_is_damaged_or_no_snapshot_is_refused_with_the_cause() {
    let server = Make::Redis.start("--rdbcompression no");
    Keys::new("key", 100, 1000).write(&mut server.client(), "");
    let (path, refusal) = (saved(&server), |path: &Path| {
        let (status, output) = run(&mut inspect(path));
        assert!(status.code() == Some(1) && output.lines().count() == 1, "{status}: {output}");
        output
    });
    let sound = fs::read(&path).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() - 100] ^= 1;
    let files: [(&[u8], _); 5] = [
        (&flipped, "checksum"),
        (&sound[..50_000], "cut short"),
        (b"", "cut short"),
        (b"*1\r\n$4\r\nPING\r\n", "not an RDB file"),
        (b"REDIS0999\xff", "version 999"),
    ];
    for (bytes, cause) in files {
        fs::write(&path, bytes).unwrap();
        assert!(refusal(&path).contains(cause), "{cause}");
    }
    assert!(refusal(server.dir()).contains("not a regular file"));
    assert!(refusal(&server.dir().join("missing.rdb")).contains("missing.rdb: No such file"));
}
