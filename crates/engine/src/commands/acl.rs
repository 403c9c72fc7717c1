//! `ACL`.

use data_encoding::HEXLOWER;
use resp::{Args, Reply};

use super::arguments::{integer, is};
use super::configure::write_to_disk;
use super::introspect::{help_for, misused, reply_help};
use crate::acl::{Selector, category};
use crate::command::{Categories, Command, Flags, Handler, TABLE, flags, tips};
use crate::context::Context;
use crate::error::{Error, Outcome, excerpt};

const DEFAULT_PASSWORD_BITS: i64 = 256;
const MAX_PASSWORD_BITS: i64 = 4096;
const DEFAULT_LOG_ENTRIES: i64 = 10;

const FOR_ANYBODY: Flags = flags!(Flags: NOSCRIPT LOADING STALE);
const CONFIDENTIAL: Flags = Flags::OPERATOR.union(Flags::SECRET);

const fn declare(name: &'static str, arity: i32, handler: Handler, flags: Flags) -> Command {
    Command::new(name, arity, handler).flags(flags)
}

pub(super) const COMMANDS: &[Command] =
    &[Command::container("acl", SUBCOMMANDS).docs("", "Manages users and what they may do.")];

const SUBCOMMANDS: &[Command] = &[
    declare("acl|cat", -2, cat, FOR_ANYBODY).docs("[category]", "Names the categories, or the commands in one."),
    declare("acl|deluser", -3, deluser, CONFIDENTIAL)
        .tips(tips::ON_ALL_NODES)
        .docs("username [username ...]", "Deletes users, and closes their connections."),
    declare("acl|dryrun", -4, dryrun, CONFIDENTIAL)
        .docs("username command [argument ...]", "Tells whether a user may make a call, without making it."),
    declare("acl|genpass", -2, genpass, FOR_ANYBODY).docs("[bits]", "Makes a random password, of 256 bits by default."),
    declare("acl|getuser", 3, getuser, CONFIDENTIAL).docs("username", "Gives a user's flags, hashes and rules."),
    declare("acl|list", 2, list, Flags::OPERATOR).docs("", "Gives every user as a line of an ACL file."),
    declare("acl|load", 2, load, Flags::OPERATOR)
        .docs("", "Replaces all users with those of the ACL file, unless it has a mistake."),
    declare("acl|log", -2, log, Flags::OPERATOR).docs("[count|RESET]", "Gives the latest denials, or forgets them."),
    declare("acl|save", 2, save, Flags::OPERATOR)
        .tips(tips::ON_ALL_NODES)
        .docs("", "Writes the users to the ACL file."),
    declare("acl|setuser", -3, setuser, CONFIDENTIAL)
        .tips(tips::ON_ALL_NODES)
        .docs("username [rule ...]", "Creates or changes a user by all of these rules, or by none."),
    declare("acl|users", 2, users, Flags::OPERATOR).docs("", "Names the users."),
    declare("acl|whoami", 2, whoami, FOR_ANYBODY).docs("", "Names this connection's user."),
    help_for("acl|help", |cx, _| reply_help(cx, "acl")),
];

fn reply_list(reply: &mut Reply, items: impl Iterator<Item = impl AsRef<[u8]>>) {
    let items: Vec<_> = items.collect();
    reply.array(items.len());
    items.iter().for_each(|item| reply.bulk(item.as_ref()));
}

/// The one word that may follow a subcommand.
fn optional(args: Args<'_>) -> Outcome<Option<&[u8]>> {
    if args.len() > 3 { Err(misused("acl", &args[1])) } else { Ok(args.get(2)) }
}

/// An error that has a client's word in quotes.
fn naming(before: &str, word: &[u8], after: &str) -> Error {
    Error::quoting(&[before.as_bytes(), b" '", excerpt(word, 128), b"'", after.as_bytes()])
}

fn cat(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if let Some(name) = optional(args)? {
        let wanted = category(name).ok_or_else(|| naming("ERR Unknown category", name, ""))?;
        let members = TABLE.all.iter().filter(|command| command.categories.contains(wanted));
        reply_list(cx.reply, members.map(|command| command.name));
    } else {
        reply_list(cx.reply, Categories::all().iter_names().map(|(name, _)| name.to_lowercase()));
    }
    Ok(())
}

fn setuser(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.set_user(&args[2], args.skip(3).iter())?;
    cx.reply.ok();
    Ok(())
}

fn deluser(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let count = cx.delete_users(args.skip(2).iter())?;
    cx.reply.count(count);
    Ok(())
}

