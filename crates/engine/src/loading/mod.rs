//! Reading a snapshot into the keyspace.

use crate::context::Step;
use crate::executor::Executor;

#[derive(Default)]
pub(crate) struct Loading;

impl Loading {
    #[inline(always)]
    pub fn is_underway(&self) -> bool {
        false
    }
}

impl Executor {
    pub(crate) fn load_some(&mut self) -> Step {
        Step::Done
    }
}
