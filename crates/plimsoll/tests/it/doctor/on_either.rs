//! What happens on Redis and on Plimsoll alike, where the same checks must find it from different evidence.

use super::{HOSTILE, await_finding, examine, fill, grow, write_spread};
use crate::support::{Keys, Make, args};

const BOTH: [Make; 2] = [Make::Redis, Make::Plimsoll];

#[test]
fn a_limit_above_the_host_is_brought_down_to_it() {
    for (make, severity) in BOTH.into_iter().zip(["warning", "notice"]) {
        let server = make.start("--maxmemory 100000gb");
        examine(&server).has(severity, "limit-too-high").mend(&server, "CONFIG SET maxmemory");
        examine(&server).lacks("limit-too-high");
    }
}

#[test]
fn a_server_that_is_full_under_noeviction_names_the_policy_and_the_keys() {
    for make in [Make::Redis, Make::Valkey, Make::Plimsoll] {
        let server = make.start("--maxmemory 8mb");
        let mut client = server.client();
        Keys::new("user", 500, 100).write(&mut client, "");
        fill(&mut client, b"report");
        let finding = examine(&server).has("critical", "refusing-writes");
        finding.names("maxmemory-policy noeviction").names("\"report:*\"").mend(&server, "CONFIG SET maxmemory 1");
        client.ok("SET k v");
        examine(&server).lacks("refusing-writes");
    }
}

#[test]
fn a_server_that_is_nearly_full_under_noeviction_is_warned() {
    for make in BOTH {
        let server = make.start("");
        let mut client = server.client();
        Keys::new("order", 8000, 1000).write(&mut client, "");
        let limit = client.data_bytes() * 100 / 94;
        client.ok(&format!("CONFIG SET maxmemory {limit}"));
        examine(&server).has("warning", "filling-up").names("\"order:*\"").mend(&server, "CONFIG SET maxmemory");
        examine(&server).lacks("filling-up");
    }
}

#[test]
fn keys_without_a_ttl_that_crowd_out_a_cache_are_named_and_the_remedy_removes_none() {
    for (make, command) in BOTH.into_iter().zip(["SCAN 0 MATCH", "NOTTL EXPIRE 86400 DRYRUN"]) {
        let server = make.start("--maxmemory 8mb --maxmemory-policy volatile-lru");
        let mut client = server.client();
        write_spread(&mut client, &Keys::new("page", 2000, 1000));
        fill(&mut client, b"cart\x1b\"$(x)\xff*");
        let (report, keys) = (examine(&server), client.run("DBSIZE"));
        report.has("critical", "refusing-writes").names("only unprotected keys that have a TTL");
        let finding = report.has("warning", "keys-without-ttl");
        let listed = finding.names(r#""cart\x1b\"\x24(x)\xff\\*:*""#).mend(&server, command);
        assert!(listed.contains(r#""cart\x1b\"$(x)\xff*:"#), "{listed}");
        assert_eq!(client.run("DBSIZE"), keys);
        assert!(client.info("db0").unwrap().contains("expires=0"));
    }
}

#[test]
fn a_key_that_takes_much_of_the_limit_is_named() {
    for (make, command) in BOTH.into_iter().zip(["lazyfree-lazy-eviction yes", "max-size"]) {
        let server = make.start("--maxmemory 6mb");
        let mut client = server.client();
        Keys::new("small", 1000, 100).write(&mut client, "");
        grow(&mut client, "RPUSH", HOSTILE, 250_000);
        let finding = await_finding(&server, "", "warning", "big-keys");
        finding.names(r#""\x1b[2J\"\x24(x)'\xff\r\n*[a" in database 0: list"#).mend(&server, command);
        if make == Make::Plimsoll {
            assert!(!client.call(&args!["KEYRULE", "EXPLAIN", HOSTILE]).items().is_empty());
            examine(&server).lacks("big-keys");
        }
    }
}

#[test]
fn large_json_values_are_named_and_other_large_values_are_not() {
    let document = format!("[{}0]", r#"{"name":"anything","price":100},"#.repeat(600));
    for make in BOTH {
        let server = make.start("--maxmemory 8mb --maxmemory-policy allkeys-lru");
        let mut client = server.client();
        Keys::new("image", 500, 20_000).write(&mut client, "");
        examine(&server).lacks("large-documents");
        client.ok("FLUSHALL");
        let write = |client: &mut crate::support::Client| {
            (0..500).for_each(|number| _ = client.call(&args!["SET", format!("catalogue:{number}"), document]));
        };
        write(&mut client);
        let finding = await_finding(&server, "", "notice", "large-documents");
        finding.names("\"catalogue:*\"");
        if make == Make::Plimsoll {
            finding.mend(&server, "KEYRULE SET \"catalogue:*\" compress");
            write(&mut client);
            assert!(client.data_bytes() < 2 << 20);
            examine(&server).lacks("large-documents");
        }
    }
}

#[test]
fn keys_that_will_expire_together_are_foreseen() {
    for make in BOTH {
        let server = make.start("");
        let (mut client, keys) = (server.client(), Keys::new("price", 15_000, 20));
        write_spread(&mut client, &Keys::new("page", 3000, 20));
        keys.write(&mut client, "EX 3000");
        let finding = await_finding(&server, "", "warning", "expiry-wave");
        finding.names("\"price:*\"").names("In 4");
        if make == Make::Plimsoll {
            finding.mend(&server, "KEYRULE SET \"price:*\" ttl-jitter 10");
            keys.write(&mut client, "EX 3000");
            examine(&server).lacks("expiry-wave");
        }
    }
}
