use crate::testing::Rig;

const HEALTHY: &str = "*1 *2 $8 findings *0";

/// In a transaction it does not wait for a thread to read the configuration.
fn examine(rig: &mut Rig, token: usize) -> String {
    rig.call_on(token, "MULTI\nMEMORY DOCTOR\nEXEC").strip_prefix("+OK +QUEUED ").unwrap().into()
}

fn overfill(rig: &mut Rig, prefix: &str, value: &str) {
    let sets: String = (0..3000).map(|number| format!("SET {prefix}:{number} {}\n", value.repeat(100))).collect();
    assert!(rig.call(&sets).contains("-OOM"));
}

#[test]
fn trouble_is_reported_while_it_is_recent_and_then_forgotten() {
    let mut rig = Rig::new("--maxmemory 2mb");
    assert_eq!(examine(&mut rig, 0), HEALTHY);
    overfill(&mut rig, "report", "0123456789");
    assert!(examine(&mut rig, 0).contains("critical $2 id $15 refusing-writes"));
    rig.call("FLUSHALL");
    rig.idle(10_000);
    assert!(examine(&mut rig, 0).contains("warning $2 id $15 refusing-writes"));
    rig.advance(300_000);
    assert_eq!(examine(&mut rig, 0), HEALTHY);
}

#[test]
fn a_user_is_shown_no_value_and_only_the_keys_clients_and_settings_that_it_may_see() {
    let mut rig = Rig::new("--maxmemory 2mb");
    rig.call("CLIENT SETNAME writer\nCONFIG SET timeout 77\nACL SETUSER u on nopass ~own:* +@all -@admin");
    rig.fill("MSET", 0..300, |number| format!("own:{number} {}", "secretword".repeat(100)));
    rig.call("SETRANGE hidden-blob 1100000 secretword");
    overfill(&mut rig, "hidden", "secretword");
    rig.call_on(1, "AUTH u x");
    let (whole, own) = (examine(&mut rig, 0), examine(&mut rig, 1));
    for hidden in ["hidden:*", "hidden-blob", "writer", "timeout"] {
        assert!(whole.contains(hidden) && !own.contains(hidden), "{hidden}\n{whole}\n{own}");
    }
    assert!(own.contains("own:*") && !whole.contains("secretword"), "{own}");
}

#[test]
fn others_are_served_meanwhile() {
    let (mut rig, mut turns) = (Rig::new(""), 0);
    rig.fill("MSET", 0..30_000, |number| format!("key:{number} v"));
    rig.call("ACL SETUSER default -config|diff");
    let reply = rig.call_while("MEMORY DOCTOR", |rig| turns += usize::from(rig.call("PING") == "+PONG"));
    assert!(reply == HEALTHY[3..] && turns > 2, "{reply} after {turns} turns");
}
