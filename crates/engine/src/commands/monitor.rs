//! `MONITOR`.

use resp::Args;

use crate::command::{Command, Flags};
use crate::context::Context;
use crate::error::{Error, Outcome};

pub(super) const COMMANDS: &[Command] = &[Command::new("monitor", 1, monitor)
    .flags(Flags::OPERATOR)
    .docs("", "Has this connection shown every command that runs, but those for operators.")];

/// As in Redis, a connection that is a monitor already gets no reply.
fn monitor(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    if cx.keys.in_transaction {
        return Err(Error::Said("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    }
    if !cx.session.is_monitor {
        cx.engine.monitors.join(cx.session);
        cx.reply.ok();
    }
    Ok(())
}
