//! `COMMAND` and `HELP`: what the table says about itself.

mod keys;
#[cfg(test)]
mod reference;
mod syntax;

use resp::{Args, Reply};

use super::arguments::is;
use crate::acl::category;
use crate::command::{Categories, Command, Flags, Handler, TABLE, flags};
use crate::context::Context;
use crate::error::{Error, Outcome, excerpt};

const UNORDERED: &[&str] = &["nondeterministic_output_order"];

const fn declare(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(flags!(Flags: LOADING STALE)).categories(Categories::CONNECTION)
}

pub(super) const COMMANDS: &[Command] = &[Command {
    subcommands: SUBCOMMANDS,
    ..declare("command", -1, info).tips(UNORDERED).docs("", "Gives COMMAND INFO for every command.")
}];

const SUBCOMMANDS: &[Command] = &[
    declare("command|count", 2, count).docs("", "Counts the commands, leaving out subcommands."),
    declare("command|info", -2, info)
        .tips(UNORDERED)
        .docs("[name ...]", "Gives the arity, flags and key positions of these commands, or of all."),
    declare("command|docs", -2, docs)
        .tips(UNORDERED)
        .docs("[name ...]", "Gives the summary and arguments of these commands, or of all."),
    declare("command|list", -2, list)
        .tips(UNORDERED)
        .docs("[FILTERBY <MODULE name|ACLCAT category|PATTERN pattern>]", "Names the commands and subcommands."),
    declare("command|getkeys", -3, keys::getkeys)
        .docs("command [argument ...]", "Picks out the keys of a command without running it."),
    declare("command|getkeysandflags", -3, keys::getkeysandflags)
        .docs("command [argument ...]", "Picks out the keys of a command, with what it would do to each."),
    help_for("command|help", |cx, _| reply_help(cx, "command")).categories(Categories::CONNECTION),
];

/// Declares a container's `HELP`.
pub(super) const fn help_for(name: &'static str, handler: Handler) -> Command {
    Command::new(name, 2, handler).flags(flags!(Flags: LOADING STALE)).docs("", "Lists these subcommands.")
}

/// Answers `HELP` for the container of this name.
pub(super) fn reply_help(cx: &mut Context<'_>, container: &str) -> Outcome {
    reply_help_on(cx, container, TABLE.named(container.as_bytes()).map_or(&[], |command| command.subcommands))
}

pub(super) fn reply_help_on(cx: &mut Context<'_>, container: &str, subcommands: &[Command]) -> Outcome {
    cx.reply.array(1 + 2 * subcommands.len());
    cx.reply.status(&format!("{} <subcommand> is one of these:", container.to_uppercase()));
    for sub in subcommands {
        cx.reply.status(&sub.usage()[container.len() + 1..]);
        cx.reply.status(&format!("    {}", sub.summary));
    }
    Ok(())
}

/// Redis's error for a subcommand that it finds fault with only after dispatch.
pub(super) fn misused(container: &str, subcommand: &[u8]) -> Error {
    let advice = format!("'. Try {} HELP.", container.to_uppercase());
    let preamble = b"ERR unknown subcommand or wrong number of arguments for '";
    Error::quoting(&[preamble, excerpt(subcommand, 128), advice.as_bytes()])
}

fn count(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.count(TABLE.commands.len());
    Ok(())
}

