//! JSON's tokens, with the liberties that `cjson` allows in numbers.

/// Integers of up to so many digits are exact.
const EXACT_DIGITS: usize = 15;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    /// One of `{}[]:,`.
    Mark(u8),
    /// A string that has no escapes.
    Plain(&'a [u8]),
    /// A string that is in [`Tokens::unescaped`].
    Unescaped,
    Number(f64),
    Boolean(bool),
    Null,
    End,
    Invalid(&'static str),
}

impl Token<'_> {
    pub fn name(self) -> &'static str {
        match self {
            Token::Mark(b'{') => "T_OBJ_BEGIN",
            Token::Mark(b'}') => "T_OBJ_END",
            Token::Mark(b'[') => "T_ARR_BEGIN",
            Token::Mark(b']') => "T_ARR_END",
            Token::Mark(b':') => "T_COLON",
            Token::Mark(_) => "T_COMMA",
            Token::Plain(_) | Token::Unescaped => "T_STRING",
            Token::Number(_) => "T_NUMBER",
            Token::Boolean(_) => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(what) => what,
        }
    }
}

pub(super) struct Tokens<'a> {
    text: &'a [u8],
    /// Whether to accept what only C would: a plus sign, leading zeros, hexadecimal, infinity and NaN.
    is_lax: bool,
    at: usize,
    /// Where the last token starts, or where it went wrong.
    pub start: usize,
    pub unescaped: &'a mut Vec<u8>,
}

impl<'a> Tokens<'a> {
    /// A NUL ends the text, even inside a string.
    pub fn new(text: &'a [u8], is_lax: bool, unescaped: &'a mut Vec<u8>) -> Tokens<'a> {
        Tokens { text: crate::api::until_nul(text), is_lax, at: 0, start: 0, unescaped }
    }

    #[inline]
    pub fn next(&mut self) -> Token<'a> {
        while matches!(self.text.get(self.at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
        self.start = self.at;
        let rest = &self.text[self.at..];
        let (token, len) = match rest {
            [] => (Token::End, 0),
            [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Mark(*mark), 1),
            [b'"', ..] => return self.string(),
            [b'-' | b'0'..=b'9', ..] if self.is_lax || is_strict_number(rest) => number(rest),
            [b'-' | b'0'..=b'9', ..] => (Token::Invalid("invalid number"), 0),
            [b't', b'r', b'u', b'e', ..] => (Token::Boolean(true), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Token::Boolean(false), 5),
            [b'n', b'u', b'l', b'l', ..] => (Token::Null, 4),
            _ if self.is_lax && (rest[0] == b'+' || named_number(rest).is_some()) => number(rest),
            _ => (Token::Invalid("invalid token"), 0),
        };
        self.at += len;
        token
    }

    fn string(&mut self) -> Token<'a> {
        self.at += 1;
        self.unescaped.clear();
        loop {
            let rest = &self.text[self.at..];
            let Some(len) = memchr::memchr2(b'"', b'\\', rest) else {
                self.start = self.text.len();
                return Token::Invalid("unexpected end of string");
            };
            let (run, is_last) = (&rest[..len], rest[len] == b'"');
            self.at += len + usize::from(is_last);
            if is_last && self.unescaped.is_empty() {
                return Token::Plain(run);
            }
            self.unescaped.extend_from_slice(run);
            if is_last {
                return Token::Unescaped;
            }
            match unescape(&rest[len..]) {
                Ok((character, len)) => {
                    self.unescaped.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                    self.at += len;
                }
                Err(what) => {
                    self.start = self.at;
                    return Token::Invalid(what);
                }
            }
        }
    }
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
fn unescape(text: &[u8]) -> Result<(char, usize), &'static str> {
    let character = match text.get(1) {
        Some(&same @ (b'"' | b'\\' | b'/')) => same.into(),
        Some(b'b') => '\x08',
        Some(b'f') => '\x0c',
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        Some(b'u') => {
            let units = text.chunks_exact(6).map_while(|escape| {
                let mut digits = escape.strip_prefix(b"\\u")?.iter().map(|&digit| char::from(digit).to_digit(16));
                digits.try_fold(0, |unit: u16, digit| Some(unit << 4 | digit? as u16))
            });
            let character = char::decode_utf16(units).next().and_then(Result::ok);
            return character
                .map(|character| (character, 6 * character.len_utf16()))
                .ok_or("invalid unicode escape code");
        }
        _ => return Err("invalid escape code"),
    };
    Ok((character, 2))
}

fn is_strict_number(text: &[u8]) -> bool {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    !matches!(unsigned, [b'0', b'x' | b'X' | b'0'..=b'9', ..]) && named_number(unsigned).is_none()
}

fn named_number(text: &[u8]) -> Option<(f64, usize)> {
    let names = [("infinity", f64::INFINITY), ("inf", f64::INFINITY), ("nan", f64::NAN)];
    let is_spelt = |name: &str| text.get(..name.len()).is_some_and(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    names.into_iter().find(|(name, _)| is_spelt(name)).map(|(name, value)| (value, name.len()))
}

/// Reads as much as `strtod` would, and says how much that is.
#[inline]
fn number(text: &[u8]) -> (Token<'static>, usize) {
    let sign = usize::from(matches!(text[0], b'+' | b'-'));
    match unsigned_number(&text[sign..]) {
        Some((value, len)) => (Token::Number(if text[0] == b'-' { -value } else { value }), sign + len),
        None => (Token::Invalid("invalid number"), 0),
    }
}

#[inline]
fn unsigned_number(text: &[u8]) -> Option<(f64, usize)> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    if (1..=EXACT_DIGITS).contains(&digits) && !matches!(text.get(digits), Some(b'.' | b'e' | b'E' | b'x' | b'X')) {
        let integer = text[..digits].iter().fold(0, |integer, digit| integer * 10 + i64::from(digit - b'0'));
        return Some((integer as f64, digits));
    }
    let hexadecimal = match text {
        [b'0', b'x' | b'X', rest @ ..] => float_len(rest, u8::is_ascii_hexdigit, b'p').map(|len| len + 2),
        _ => None,
    };
    match hexadecimal.or_else(|| float_len(text, u8::is_ascii_digit, b'e')) {
        Some(len) => Some((resp::parse_f64_bound(&text[..len])?, len)),
        None => named_number(text),
    }
}

/// The length of the digits, fraction and exponent that `text` starts with.
fn float_len(text: &[u8], is_digit: fn(&u8) -> bool, exponent_letter: u8) -> Option<usize> {
    let end_of =
        |start: usize, is_digit: fn(&u8) -> bool| start + text[start..].iter().take_while(|b| is_digit(b)).count();
    let whole = end_of(0, is_digit);
    let has_point = text.get(whole) == Some(&b'.');
    let mantissa = if has_point { end_of(whole + 1, is_digit) } else { whole };
    if mantissa == usize::from(has_point) {
        return None;
    }
    if !text.get(mantissa).is_some_and(|letter| letter.eq_ignore_ascii_case(&exponent_letter)) {
        return Some(mantissa);
    }
    let exponent = mantissa + 1 + usize::from(matches!(text.get(mantissa + 1), Some(b'+' | b'-')));
    Some(Some(end_of(exponent, u8::is_ascii_digit)).filter(|&end| end > exponent).unwrap_or(mantissa))
}
