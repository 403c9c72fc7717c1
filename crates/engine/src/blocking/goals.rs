//! `WAIT` and `WAITAOF`: waits for no key, which end as if they had timed out when enough has been acknowledged.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use resp::{Args, Reply};
use store::UnixMillis;

use super::{Ending, Wait, Waiter, Want};
use crate::context::Context;
use crate::engine::Engine;
use crate::error::{Error, Outcome};
use crate::journal::Mark;

#[derive(Clone, Copy)]
pub(crate) struct Goal {
    pub replicas: i64,
    /// For `WAITAOF`: whether this server's file is waited for too.
    pub local: Option<bool>,
}

impl Goal {
    /// Whether the local file has the changes up to a mark, and how many replicas do.
    fn standing(self, engine: &Engine, mark: Mark) -> (bool, usize) {
        (engine.appending.durable() >= Some(mark.file), engine.count_acks(mark.replicas, self.local.is_some()))
    }

    fn is_met(self, engine: &Engine, mark: Mark) -> bool {
        let (is_local, replicas) = self.standing(engine, mark);
        replicas as i64 >= self.replicas && (is_local || self.local != Some(true)) || self.is_hopeless(engine)
    }

    fn is_hopeless(self, engine: &Engine) -> bool {
        self.local == Some(true) && !engine.settings().appendonly
    }

    pub(super) fn reply(self, engine: &Engine, mark: Mark, reply: &mut Reply) -> Outcome {
        if self.is_hopeless(engine) {
            return Err(Error::Said("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled."));
        }
        let (is_local, replicas) = self.standing(engine, mark);
        if self.local.is_some() {
            reply.array(2);
            reply.count(is_local.into());
        }
        reply.count(replicas);
        Ok(())
    }
}

impl Context<'_> {
    /// The handler must return what this does.
    pub fn await_goal(&mut self, args: Args<'_>, goal: Goal, deadline: Option<UnixMillis>) -> Outcome {
        let (engine, mark) = (self.engine, self.keys.books.quill.mark);
        if self.may_not_block() || goal.is_met(engine, mark) {
            return goal.reply(engine, mark, self.reply);
        }
        let waiter = Waiter { goal: Some((goal, mark)), ..self.waiter(args, Want::default(), UnixMillis::NEVER) };
        let waiter = Arc::new(waiter);
        let outcome = self.sleep(waiter.clone(), deadline);
        let mut goals = engine.blocking.0.goals.lock();
        goals.push(Arc::downgrade(&waiter));
        engine.blocking.0.has_goals.store(true, SeqCst);
        drop(goals);
        if goal.replicas > 0 {
            engine.ask_for_acks();
        }
        // It may have been met just now.
        engine.review_goal(&waiter);
        outcome
    }
}

impl Engine {
    /// Follows an acknowledgement, a sync or a change of the settings.
    pub(crate) fn review_goals(&self) {
        if self.blocking.0.has_goals.load(SeqCst) {
            let mut goals = self.blocking.0.goals.lock();
            goals.retain(|waiter| Weak::upgrade(waiter).is_some_and(|waiter| !self.review_goal(&waiter)));
            self.blocking.0.has_goals.store(!goals.is_empty(), SeqCst);
        }
    }

    /// Returns whether the wait is over.
    fn review_goal(&self, waiter: &Waiter) -> bool {
        let is_met = waiter.goal.is_some_and(|(goal, mark)| goal.is_met(self, mark));
        let mut wait = waiter.client.wait.lock();
        if is_met && waiter.is_pending(&wait) {
            *wait = Wait::Ended(Ending::TimedOut);
            self.poke(&waiter.client);
        }
        is_met
    }
}
