//! Respells Lua 5.1 so that LuaJIT reads it as Redis's Lua does. Every line keeps its number.

/// LuaJIT forgets the caller of a tail call even to a native function, and with it the line that an error should name.
/// None of these returns other than one value, so brackets around the call change nothing but that.
const SINGLE_VALUED: [&[u8]; 5] = [b"redis.call(", b"server.call(", b"cjson.encode(", b"cjson.decode(", b"error("];

/// Lua 5.1 also gives a function its extra arguments as a table.
const ARG_TABLE: &[u8] = b" local arg = {...}; arg.n = #arg; ";

pub(crate) fn respell(source: &[u8]) -> Vec<u8> {
    // At the very start LuaJIT would accept bytecode, a byte order mark or a line that begins with `#`.
    let mut out = Vec::with_capacity(source.len() + 16);
    out.push(b' ');
    let (mut rest, mut depth, mut bracketed) = (source, 0_usize, Vec::new());
    let is_word = |at: usize| source.get(at).is_some_and(is_word_byte);
    let mentions_arg =
        memchr::memmem::find_iter(source, b"arg").any(|at| !is_word(at.wrapping_sub(1)) && !is_word(at + 3));
    // From `function` to the end of its parameters: how many dots are among them.
    let mut dots = None;
    while let Some(&first) = rest.first() {
        if matches!(first, b'"' | b'\'') {
            rest = copy_string(rest, &mut out);
            continue;
        }
        let token;
        (token, rest) = rest.split_at(token_len(rest));
        out.extend_from_slice(token);
        match token {
            b"return" if SINGLE_VALUED.iter().any(|call| rest.trim_ascii_start().starts_with(call)) => {
                out.push(b'(');
                bracketed.push(depth);
            }
            b"function" => dots = Some(0),
            b"." => dots = dots.map(|dots: usize| dots + 1),
            b"(" => (depth, dots) = (depth + 1, dots.map(|_| 0)),
            b")" => {
                if dots.take() == Some(3) && mentions_arg {
                    out.extend_from_slice(ARG_TABLE);
                }
                depth = depth.saturating_sub(1);
                out.extend(bracketed.pop_if(|opened| *opened == depth).map(|_| b')'));
            }
            _ => {}
        }
    }
    out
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
