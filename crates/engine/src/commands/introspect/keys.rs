//! Where a command's keys are, in the terms that cluster clients and proxies route by.

use resp::{Args, Reply};

use super::{reply_flags, reply_words};
use crate::command::{Command, Flags, KeySpec, KeyUse, Search, TABLE};
use crate::context::Context;
use crate::error::{Error, Outcome};

/// One of Redis's key specifications.
pub(super) struct Range {
    spec: KeySpec,
    /// How many more keys follow a single one.
    more: usize,
}

fn disclosed(command: &Command) -> impl Iterator<Item = &KeySpec> {
    command.keys.iter().filter(|spec| spec.search.is_disclosed())
}

/// Neighbouring keys that are used alike make one range.
pub(super) fn ranges(command: &Command) -> Vec<Range> {
    let mut ranges = Vec::<Range>::new();
    for &spec in disclosed(command) {
        let goes_on = |range: &&mut Range| {
            [range.spec.search, spec.search] == [Search::One; 2]
                && (range.spec.usage, range.spec.first + range.more + 1) == (spec.usage, spec.first)
        };
        match ranges.last_mut().filter(goes_on) {
            Some(range) => range.more += 1,
            None => ranges.push(Range { spec, more: 0 }),
        }
    }
    ranges
}

/// For each key that a command declares, the number of its range.
pub(super) fn range_of_each_key(command: &Command) -> impl Iterator<Item = usize> {
    let ranges = ranges(command);
    let holds = |range: &Range, spec: &KeySpec| range.spec.first <= spec.first && range.spec.search == spec.search;
    disclosed(command)
        .filter(|spec| spec.search != Search::Patterns && spec.is_of_disclosed_keys())
        .filter_map(move |spec| ranges.iter().rposition(|range| holds(range, spec)))
}

/// The first key, the last and the step, which are all that older clients read.
pub(super) fn extent(ranges: &[Range]) -> [i64; 3] {
    let mut fixed = ranges.iter().filter(|range| {
        matches!(range.spec.search, Search::One | Search::UnlessListed | Search::Every(_) | Search::AllButLast)
    });
    let Some((start, end)) = fixed.clone().next().zip(fixed.next_back()) else { return [0; 3] };
    let [last, step, _] = end.span();
    [start.spec.first as i64, if last < 0 { last } else { end.spec.first as i64 + last }, step]
}

impl Range {
    /// The last key, from the first or from the end; the step; and by how much the words are divided.
    fn span(&self) -> [i64; 3] {
        match self.spec.search {
            Search::Every(step) => [-1, step as i64, 0],
            Search::Listed => [-1, 1, 0],
            Search::AllButLast => [-2, 1, 0],
            Search::Streams => [-1, 1, 2],
            _ => [self.more as i64, self.spec.search.step() as i64, 0],
        }
    }

    pub fn reply(&self, reply: &mut Reply) {
        let (KeySpec { first, search, usage }, [last, step, limit]) = (self.spec, self.span());
        reply.map(3);
        reply.bulk(b"flags");
        reply_usage(reply, usage);
        if let Search::Patterns | Search::SortStore = search {
            return ["begin_search", "find_keys"]
                .into_iter()
                .for_each(|it| reply_search(reply, it, "unknown", None, &[]));
        }
        match if search == Search::Streams { Search::After("STREAMS") } else { search } {
            Search::After(keyword) => {
                reply_search(reply, "begin_search", "keyword", Some(keyword), &[("startfrom", first as i64)])
            }
            // Clients are told to look from the end, where no password is.
            Search::Listed => reply_search(reply, "begin_search", "keyword", Some("KEYS"), &[("startfrom", -2)]),
            _ => reply_search(reply, "begin_search", "index", None, &[("index", first as i64)]),
        }
        if search.is_counted() {
            reply_search(reply, "find_keys", "keynum", None, &[("keynumidx", 0), ("firstkey", 1), ("keystep", step)]);
        } else {
            reply_search(reply, "find_keys", "range", None, &[("lastkey", last), ("keystep", step), ("limit", limit)]);
        }
    }
}

