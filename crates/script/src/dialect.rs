//! Respells Lua 5.1 so that LuaJIT reads it as Redis's Lua does. Every line keeps its number.

/// The functions that respelled code finds among the methods of strings. These names are not legal in Lua 5.1.
pub(crate) const LIST: &str = "·list";
pub(crate) const SELECT: &str = "·select";

/// LuaJIT forgets the caller of a tail call even to a native function, and with it the line that an error should name.
/// None of these returns other than one value, so brackets around the call change nothing but that.
const SINGLE_VALUED: &str = "redis.call server.call redis.pcall server.pcall cjson.encode cjson.decode cmsgpack.pack \
                             string.format table.concat error tonumber tostring";
/// The results of these functions, and of those in these libraries, are passed through `select` to the same end.
const MANY_VALUED: &str = "redis server cjson cmsgpack struct bit math string table assert unpack";

/// The elements of a call are all in registers at once, of which a function has 250.
const MAX_LISTED: usize = 16;

pub(crate) fn respell(source: &[u8]) -> Vec<u8> {
    let is_word = |at: usize| source.get(at).is_some_and(is_word_byte);
    let mentions_arg =
        memchr::memmem::find_iter(source, b"arg").any(|at| !is_word(at.wrapping_sub(1)) && !is_word(at + 3));
    // At the very start LuaJIT would accept bytecode, a byte order mark or a line that begins with `#`.
    let mut speller = Speller { out: b" ".to_vec(), rest: source, mentions_arg, ..Speller::default() };
    while !speller.rest.is_empty() {
        speller.copy_token();
    }
    speller.finish()
}

#[derive(Default)]
struct Speller<'a> {
    out: Vec<u8>,
    rest: &'a [u8],
    mentions_arg: bool,
    /// The last token that was neither space nor comment.
    previous: &'a [u8],
    /// How many round brackets are open.
    depth: usize,
    /// The depths of the tail calls that have been wrapped, and are still open.
    wrapped: Vec<usize>,
    /// From `function` to the end of its parameters: how many dots are among them.
    dots: Option<usize>,
    constructors: Vec<Constructor>,
    /// Where the braces lie in `out` that are to become calls of [`LIST`].
    lists: Vec<usize>,
}

/// A table constructor that is still open.
///
/// Lua 5.1 makes a list exactly as long as its constructor, so `{...}` and `{1, nil, 3}` keep their length in spite
/// of a nil. LuaJIT rounds the size up. So a list that is likely to have a nil is built by a function instead.
struct Constructor {
    start: usize,
    depth: usize,
    commas: usize,
    has_nil: bool,
    is_plain_list: bool,
}

