//! JSON to Lua values.

use super::tokens::{Token, Tokens};
use super::{ARRAY_MARK, DECODE_INVALID_NUMBERS, DECODE_MAX_DEPTH, MARK_ARRAYS, ON, expect_one_argument, may_nest};
use crate::fault::{Fault, Outcome};
use crate::lua::{Cells, Lua, Table};

/// The room that a table starts with unless it is empty, which saves the first few times that it would grow.
const FIRST_ROOM: usize = 4;

pub(super) fn decode(lua: &mut Lua<'_>) -> Outcome<i32> {
    expect_one_argument(lua)?;
    let (text, settings) = (lua.bytes_argument(1)?, lua.cells());
    if matches!(text, [0, _, ..] | [_, 0, ..]) {
        return Err(Fault::message("JSON parser does not support UTF-16 or UTF-32"));
    }
    lua.context.run.with_scratch(|scratch| {
        let tokens = Tokens::new(text, settings[DECODE_INVALID_NUMBERS].get() == ON, scratch);
        let mut decoder = Decoder { lua, settings, tokens, depth: 0 };
        let first = decoder.tokens.next();
        decoder.push_value(first)?;
        decoder.expect(Token::End, "the end")
    })?;
    Ok(1)
}

struct Decoder<'a, 'lua> {
    lua: &'a mut Lua<'lua>,
    settings: &'a Cells,
    tokens: Tokens<'a>,
    depth: i32,
}

impl<'a> Decoder<'a, '_> {
    #[inline]
    fn push_value(&mut self, token: Token<'a>) -> Outcome {
        match token {
            Token::Plain(text) => self.lua.push_bytes(text)?,
            Token::Unescaped => self.lua.push_bytes(self.tokens.unescaped)?,
            Token::Number(number) => self.lua.push_number(number),
            Token::Boolean(value) => self.lua.push_boolean(value),
            Token::Null => self.lua.push_null(),
            Token::Mark(opener @ (b'[' | b'{')) => self.push_table(opener == b'[')?,
            _ => return Err(self.unexpected(token, "value")),
        }
        Ok(())
    }

    fn push_table(&mut self, is_array: bool) -> Outcome {
        self.depth += 1;
        if !may_nest(self.lua, self.settings, DECODE_MAX_DEPTH, self.depth) {
            let (depth, at) = (self.depth, self.tokens.start + 1);
            return Err(Fault::message(format!("Found too many nested data structures ({depth}) at character {at}")));
        }
        let first = self.tokens.next();
        let is_empty = first == Token::Mark(if is_array { b']' } else { b'}' });
        let room = if is_empty { 0 } else { FIRST_ROOM };
        let table = if is_array { self.lua.push_table(room, 0) } else { self.lua.push_table(0, room) }?;
        if is_array && self.settings[MARK_ARRAYS].get() == ON {
            self.lua.push_field(Table::REGISTRY, ARRAY_MARK);
            self.lua.set_metatable(table);
        }
        if !is_empty {
            self.fill(table, is_array, first)?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn fill(&mut self, table: Table, is_array: bool, mut token: Token<'a>) -> Outcome {
        for entries in 1.. {
            self.lua.afford_entry(entries)?;
            self.lua.context.work(1)?;
            if is_array {
                self.push_value(token)?;
                self.lua.set_element(table, entries);
            } else {
                self.set_member(table, token)?;
            }
            match (self.tokens.next(), is_array) {
                (Token::Mark(b','), _) => token = self.tokens.next(),
                (Token::Mark(b']'), true) | (Token::Mark(b'}'), false) => break,
                (other, true) => return Err(self.unexpected(other, "comma or array end")),
                (other, false) => return Err(self.unexpected(other, "comma or object end")),
            }
        }
        Ok(())
    }

    fn set_member(&mut self, object: Table, key: Token<'a>) -> Outcome {
        if !matches!(key, Token::Plain(_) | Token::Unescaped) {
            return Err(self.unexpected(key, "object key string"));
        }
        self.push_value(key)?;
        self.expect(Token::Mark(b':'), "colon")?;
        let value = self.tokens.next();
        self.push_value(value)?;
        self.lua.set(object)
    }

    #[inline]
    fn expect(&mut self, expected: Token<'_>, name: &str) -> Outcome {
        let token = self.tokens.next();
        if token == expected { Ok(()) } else { Err(self.unexpected(token, name)) }
    }

    #[cold]
    fn unexpected(&self, token: Token<'_>, expected: &str) -> Fault {
        Fault::message(format!("Expected {expected} but found {} at character {}", token.name(), self.tokens.start + 1))
    }
}