fn getuser(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let Some(user) = cx.engine.acl.user(&args[2]) else {
        cx.reply.null();
        return Ok(());
    };
    let (reply, flags) = (&mut *cx.reply, user.flags());
    reply.map(6);
    reply.bulk(b"flags");
    reply.set(flags.len());
    flags.iter().for_each(|flag| reply.bulk(flag.as_bytes()));
    reply.bulk(b"passwords");
    reply_list(reply, user.passwords.hashes());
    reply_parts(reply, &user.root);
    reply.bulk(b"selectors");
    reply.array(user.selectors.len());
    for selector in &user.selectors {
        reply.map(3);
        reply_parts(reply, selector);
    }
    Ok(())
}

fn reply_parts(reply: &mut Reply, selector: &Selector) {
    for (heading, rules) in selector.parts() {
        reply.bulk(heading.as_bytes());
        reply.bulk(&rules);
    }
}

fn list(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    reply_list(cx.reply, cx.engine.acl.users().iter().map(|user| [b"user ", &user.describe()[..]].concat()));
    Ok(())
}

fn users(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    reply_list(cx.reply, cx.engine.acl.users().iter().map(|user| &user.name));
    Ok(())
}

fn whoami(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.bulk(&cx.session.client.login.user_name());
    Ok(())
}

fn dryrun(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let user = cx.engine.acl.user(&args[2]).ok_or_else(|| naming("ERR User", &args[2], " not found"))?;
    let call = args.skip(3);
    let command = cx.engine.table.resolve(call).ok_or_else(|| naming("ERR Command", &call[0], " not found"))?;
    if !command.accepts(call.len()) {
        return Err(Error::Arity(command.name));
    }
    match user.check(command, call) {
        Ok(()) => cx.reply.ok(),
        Err(denial) => cx.reply.bulk(&denial.explain(&user, command, call)),
    }
    Ok(())
}

fn genpass(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let bits = optional(args)?.map_or(Ok(DEFAULT_PASSWORD_BITS), integer)?;
    if !(1..=MAX_PASSWORD_BITS).contains(&bits) {
        return Err(Error::other(format_args!(
            "ACL GENPASS argument must be the number of bits for the output password, a positive number up to \
             {MAX_PASSWORD_BITS}"
        )));
    }
    let mut bytes = vec![0; (bits as usize).div_ceil(8)];
    getrandom::fill(&mut bytes).map_err(|error| Error::other(format_args!("can't get random bytes: {error}")))?;
    cx.reply.bulk(&HEXLOWER.encode(&bytes).as_bytes()[..(bits as usize).div_ceil(4)]);
    Ok(())
}

fn log(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (word, reply, mut log) = (optional(args)?, &mut *cx.reply, cx.engine.acl.log.lock());
    if word.is_some_and(|word| is(word, "reset")) {
        log.entries.clear();
        reply.ok();
        return Ok(());
    }
    let entries = log.entries.iter().take(word.map_or(Ok(DEFAULT_LOG_ENTRIES), integer)?.max(0) as usize);
    reply.array(entries.len());
    for entry in entries {
        let event = &entry.event;
        reply.map(10);
        reply.bulk(b"count");
        reply.count(entry.count);
        ["reason", event.reason.name(), "context", event.context].iter().for_each(|word| reply.bulk(word.as_bytes()));
        [b"object", &*event.object, b"username", &*event.user].iter().for_each(|word| reply.bulk(word));
        reply.bulk(b"age-seconds");
        reply.double(cx.keys.now.since(entry.updated).max(0) as f64 / 1000.0);
        reply.bulk(b"client-info");
        reply.bulk(&entry.client_info);
        reply.bulk(b"entry-id");
        reply.count(entry.id);
        reply.bulk(b"timestamp-created");
        reply.integer(entry.created.0);
        reply.bulk(b"timestamp-last-updated");
        reply.integer(entry.updated.0);
    }
    Ok(())
}

fn require_file(cx: &Context<'_>) -> Outcome {
    cx.keys.settings.aclfile.as_ref().map(drop).ok_or(Error::Said(
        "ERR This Redis instance is not configured to use an ACL file. You may want to specify users via the ACL \
         SETUSER command and then issue a CONFIG REWRITE (assuming you have a Redis configuration file set) in order \
         to store users in the Redis configuration.",
    ))
}

fn load(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    require_file(cx)?;
    cx.load_users()?;
    cx.reply.ok();
    Ok(())
}

fn save(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    require_file(cx)?;
    write_to_disk(cx, "acl|save", |engine| engine.acl.save(&engine.settings()))
}