impl Speller<'_> {
    fn copy_token(&mut self) {
        if matches!(self.rest[0], b'"' | b'\'') {
            self.previous = b"'";
            self.rest = copy_string(self.rest, &mut self.out);
            return;
        }
        let token;
        (token, self.rest) = self.rest.split_at(token_len(self.rest));
        self.out.extend_from_slice(token);
        if is_blank(token) {
            return;
        }
        match token {
            b"return" => self.wrap_tail_call(),
            b"function" => self.dots = Some(0),
            b"." => self.dots = self.dots.map(|dots| dots + 1),
            b"(" => (self.depth, self.dots) = (self.depth + 1, self.dots.map(|_| 0)),
            b")" => self.close_bracket(),
            b"{" => self.open_constructor(),
            b"}" => self.close_constructor(),
            _ => {}
        }
        if let Some(constructor) = self.constructors.last_mut().filter(|open| open.depth == self.depth) {
            match token {
                b"," => constructor.commas += 1,
                b"nil" => constructor.has_nil = true,
                b"=" | b";" | b"function" => constructor.is_plain_list = false,
                _ => {}
            }
        }
        self.previous = token;
    }

    fn wrap_tail_call(&mut self) {
        let call = self.rest.trim_ascii_start();
        let Some(len) = call.iter().position(|byte| !is_word_byte(byte) && *byte != b'.') else { return };
        let is_among = |names: &str, name: &[u8]| call[len] == b'(' && names.split(' ').any(|it| it.as_bytes() == name);
        if is_among(SINGLE_VALUED, &call[..len]) {
            self.out.push(b'(');
        } else if is_among(MANY_VALUED, &call[..token_len(call)]) {
            self.out.extend(format!("('').{SELECT}(1,").into_bytes());
        } else {
            return;
        }
        self.wrapped.push(self.depth);
    }

    fn close_bracket(&mut self) {
        // Lua 5.1 also gives a function its extra arguments as a table.
        if self.dots.take() == Some(3) && self.mentions_arg {
            self.out.extend(format!(" local arg = {{n = ('').{SELECT}('#', ...), ...}}; ").into_bytes());
        }
        self.depth = self.depth.saturating_sub(1);
        self.out.extend(self.wrapped.pop_if(|opened| *opened == self.depth).map(|_| b')'));
    }

    fn open_constructor(&mut self) {
        // Anywhere else, a round bracket might be read as the start of a call.
        let is_plain_list = matches!(self.previous, b"=" | b"(" | b"," | b"{" | b"#" | b"or" | b"and" | b"return");
        let start = self.out.len() - 1;
        self.constructors.push(Constructor { start, depth: self.depth, commas: 0, has_nil: false, is_plain_list });
    }

    fn close_constructor(&mut self) {
        let Some(constructor) = self.constructors.pop() else { return };
        let may_have_nil = constructor.has_nil || matches!(self.previous, b"." | b")");
        let is_callable = constructor.is_plain_list && constructor.commas < MAX_LISTED && self.previous != b",";
        if may_have_nil && is_callable && constructor.depth == self.depth && !starts_with_bracket(self.rest) {
            self.out.pop();
            self.out.push(b')');
            self.lists.push(constructor.start);
        }
    }

    fn finish(mut self) -> Vec<u8> {
        self.lists.sort_unstable();
        let (opener, mut out, mut copied) = (format!("('').{LIST}("), Vec::with_capacity(self.out.len()), 0);
        for brace in self.lists {
            out.extend_from_slice(&self.out[copied..brace]);
            out.extend_from_slice(opener.as_bytes());
            copied = brace + 1;
        }
        out.extend_from_slice(&self.out[copied..]);
        out
    }
}

fn is_blank(token: &[u8]) -> bool {
    matches!(token, [b' ' | b'\t'..=b'\r'] | [b'-', b'-', ..])
}

fn starts_with_bracket(mut text: &[u8]) -> bool {
    while let Some((token, rest)) = text.split_at_checked(token_len(text))
        && is_blank(token)
    {
        text = rest;
    }
    text.starts_with(b"(")
}

/// The length of the comment, long string, word or other single byte that `text` starts with.
fn token_len(text: &[u8]) -> usize {
    let until = |ends: fn(&u8) -> bool| text.iter().position(ends).unwrap_or(text.len());
    match text {
        [b'-', b'-', comment @ ..] => {
            long_bracket_len(comment).map_or_else(|| until(|byte| matches!(byte, b'\n' | b'\r')), |len| len + 2)
        }
        [b'[', ..] => long_bracket_len(text).unwrap_or(1),
        _ => until(|byte| !is_word_byte(byte)).max(1),
    }
}

fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn long_bracket_len(text: &[u8]) -> Option<usize> {
    let inner = text.strip_prefix(b"[")?;
    let level = inner.iter().position(|&byte| byte != b'=').filter(|&level| inner[level] == b'[')?;
    let closer = [b"]", &inner[..level], b"]"].concat();
    Some(memchr::memmem::find(text, &closer).map_or(text.len(), |at| at + closer.len()))
}

/// Copies a quoted string and returns what follows it. In Lua 5.1 an unknown escape, such as `\.` or `\x`, stands for
/// its second byte.
fn copy_string<'a>(text: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
    let (quote, mut rest) = (text[0], &text[1..]);
    out.push(quote);
    loop {
        rest = match rest {
            [] => return rest,
            [b'\\', escaped, rest @ ..] => {
                if escaped.is_ascii_digit() || b"abfnrtv\\\"'\n\r".contains(escaped) {
                    out.push(b'\\');
                }
                out.push(*escaped);
                rest
            }
            [byte, rest @ ..] => {
                out.push(*byte);
                if *byte == quote {
                    return rest;
                }
                rest
            }
        }
    }
}
