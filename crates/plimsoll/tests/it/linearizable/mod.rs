//! Histories of many clients on eight workers are linearizable: each request seems to take effect at one instant
//! between its sending and its reply, by one clock.
//!
//! `PLIMSOLL_SEEDS` and `PLIMSOLL_SEED` work as in the differential test. A seed fixes the requests but not their
//! order, so a failure prints its history.

mod history;
mod link;
mod model;
mod player;
mod workload;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;

use self::history::{Moment, Request, TEAM, check};
use self::link::{Fault, Link};
use self::model::{LARGE_SET, LARGE_SET_MEMBERS};
use self::workload::Workload;
use crate::differential::seeds;
use crate::support::{Client, Keys, Server, Value, args, repeat_during, wait_for_fall, wait_until};

const WORKERS: usize = 8;
const TEAMS: usize = 4;
/// A history has so many requests from each client. The checker's memory is quadratic in its length.
const REQUESTS: usize = 40;
/// Enough that the table of each of the 128 shards outgrows one segment.
const BALLAST: usize = 400_000;
const BALLAST_VALUE_BYTES: usize = 40;

fn server(flags: &str) -> Server {
    // On an overloaded machine any script can take seconds.
    let server = Server::with(&format!("--threads {WORKERS} --busy-reply-threshold 600000 {flags}"));
    let members = (0..LARGE_SET_MEMBERS).flat_map(|number| args![format!("member{number}")]);
    server.client().call(&args!["SADD", LARGE_SET].into_iter().chain(members).collect::<Vec<_>>());
    server
}

/// What a team did with one set of keys.
struct Round {
    requests: Vec<Vec<Request>>,
    workers: BTreeSet<String>,
}

/// Clients that share keys. They take new ones for each round, so that each is a short history of its own.
struct Team {
    links: Vec<Link>,
    random: fastrand::Rng,
}

impl Team {
    fn new(server: &Server, seed: u64, fault: Option<Fault>) -> Team {
        let links = server.clients(TEAM).into_iter().map(|client| Link::new(client, fault)).collect();
        Team { links, random: fastrand::Rng::with_seed(seed) }
    }

    fn play(&mut self) -> Round {
        let prefix = format!("{:x}:", self.random.u64(..1 << 48));
        let requests = thread::scope(|scope| {
            let start = |link| {
                let workload = Workload::new(self.random.u64(..), prefix.clone());
                scope.spawn(move || player::play(link, workload, REQUESTS))
            };
            let players: Vec<_> = self.links.iter_mut().map(start).collect();
            players.into_iter().map(|player| player.join().unwrap()).collect()
        });
        let worker = |link: &mut Link| {
            link.client.run("CLIENT INFO").text().split(' ').find(|pair| pair.starts_with("io-thread=")).unwrap().into()
        };
        Round { requests, workers: self.links.iter_mut().map(worker).collect() }
    }
}

impl Round {
    fn all(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().flatten()
    }

    /// Whether a `BLPOP` was given an element that nobody had sent yet when it was sent itself.
    fn has_served_waiter(&self) -> bool {
        self.all().any(|pop| match (&pop.commands[..], &pop.replies[..]) {
            ([command], [Value::Array(popped)]) if command.starts_with("BLPOP") => self
                .all()
                .any(|push| push.began.order > pop.began.order && push.commands[0].ends_with(popped[1].text())),
            _ => false,
        })
    }
}

fn table_bytes(client: &mut Client) -> i64 {
    let stats = client.run("MEMORY STATS");
    stats.items().chunks(2).find(|pair| pair[0].text() == "overhead.db.hashtable.lut").unwrap()[1].int()
}

/// Makes the server's background work happen under the teams' feet.
struct Upheaval<'a> {
    client: Client,
    rounds: &'a Mutex<Vec<Round>>,
}

