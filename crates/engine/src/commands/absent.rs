//! Commands of features that Plimsoll lacks. They are declared as Redis declares them, so that ACL rules can name them.
//!
//! Where a Redis without modules or a cluster has a true answer, they give it. The summary of one that
//! can only refuse starts with "Fails".

use resp::Args;

use super::introspect::{help_for, reply_help};
use crate::command::{Categories, Command, Flags, KeySpec, TABLE, flags, tips};
use crate::context::Context;
use crate::error::{Error, Outcome};

/// Sets of flags that several of them have.
const READS: Flags = flags!(Flags: LOADING STALE);
const INSPECTS: Flags = flags!(Flags: ADMIN LOADING STALE);
const ARRANGES: Flags = flags!(Flags: ADMIN STALE NO_ASYNC_LOADING);
const MANAGES: Flags = flags!(Flags: ADMIN NOSCRIPT);
const LOADS: Flags = MANAGES.union(Flags::NO_ASYNC_LOADING);

const MOVES_KEYS: Categories = flags!(Categories: KEYSPACE DANGEROUS);

pub(super) const COMMANDS: &[Command] = &[
    Command::new("restore-asking", -4, |cx, args| (TABLE.named(b"restore").expect("it is declared").handler)(cx, args))
        .flags(flags!(Flags: WRITE DENYOOM ASKING))
        .categories(MOVES_KEYS)
        .keys(&[KeySpec::at(1, flags!(KeyUse: OW UPDATE))])
        .docs("key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds|FREQ frequency]", "Does what RESTORE does."),
    cluster("trimslots", -5, Flags::WRITE).categories(MOVES_KEYS),
    Command::container("cluster", CLUSTER).docs("", "Fails, as on any server that is not part of a cluster."),
    Command::container("module", MODULE).docs("", "Reports on modules, of which there are none."),
    vectors("vadd", -5, flags!(Flags: WRITE DENYOOM)),
    vectors("vcard", 2, flags!(Flags: READONLY FAST)),
    vectors("vdim", 2, flags!(Flags: READONLY FAST)),
    vectors("vemb", -3, flags!(Flags: READONLY FAST)),
    vectors("vgetattr", 3, flags!(Flags: READONLY FAST)),
    vectors("vinfo", 2, flags!(Flags: READONLY FAST)),
    vectors("vismember", 3, Flags::READONLY),
    vectors("vlinks", -3, flags!(Flags: READONLY FAST)),
    vectors("vrandmember", -2, Flags::READONLY),
    vectors("vrange", -4, Flags::READONLY),
    vectors("vrem", 3, Flags::WRITE),
    vectors("vsetattr", 4, flags!(Flags: WRITE FAST)),
    vectors("vsim", -4, Flags::READONLY),
];

const CLUSTER: &[Command] = &[
    cluster("cluster|addslots", -3, ARRANGES),
    cluster("cluster|addslotsrange", -4, ARRANGES),
    cluster("cluster|bumpepoch", 2, ARRANGES).tips(tips::VARYING),
    cluster("cluster|count-failure-reports", 3, INSPECTS).tips(tips::VARYING),
    cluster("cluster|countkeysinslot", 3, Flags::STALE),
    cluster("cluster|delslots", -3, ARRANGES),
    cluster("cluster|delslotsrange", -4, ARRANGES),
    cluster("cluster|failover", -2, ARRANGES),
    cluster("cluster|flushslots", 2, ARRANGES),
    cluster("cluster|forget", 3, ARRANGES),
    cluster("cluster|getkeysinslot", 4, Flags::STALE).tips(tips::VARYING),
    cluster("cluster|help", 2, READS),
    cluster("cluster|info", 2, READS).tips(tips::VARYING),
    cluster("cluster|keyslot", 3, READS),
    cluster("cluster|links", 2, READS).tips(tips::VARYING),
    cluster("cluster|meet", -4, ARRANGES),
    cluster("cluster|migration", -4, ARRANGES),
    cluster("cluster|myid", 2, READS),
    cluster("cluster|myshardid", 2, READS).tips(tips::VARYING),
    cluster("cluster|nodes", 2, READS).tips(tips::VARYING),
    cluster("cluster|replicas", 3, INSPECTS).tips(tips::VARYING),
    cluster("cluster|replicate", 3, ARRANGES),
    cluster("cluster|reset", -2, MANAGES.union(Flags::STALE)),
    cluster("cluster|saveconfig", 2, ARRANGES),
    cluster("cluster|set-config-epoch", 3, ARRANGES),
    cluster("cluster|setslot", -4, ARRANGES),
    cluster("cluster|shards", 2, READS).tips(tips::VARYING),
    cluster("cluster|slaves", 3, INSPECTS).tips(tips::VARYING),
    cluster("cluster|slot-stats", -4, READS).tips(&["nondeterministic_output", "request_policy:all_shards"]),
    cluster("cluster|slots", 2, READS).tips(tips::VARYING),
    cluster("cluster|syncslots", -3, ARRANGES).tips(tips::VARYING),
];

const MODULE: &[Command] = &[
    Command::new("module|list", 2, module_list)
        .flags(MANAGES)
        .tips(&["nondeterministic_output_order"])
        .docs("", "Lists the modules, of which there are none."),
    modules("module|load", -3),
    modules("module|loadex", -3),
    modules("module|unload", 3),
    help_for("module|help", |cx, _| reply_help(cx, "module")),
];

const fn cluster(name: &'static str, arity: i32, flags: Flags) -> Command {
    Command::new(name, arity, |_, _| Err(Error::Said("ERR This instance has cluster support disabled")))
        .flags(flags)
        .docs("", "Fails, as on any server that is not part of a cluster.")
}

const fn modules(name: &'static str, arity: i32) -> Command {
    Command::new(name, arity, |_, _| Err(Error::Said("ERR Plimsoll does not support modules")))
        .flags(LOADS)
        .docs("", "Fails: Plimsoll has no modules.")
}

const fn vectors(name: &'static str, arity: i32, flags: Flags) -> Command {
    Command::new(name, arity, |_, _| Err(Error::Said("ERR Plimsoll does not support vector sets")))
        .flags(flags)
        .keys(const { &[KeySpec::at(1, flags!(KeyUse: RW ACCESS UPDATE))] })
        .docs("key", "Fails: Plimsoll has no vector sets.")
}

fn module_list(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.array(0);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Rig;

    #[test]
    fn whatever_is_said_to_fail_names_what_is_lacking() {
        let mut rig = Rig::new("");
        let declared = [COMMANDS, CLUSTER, MODULE].into_iter().flatten();
        for command in declared.filter(|command| command.is_absent() && command.subcommands.is_empty()) {
            let mut words: Vec<_> = command.name.split('|').collect();
            words.resize(command.arity.unsigned_abs() as usize, "1");
            let reply = rig.call(&words.join(" "));
            let is_clear = ["Plimsoll does not support", "cluster support"].iter().any(|it| reply.contains(it));
            assert!(reply.starts_with("-ERR") && is_clear, "{}: {reply}", command.name);
        }
    }

    #[test]
    fn a_server_on_its_own_gives_the_true_answers() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("MODULE LIST"), "*0");
    }
}
