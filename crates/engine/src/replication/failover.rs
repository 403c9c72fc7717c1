//! `FAILOVER`: writers wait until a replica has caught up, and then the two change places.

use std::thread;
use std::time::Duration;

use config::Address;
use store::UnixMillis;
use tracing::{info, warn};

use super::{Replica, State};
use crate::engine::Engine;
use crate::error::{Error, Outcome};

const POLL: Duration = Duration::from_millis(2);

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Plan {
    /// Otherwise the first that catches up.
    pub successor: Option<Address>,
    pub deadline: Option<UnixMillis>,
    /// At the deadline it goes ahead rather than give up.
    pub force: bool,
}

pub(super) enum Failover {
    Waiting(Plan),
    /// The link asks its new primary to take over.
    Handing,
}

impl Replica {
    fn address(&self) -> Address {
        Address { host: self.host().into(), port: self.introduction.port }
    }
}

impl State {
    pub(super) fn abort_failover(&mut self, engine: &'static Engine, why: &str) {
        warn!("The failover has been given up: {why}");
        if let Some(Failover::Handing) = self.failover.take() {
            self.lead(engine);
        }
    }

    /// Returns whether the plan still has to wait.
    fn pursue(&mut self, engine: &'static Engine, plan: &Plan, is_paused: bool) -> bool {
        if !matches!(&self.failover, Some(Failover::Waiting(current)) if current == plan) {
            return false;
        }
        let end = engine.journal.with(|streams| streams.replicas.log.end());
        let has_caught_up =
            |replica: &Replica| Some(replica.progress.lock()).is_some_and(|it| it.is_online() && it.acked == end);
        let mut ready =
            self.replicas.iter().filter(|replica| is_paused && has_caught_up(replica)).map(|it| it.address());
        let is_late = plan.deadline.is_some_and(|deadline| deadline <= engine.host.now());
        let successor = ready.find(|address| plan.successor.as_ref().is_none_or(|wanted| wanted == address));
        match successor.or_else(|| plan.successor.clone().filter(|_| is_late && plan.force)) {
            Some(successor) => {
                info!("Failing over to {successor}");
                self.failover = Some(Failover::Handing);
                self.follow(engine, successor);
            }
            None if is_late => self.abort_failover(engine, "no replica caught up in time"),
            None => return true,
        }
        false
    }
}

impl Engine {
    pub(crate) fn is_failing_over(&self) -> bool {
        self.replication.state.lock().failover.is_some()
    }

    pub(crate) fn fail_over(&'static self, plan: Plan) -> Outcome {
        self.replication.change(|state| {
            let named = plan.successor.as_ref().map(|wanted| state.replicas.iter().find(|it| it.address() == *wanted));
            let refusal = match named {
                _ if state.failover.is_some() => "ERR FAILOVER already in progress.",
                _ if state.upstream.is_some() => "ERR FAILOVER is not valid when server is a replica.",
                _ if state.replicas.is_empty() => "ERR FAILOVER requires connected replicas.",
                _ if plan.force && (plan.deadline.is_none() || named.is_none()) => {
                    "ERR FAILOVER with force option requires both a timeout and target HOST and IP."
                }
                Some(None) => "ERR FAILOVER target HOST and PORT is not a replica.",
                Some(Some(replica)) if !replica.progress.lock().is_online() => {
                    "ERR FAILOVER target replica is not online."
                }
                _ => {
                    state.failover = Some(Failover::Waiting(plan.clone()));
                    return Ok(());
                }
            };
            Err(Error::Said(refusal))
        })?;
        let version = self.announce_change();
        self.spawn("failover", move || {
            while self.replication.change(|state| state.pursue(self, &plan, self.has_settled(version))) {
                thread::sleep(POLL);
            }
        });
        Ok(())
    }

    pub(crate) fn abort_failover(&'static self) -> Outcome {
        self.replication.change(|state| {
            state.failover.as_ref().ok_or(Error::Said("ERR No failover in progress."))?;
            state.abort_failover(self, "it was aborted");
            Ok(())
        })
    }

    /// For the primary that asks this replica to take over, and names the history that it has.
    pub(crate) fn take_over(&'static self, id: &[u8]) -> Outcome {
        self.replication.change(|state| {
            state.upstream.as_ref().ok_or(Error::Said("ERR PSYNC FAILOVER can't be sent to a master."))?;
            if !id.eq_ignore_ascii_case(state.id.as_bytes()) {
                return Err(Error::Said("ERR PSYNC FAILOVER replid must match my replid."));
            }
            state.lead(self);
            Ok(())
        })
    }
}
