//! Money that moves between accounts. A sum that changes shows a transaction that was applied in part.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;

use super::{Client, Server, Value, args, repeat_during, wait_until};

const ACCOUNTS: usize = 2000;
const OPENING_BALANCE: i64 = 1000;
const TELLERS: usize = 3;
const TRANSFERS_IN_A_PIPELINE: usize = 5;
const SCRIPT: &str = "redis.call('DECRBY', KEYS[1], ARGV[1]) redis.call('INCRBY', KEYS[2], ARGV[1]) \
    return {0, 0, redis.call('INCR', KEYS[3])}";

/// Each teller counts its transfers in a key, and remembers here the last count that it was told.
pub struct Ledger([AtomicI64; TELLERS]);

fn account(number: usize) -> String {
    format!("account:{number}")
}

fn tally(teller: usize) -> String {
    format!("tally:{teller}")
}

impl Ledger {
    pub fn open(server: &Server) -> Self {
        let accounts = (0..ACCOUNTS).map(|number| args!["SET", account(number), OPENING_BALANCE]);
        server.client().pipeline(accounts.chain((0..TELLERS).map(|teller| args!["SET", tally(teller), 0])));
        Self(Default::default())
    }

    /// Makes transfers while `act` runs, or until the server has gone.
    pub fn during<T>(&self, server: &Server, seed: u64, act: impl FnOnce() -> T) -> T {
        let tellers = (0..TELLERS).map(|teller| {
            let (mut client, mut random) = (server.client(), Rng::with_seed(seed << 8 | teller as u64));
            move || self.transfer(teller, &mut client, &mut random)
        });
        repeat_during(tellers, || {
            self.await_transfers(1);
            act()
        })
    }

    fn transfer(&self, teller: usize, client: &mut Client, random: &mut Rng) -> Option<()> {
        let one = |_| {
            let [from, to] = [(); 2].map(|()| account(random.usize(..ACCOUNTS)));
            let (amount, tally) = (random.i64(1..100), tally(teller));
            if random.bool() {
                return vec![args!["EVAL", SCRIPT, 3, from, to, tally, amount]];
            }
            let moves = [args!["DECRBY", from, amount], args!["INCRBY", to, amount], args!["INCR", tally]];
            [&[args!["MULTI"]], &moves[..], &[args!["EXEC"]]].concat()
        };
        for _ in 0..client.send((0..TRANSFERS_IN_A_PIPELINE).flat_map(one)).ok()? {
            if let Value::Array(results) = client.try_read().ok()?? {
                self.0[teller].store(results[2].int(), Relaxed);
            }
        }
        Some(())
    }

    #[track_caller]
    pub fn await_transfers(&self, more: i64) {
        let total = || self.0.iter().map(|count| count.load(Relaxed)).sum::<i64>();
        let goal = total() + more;
        wait_until("there are more transfers", || total() >= goal);
    }

    #[track_caller]
    pub fn assert_balanced(&self, server: &Server) {
        let read_all = args!["MGET"].into_iter().chain((0..ACCOUNTS).map(|number| account(number).into()));
        let balances = server.client().call(&read_all.collect::<Vec<_>>());
        assert_eq!(balances.items().iter().map(number_in).sum::<i64>(), OPENING_BALANCE * ACCOUNTS as i64);
    }

    /// The server has every transfer that was acknowledged, and no half of any.
    #[track_caller]
    pub fn assert_complete(&self, server: &Server) {
        self.assert_balanced(server);
        for (teller, acknowledged) in self.0.iter().map(|count| count.load(Relaxed)).enumerate() {
            let kept = number_in(&server.client().call(&args!["GET", tally(teller)]));
            assert!(kept >= acknowledged, "{kept} transfers are kept, of {acknowledged} that were acknowledged");
        }
    }
}

#[track_caller]
fn number_in(reply: &Value) -> i64 {
    reply.text().parse().unwrap()
}
