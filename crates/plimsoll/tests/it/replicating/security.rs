//! Links with passwords, users and TLS.

use super::{PAIRS, assert_in_step, follow, start, syncs};
use crate::loading::contents::{add_every_type, add_small_things};
use crate::support::Make::{self, Plimsoll};
use crate::support::{Keys, Port, Server, wait_until};
use crate::tls::certificates::Authority;

#[test]
fn a_replica_gets_in_only_with_the_right_password() {
    for (primary, replica) in PAIRS {
        let (primary, replica) = (start(primary, "--requirepass secret"), start(replica, "--masterauth wrong"));
        let mut client = primary.client();
        client.run_all("AUTH secret; SET k v");
        follow(&replica, primary.port());
        wait_until("it has been refused", || client.info_number("acl_access_denied_auth") > 0);
        assert_eq!(replica.client().info("master_link_status").unwrap(), "down");
        replica.client().ok("CONFIG SET masterauth secret");
        assert_eq!(client.run_all("SET other v; WAIT 1 0")[1].int(), 1);
        assert_eq!(replica.client().run("DBSIZE").int(), 2);
    }
}

#[test]
fn a_replica_can_be_a_user_with_three_commands_and_its_own_users_do_not_bind_its_primary() {
    for (primary, replica) in PAIRS {
        let (primary, replica) = (start(primary, ""), start(replica, "--masteruser copier --masterauth secret"));
        let mut client = primary.client();
        client.ok("ACL SETUSER copier on >secret +psync +replconf +ping");
        replica.client().ok("ACL SETUSER default -@write");
        follow(&replica, primary.port());
        client.run_all("WAIT 1 0; SET k v");
        assert_in_step(&replica, &primary);
        assert!(client.run("CLIENT LIST TYPE replica").text().contains(" user=copier "));
    }
}

#[test]
fn a_stranger_cannot_sync() {
    let primary = start(Plimsoll, "--requirepass secret");
    for command in ["SYNC", "PSYNC ? -1", "REPLCONF listening-port 1"] {
        primary.client().refused(command, "NOAUTH ");
    }
}

fn with_tls(make: Make, authority: &Authority, flags: &str) -> (Server, Port) {
    let port = Port::claim();
    let files =
        authority.locate("--tls-cert-file @/server.crt --tls-key-file @/server.key --tls-ca-cert-file @/ca.crt");
    (start(make, &format!("--tls-port {} --tls-replication yes {files} {flags}", port.number)), port)
}

#[test]
fn full_and_partial_syncs_work_over_tls() {
    let authority = Authority::new();
    for ((primary, replica), diskless) in PAIRS.into_iter().zip(["yes"; 3]).chain([(PAIRS[0], "no")]) {
        let (primary, port) = with_tls(primary, &authority, &format!("--repl-diskless-sync {diskless}"));
        let (replica, own_port) = with_tls(replica, &authority, "");
        add_small_things(&primary);
        Keys::new("early", 1000, 60).write(&mut primary.client(), "");
        follow(&replica, port.number);
        assert_in_step(&replica, &primary);
        Keys::new("late", 100, 30_000).write(&mut primary.client(), "");
        assert_eq!(primary.client().run_all("INCR count; WAIT 1 0")[1].int(), 1);
        assert!(primary.client().info("slave0").unwrap().contains(&format!("port={},", own_port.number)));
        assert_eq!(primary.client().run("CLIENT KILL TYPE replica").int(), 1);
        add_every_type(&mut primary.client(), 7);
        assert_in_step(&replica, &primary);
        assert_eq!(syncs(&primary), [1, 1]);
    }
}

#[test]
fn a_replica_does_not_follow_a_primary_that_its_authority_has_not_signed() {
    let (ours, theirs) = (Authority::new(), Authority::new());
    let ((primary, port), (replica, _port)) =
        (with_tls(Plimsoll, &theirs, "--tls-auth-clients no"), with_tls(Plimsoll, &ours, ""));
    replica.client().ok("SET k v");
    follow(&replica, port.number);
    wait_until("the replica says why", || replica.logged("certificate") > 0);
    assert_eq!((syncs(&primary), replica.client().run("DBSIZE").int()), ([0, 0], 1));
}
