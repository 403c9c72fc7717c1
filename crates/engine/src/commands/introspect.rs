use crate::command::{Command, TABLE};
use crate::context::Context;
use crate::error::Outcome;

pub(super) const COMMANDS: &[Command] = &[];

/// Answers `HELP` for the container of this name.
pub(super) fn reply_help(cx: &mut Context<'_>, container: &str) -> Outcome {
    let subcommands = TABLE.named(container.as_bytes()).map_or(&[][..], |command| command.subcommands);
    cx.reply.array(1 + 2 * subcommands.len());
    cx.reply.status(&format!("{} takes one of these subcommands:", container.to_uppercase()));
    for sub in subcommands {
        cx.reply.status(format!("{} {}", sub.name[container.len() + 1..].to_uppercase(), sub.syntax).trim_end());
        cx.reply.status(&format!("    {}", sub.summary));
    }
    Ok(())
}
