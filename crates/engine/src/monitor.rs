//! `MONITOR`: showing commands as they run.

use resp::Args;

use crate::client::Session;
use crate::command::Command;
use crate::context::Context;

#[derive(Default)]
pub(crate) struct Monitors;

impl Monitors {
    #[inline(always)]
    pub fn any(&self) -> bool {
        false
    }

    pub fn leave(&self, _session: &mut Session) {}
}

impl Context<'_> {
    /// Shows a call to the monitors, unless it is one for operators.
    pub fn show_to_monitors(&mut self, _command: &Command, _args: Args<'_>, _is_scripted: bool) {}
}
