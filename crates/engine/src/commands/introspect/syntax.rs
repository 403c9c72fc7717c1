//! From a declaration's syntax to the tree of arguments that `redis-cli` makes its hints of.
//!
//! A word in capitals stands for itself, and any other for a value. `[a]` is optional and `<a>` is not. Inside either,
//! `|` separates alternatives; outside, it joins the words that it touches. A bracket that ends in `...` repeats.

use std::iter::Peekable;

use resp::Reply;

use super::{reply_flags, reply_words};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    Value,
    Token,
    OneOf,
    Block,
}

#[derive(Debug, Default)]
pub(super) struct Argument<'a> {
    kind: Kind,
    name: String,
    /// The keyword that it is, or that comes before it.
    token: Option<&'a str>,
    optional: bool,
    multiple: bool,
    parts: Vec<Argument<'a>>,
}

pub(super) fn parse(syntax: &str) -> Vec<Argument<'_>> {
    let (mut symbols, mut depth) = (Vec::new(), 0);
    for word in syntax.split_whitespace() {
        let is_bare_choice = depth == 0 && word.contains('|') && !word.starts_with(['[', '<']);
        symbols.extend(is_bare_choice.then_some("<"));
        for piece in word.split_inclusive(['[', ']', '<', '>', '|']) {
            let (name, mark) = piece.split_at(piece.trim_end_matches(['[', ']', '<', '>', '|']).len());
            symbols.extend([name, mark].into_iter().filter(|symbol| !symbol.is_empty()));
            depth += i32::from(matches!(mark, "[" | "<")) - i32::from(matches!(mark, "]" | ">"));
        }
        symbols.extend(is_bare_choice.then_some(">"));
    }
    sequence(&mut symbols.into_iter().peekable())
}

type Symbols<'a> = Peekable<std::vec::IntoIter<&'a str>>;

fn is_value(symbol: &str) -> bool {
    symbol.starts_with(|letter: char| letter.is_ascii_lowercase())
}

fn sequence<'a>(symbols: &mut Symbols<'a>) -> Vec<Argument<'a>> {
    let mut arguments = Vec::new();
    while let Some(symbol) = symbols.next_if(|&symbol| !matches!(symbol, "]" | ">" | "|" | "...")) {
        let argument = match symbol {
            "[" | "<" => bracket(symbols, symbol == "[", &mut arguments),
            name if is_value(name) => Argument { name: name.into(), ..Argument::default() },
            token => match symbols.next_if(|next| is_value(next)) {
                Some(name) => Argument { name: name.into(), token: Some(token), ..Argument::default() },
                None => Argument {
                    kind: Kind::Token,
                    name: token.to_lowercase(),
                    token: Some(token),
                    ..Argument::default()
                },
            },
        };
        arguments.push(argument);
    }
    arguments
}

/// Reads up to and including the closing mark. `a b [a b ...]` is one argument, so it is taken back from `before`.
fn bracket<'a>(symbols: &mut Symbols<'a>, optional: bool, before: &mut Vec<Argument<'a>>) -> Argument<'a> {
    let mut alternatives = vec![sequence(symbols)];
    while symbols.next_if_eq(&"|").is_some() {
        alternatives.push(sequence(symbols));
    }
    let multiple = symbols.next_if_eq(&"...").is_some();
    symbols.next();
    if let [repeated] = &alternatives[..]
        && multiple
        && let Some(start) = before.len().checked_sub(repeated.len())
        && before[start..].iter().zip(repeated).all(|(first, again)| first.name == again.name)
    {
        return Argument { multiple, ..group(Kind::Block, before.split_off(start)) };
    }
    let whole = group(Kind::OneOf, alternatives.into_iter().map(|parts| group(Kind::Block, parts)).collect());
    Argument { optional: optional || whole.optional, multiple: multiple || whole.multiple, ..whole }
}

fn group(kind: Kind, parts: Vec<Argument<'_>>) -> Argument<'_> {
    match <[_; 1]>::try_from(parts) {
        Ok([only]) => only,
        Err(parts) => {
            let name = parts.iter().map(|part| &part.name[..]).collect::<Vec<_>>().join("-");
            Argument { kind, name, parts, ..Argument::default() }
        }
    }
}

fn names_a_key(name: &str) -> bool {
    name.contains("key") && name != "numkeys" || matches!(name, "source" | "destination")
}

/// Replies with the field `arguments`. `ranges` gives the key specification of each key in turn.
pub(super) fn reply_arguments(reply: &mut Reply, arguments: &[Argument<'_>], ranges: &mut dyn Iterator<Item = usize>) {
    reply.bulk(b"arguments");
    reply.array(arguments.len());
    for Argument { kind, name, token, optional, multiple, parts } in arguments {
        let range = if *kind == Kind::Value && names_a_key(name) { ranges.next() } else { None };
        let kind = match kind {
            Kind::Value if range.is_some() => "key",
            Kind::Value => "string",
            Kind::Token => "pure-token",
            Kind::OneOf => "oneof",
            Kind::Block => "block",
        };
        let has_flags = *optional || *multiple;
        reply.map(3 + [range.is_some(), token.is_some(), has_flags].into_iter().filter(|&has| has).count());
        reply_words(reply, &["name", name, "type", kind]);
        if parts.is_empty() {
            reply_words(reply, &["display_text", name]);
        }
        if let Some(range) = range {
            reply.bulk(b"key_spec_index");
            reply.count(range);
        }
        if let Some(token) = token {
            reply_words(reply, &["token", token]);
        }
        if has_flags {
            reply.bulk(b"flags");
            reply_flags(reply, [optional.then_some("optional"), multiple.then_some("multiple")].into_iter().flatten());
        }
        if !parts.is_empty() {
            reply_arguments(reply, parts, ranges);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::TABLE;

    /// The tree as a regular expression.
    fn outline(arguments: &[Argument<'_>], separator: &str) -> String {
        let one = |argument: &Argument<'_>| {
            let body = match argument.kind {
                Kind::Value => format!("{} {}", argument.token.unwrap_or_default(), argument.name).trim().into(),
                Kind::Token => argument.token.unwrap().into(),
                Kind::OneOf => format!("({})", outline(&argument.parts, "|")),
                Kind::Block => format!("({})", outline(&argument.parts, ", ")),
            };
            body + ["", "?", "+", "*"][usize::from(argument.optional) + 2 * usize::from(argument.multiple)]
        };
        arguments.iter().map(one).collect::<Vec<_>>().join(separator)
    }

    #[test]
    fn options_choices_and_repeats_become_a_tree() {
        for (syntax, expected) in [
            ("key [NX|XX] [EX seconds|KEEPTTL]", "key, (NX|XX)?, (EX seconds|KEEPTTL)?"),
            ("key value [key value ...]", "(key, value)+"),
            ("AND|OR destkey key [key ...]", "(AND|OR), destkey, key+"),
            ("[start [end [BYTE|BIT]]] [name ...]", "(start, (end, (BYTE|BIT)?)?)?, name*"),
            ("<TYPE type|ID id [id ...]>", "(TYPE type|ID id+)"),
        ] {
            assert_eq!(outline(&parse(syntax), ", "), expected);
        }
    }

    #[test]
    fn no_word_of_any_declared_syntax_is_lost() {
        let words = |text: &str| -> Vec<String> {
            let words = text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
            words.map(String::from).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
        };
        for command in &TABLE.all {
            let tree = outline(&parse(command.syntax), ", ");
            assert_eq!(words(&tree), words(command.syntax), "{}", command.name);
            assert!(!tree.contains("()"), "{} has an empty group: {tree}", command.name);
        }
    }
}