impl Upheaval<'_> {
    /// Does `work`, and says whether any request began and ended meanwhile.
    fn overlaps(&mut self, work: impl FnOnce(&mut Client)) -> bool {
        let began = Moment::now().order;
        work(&mut self.client);
        let ended = Moment::now().order;
        let has_round_since = || {
            let rounds = self.rounds.lock().unwrap();
            rounds.last().is_some_and(|round| round.all().any(|it| it.began.order > ended))
        };
        wait_until("a round has ended", has_round_since);
        let is_within = |it: &Request| began < it.began.order && it.ended.order < ended;
        self.rounds.lock().unwrap().iter().flat_map(Round::all).any(is_within)
    }

    fn grow(&mut self, ballast: &Keys) {
        let before = table_bytes(&mut self.client);
        assert!(self.overlaps(|client| ballast.write(client, "")));
        assert!(table_bytes(&mut self.client) > before + 4 * BALLAST as i64, "the tables have not grown");
    }

    fn save(&mut self) {
        let save = |client: &mut Client| {
            assert_eq!(client.run("BGSAVE"), Value::status("Background saving started"));
            wait_until("the save has ended", || client.info_number("rdb_bgsave_in_progress") == 0);
        };
        wait_until("a request is made during a save", || self.overlaps(save));
        assert!(self.client.info_number("rdb_saves") > 0);
        assert_eq!(self.client.info("rdb_last_bgsave_status").unwrap(), "ok");
    }

    /// Every other key stays, so no page falls free unless keys are moved.
    fn compact(&mut self, ballast: &Keys) {
        let deletions: Vec<_> = ballast.each("DEL", "").step_by(2).collect();
        let mut overlaps = false;
        for stage in deletions.chunks(deletions.len() / 4) {
            stage.chunks(2000).for_each(|pipeline| drop(self.client.pipeline(pipeline)));
            overlaps |= self.overlaps(|client| client.ok("MEMORY PURGE"));
        }
        assert!(overlaps, "no request was made during compaction");
        let holes = (deletions.len() * BALLAST_VALUE_BYTES) as u64;
        wait_for_fall("mem_slack", holes * 3 / 4, || self.client.info_number("mem_slack"));
    }

    fn await_waits_and_deaths(&mut self) {
        for field in ["blocked_clients", "expired_keys", "expired_subkeys"] {
            wait_until(&format!("there are {field}"), || self.client.info_number(field) > 0);
        }
        wait_until("a waiter is served", || self.rounds.lock().unwrap().iter().any(Round::has_served_waiter));
    }
}

#[test]
fn histories_are_linearizable_during_growth_snapshots_and_compaction() {
    for seed in seeds(1) {
        let server =
            server(["", "--io-backend epoll --appendonly yes --auto-aof-rewrite-percentage 0"][seed as usize % 2]);
        let (rounds, ballast) = (&Mutex::new(Vec::new()), Keys::new("ballast", BALLAST, BALLAST_VALUE_BYTES));
        let teams = (0..TEAMS as u64).map(|number| {
            let mut team = Team::new(&server, seed << 8 | number, None);
            move || {
                let round = team.play();
                rounds.lock().unwrap().push(round);
                Some(())
            }
        });
        repeat_during(teams, || {
            let mut upheaval = Upheaval { client: server.client(), rounds };
            upheaval.grow(&ballast);
            upheaval.save();
            upheaval.compact(&ballast);
            upheaval.await_waits_and_deaths();
        });
        assert_eq!(ballast.survivors(&mut server.client()), BALLAST / 2);
        let rounds = rounds.lock().unwrap();
        assert_eq!(rounds.iter().flat_map(|round| &round.workers).collect::<BTreeSet<_>>().len(), WORKERS);
        let failures: Vec<_> = rounds.iter().filter_map(|round| check(&round.requests).err()).collect();
        let (histories, requests) = (rounds.len(), rounds.iter().flat_map(Round::all).count());
        println!("PLIMSOLL_SEED={seed} made {requests} requests in {histories} histories");
        if let Some(first) = failures.first() {
            panic!(
                "No order explains {} of them. In the first, none gets past the marked request:\n{first}",
                failures.len()
            );
        }
    }
}

#[test]
fn the_check_catches_faults_that_are_planted_between_the_clients_and_the_server() {
    let server = server("");
    let faults = [Fault::SplitTransactions, Fault::SplitReads, Fault::StaleReads, Fault::LateExpiry];
    for (seed, fault) in (0..).zip(faults) {
        let mut team = Team::new(&server, seed, Some(fault));
        wait_until(&format!("{fault:?} is caught"), || check(&team.play().requests).is_err());
    }
}
