//! One instance that several teams share, under key rules.

use super::cache;
use crate::support::{Client, Keys, MB, args};

const MEGABYTES: u64 = 8;

fn quota_used(client: &mut Client, pattern: &str) -> u64 {
    let rules = client.run("KEYRULE LIST");
    let rule = rules.items().iter().find(|rule| rule.items()[1].text() == pattern).expect("there is such a rule");
    rule.items().chunks(2).find(|pair| pair[0].text() == "quota-used").expect("it has a quota")[1].int() as u64
}

#[test]
fn a_flood_of_ten_times_the_memory_costs_no_lock_protected_key_or_key_of_another_tenant() {
    for policy in ["allkeys-adaptive", "allkeys-lru"] {
        let (server, mut client) = cache(MEGABYTES, policy);
        let [locks, settings, quiet, chosen] =
            [("lock", 100, 20), ("config", 2000, 200), ("quiet", 5000, 200), ("chosen", 100, 200)]
                .map(|(prefix, count, size)| Keys::new(prefix, count, size));
        locks.write(&mut client, "NX PX 240000");
        [&settings, &quiet, &chosen].iter().for_each(|keys| keys.write(&mut client, ""));
        client.pipeline(chosen.numbers.clone().map(|it| args!["BLESS", "SET", chosen.name(it), "NO-EVICT"]));
        for rule in ["config:* protect", "quiet:* quota 2mb", "loud:* quota 25%"] {
            client.ok(&format!("KEYRULE SET {rule}"));
        }
        let floods = ["loud", "page"].map(|prefix| Keys::new(prefix, (5 * MEGABYTES * MB / 500) as usize, 500));
        server.crowd(2, |number, client| floods[number].write(client, ""), |client| _ = settings.survivors(client));
        [&locks, &settings, &quiet, &chosen].iter().for_each(|keys| keys.assert_intact(&mut client));
        assert!((MB * 19 / 10..=2 * MB).contains(&quota_used(&mut client, "loud:*")), "{policy}");
        assert!(client.data_bytes() <= MEGABYTES * MB + MB / 16, "{policy}");
    }
}