fn reply_search(reply: &mut Reply, stage: &str, kind: &str, keyword: Option<&str>, figures: &[(&str, i64)]) {
    reply.bulk(stage.as_bytes());
    reply.map(2);
    reply_words(reply, &["type", kind, "spec"]);
    reply.map(figures.len() + usize::from(keyword.is_some()));
    keyword.into_iter().for_each(|keyword| reply_words(reply, &["keyword", keyword]));
    for (name, figure) in figures {
        reply.bulk(name.as_bytes());
        reply.integer(*figure);
    }
}

fn reply_usage(reply: &mut Reply, usage: KeyUse) {
    let spell = |name: &str| if name.len() == 2 { name.to_owned() } else { name.to_lowercase() };
    reply_flags(reply, usage.iter_names().map(|(name, _)| spell(name)));
}

fn keys_of(call: Args<'_>) -> Outcome<Vec<(&[u8], KeyUse)>> {
    let command = TABLE.resolve(call).ok_or(Error::Said("ERR Invalid command specified"))?;
    let specs = || command.keys.iter().filter(|spec| spec.is_of_disclosed_keys());
    if specs().next().is_none() {
        return Err(Error::Said("ERR The command has no key arguments"));
    }
    if !command.accepts(call.len()) {
        return Err(Error::Said("ERR Invalid number of arguments specified for command"));
    }
    let with_usage = |spec: &KeySpec| {
        let usage = command.usage_in(spec, call);
        spec.keys(call).map(move |key| (key, usage))
    };
    if specs()
        .any(|spec| (spec.search.is_counted() || spec.search == Search::Streams) && spec.positions(call).is_empty())
    {
        let none = command.is(Flags::NO_MANDATORY_KEYS).then(Vec::new);
        return loosely_counted(command, call)
            .or(none)
            .ok_or(Error::Said("ERR Invalid arguments specified for command"));
    }
    Ok(specs().flat_map(with_usage).collect())
}

/// Redis reads a malformed count, such as `01` or `1.5`, by its first digits. It then lists the counted keys before any
/// other, and tells nothing of their use.
fn loosely_counted<'a>(command: &Command, call: Args<'a>) -> Option<Vec<(&'a [u8], KeyUse)>> {
    let first = command.keys.iter().find(|spec| spec.search == Search::Counted)?.first;
    let word = call[first].trim_ascii_start();
    let digits = word.strip_prefix(b"+").unwrap_or(word).split(|byte| !byte.is_ascii_digit()).next()?;
    let count = str::from_utf8(digits).ok()?.parse().ok().filter(|count| (1..call.len() - first).contains(count))?;
    let keys = call.skip(first + 1).iter().take(count).chain(command.keys_in(call));
    Some(keys.map(|key| (key, KeyUse::empty())).collect())
}

pub(super) fn getkeys(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let keys = keys_of(args.skip(2))?;
    cx.reply.array(keys.len());
    keys.iter().for_each(|(key, _)| cx.reply.bulk(key));
    Ok(())
}

pub(super) fn getkeysandflags(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let keys = keys_of(args.skip(2))?;
    cx.reply.array(keys.len());
    for (key, usage) in keys {
        cx.reply.array(2);
        cx.reply.bulk(key);
        reply_usage(cx.reply, usage);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn a_keys_flags_follow_the_options_of_the_call() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("COMMAND GETKEYSANDFLAGS SET k get"), "*1 *2 $1 k *2 +OW +update");
        assert_eq!(rig.call("COMMAND GETKEYSANDFLAGS SET k v GET"), "*1 *2 $1 k *3 +RW +access +update");
    }

    #[test]
    fn the_key_that_debug_object_locks_is_not_disclosed() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("COMMAND GETKEYS DEBUG OBJECT k"), "-ERR The command has no key arguments");
        assert!(rig.call("COMMAND INFO debug").contains(":0 :0 :0"));
    }
}