/// The commands that these words name, or all if there are no words.
fn chosen(names: Args<'_>) -> Vec<Option<&'static Command>> {
    if names.is_empty() {
        TABLE.commands.iter().map(Some).collect()
    } else {
        names.iter().map(|name| TABLE.find(name)).collect()
    }
}

fn info(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let commands = chosen(args.skip(2));
    cx.reply.array(commands.len());
    for command in commands {
        match command {
            Some(command) => reply_info(cx.reply, command),
            None => cx.reply.null(),
        }
    }
    Ok(())
}

fn reply_flags(reply: &mut Reply, names: impl Iterator<Item = impl AsRef<str>>) {
    let names: Vec<_> = names.collect();
    reply.set(names.len());
    names.iter().for_each(|name| reply.status(name.as_ref()));
}

fn reply_words(reply: &mut Reply, words: &[&str]) {
    words.iter().for_each(|word| reply.bulk(word.as_bytes()));
}

fn reply_info(reply: &mut Reply, command: &Command) {
    let ranges = keys::ranges(command);
    reply.array(10);
    reply.bulk(command.name.as_bytes());
    reply.integer(command.arity.into());
    reply_flags(reply, (command.flags & Flags::OF_REDIS).iter_names().map(|(name, _)| name.to_lowercase()));
    keys::extent(&ranges).into_iter().for_each(|figure| reply.integer(figure));
    reply_flags(reply, command.categories.iter_names().map(|(name, _)| format!("@{}", name.to_lowercase())));
    reply.set(command.tips.len());
    reply_words(reply, command.tips);
    reply.set(ranges.len());
    ranges.iter().for_each(|range| range.reply(reply));
    match command.subcommands.len() {
        0 => reply.set(0),
        count => reply.array(count),
    }
    command.subcommands.iter().for_each(|sub| reply_info(reply, sub));
}

fn docs(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    reply_docs(cx.reply, chosen(args.skip(2)).into_iter().flatten().collect());
    Ok(())
}

fn reply_docs(reply: &mut Reply, commands: Vec<&Command>) {
    reply.map(commands.len());
    for command in commands {
        let arguments = syntax::parse(command.syntax);
        reply.bulk(command.name.as_bytes());
        reply.map(2 + usize::from(!arguments.is_empty()) + usize::from(!command.subcommands.is_empty()));
        reply_words(reply, &["summary", command.summary, "group", command.group]);
        if !arguments.is_empty() {
            syntax::reply_arguments(reply, &arguments, &mut keys::range_of_each_key(command));
        }
        if !command.subcommands.is_empty() {
            reply.bulk(b"subcommands");
            reply_docs(reply, command.subcommands.iter().collect());
        }
    }
}

fn list(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut commands = TABLE.all.clone();
    if args.len() > 2 {
        if args.len() != 5 || !is(&args[2], "filterby") {
            return Err(Error::Syntax);
        }
        match (&args[3], &args[4]) {
            (filter, _) if is(filter, "module") => commands.clear(),
            (filter, name) if is(filter, "aclcat") => {
                let wanted = category(name).unwrap_or(Categories::empty());
                commands.retain(|command| command.categories.intersects(wanted));
            }
            (filter, pattern) if is(filter, "pattern") => {
                commands.retain(|command| resp::glob_matches(pattern, command.name.as_bytes(), true));
            }
            _ => return Err(Error::Syntax),
        }
    }
    cx.reply.array(commands.len());
    commands.iter().for_each(|command| cx.reply.bulk(command.name.as_bytes()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn info_shows_derived_categories_and_none_of_plimsolls_own_flags() {
        let info = Rig::new("").call("COMMAND INFO GET nosuch");
        let start = "*2 *10 $3 get :2 *2 +readonly +fast :1 :1 :1 *3 +@read +@string +@fast *0 *1 *6";
        assert!(info.starts_with(start) && info.ends_with("*0 $-1"), "{info}");
    }

    #[test]
    fn docs_skip_unknown_names_and_find_subcommands() {
        let docs = Rig::new("").call("COMMAND DOCS nosuch Config|Get config|get|x");
        assert!(docs.starts_with("*2 $10 config|get *6 $7 summary") && docs.ends_with("*1 +multiple"), "{docs}");
    }

    #[test]
    fn list_filters_by_category_and_by_pattern() {
        let mut rig = Rig::new("");
        assert!(rig.call("COMMAND LIST FILTERBY ACLCAT transaction").starts_with("*5 $5 multi"));
        assert_eq!(rig.call("COMMAND LIST FILTERBY PATTERN SLOWLOG|L*"), "*1 $11 slowlog|len");
    }

    #[test]
    fn help_gives_each_subcommand_with_its_syntax() {
        assert!(Rig::new("").call("CONFIG HELP").contains("+GET pattern [pattern ...] +    Gives the settings"));
    }
}
