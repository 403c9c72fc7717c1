//! Bytes to commands.

use crate::args::{Arena, LARGE_ARG, Request, Span, append};
use crate::{parse_i64, split_words};

/// The longest inline command or length line.
const MAX_LINE: usize = 64 * 1024;
/// What a connection may send before it has authenticated: enough for `HELLO 3 AUTH user password SETNAME name`.
const GUEST_MAX_ARGS: usize = 10;

/// How large a command may be.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_bulk: usize,
    pub authenticated: bool,
    /// How many large arguments of the command have been taken out of the input. See [`Progress::large_arg`].
    pub large_args: usize,
}

impl Limits {
    /// The bytes of one command, and so the most input, that a connection need hold before it has authenticated.
    pub const GUEST_MAX_COMMAND: usize = 8 * 1024;

    /// Whether a command that is known to take so many bytes may be waited for.
    fn allow_waiting_for(&self, bytes: usize) -> bool {
        self.authenticated || bytes <= Limits::GUEST_MAX_COMMAND
    }
}

/// Input that is not Redis's protocol. The stream cannot be followed past it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("too big inline request")]
    InlineTooLong,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("too big mbulk count string")]
    CountTooLong,
    #[error("invalid multibulk length")]
    BadCount,
    #[error("unauthenticated multibulk length")]
    GuestCount,
    #[error("too big bulk count string")]
    LengthTooLong,
    #[error("expected '$', got '{}'", char::from(*.0))]
    NotBulk(u8),
    #[error("invalid bulk length")]
    BadLength,
    #[error("unauthenticated bulk length")]
    GuestLength,
}

impl ProtocolError {
    /// The text of the error reply, which may quote a byte that is not UTF-8.
    pub fn reply(self) -> Vec<u8> {
        format!("ERR Protocol error: {self}").chars().map(|latin1| latin1 as u8).collect()
    }
}

/// What the input holds at some position.
#[derive(Clone, Copy, Debug)]
pub enum Frame {
    /// A command, and the position after it.
    Command(Request, usize),
    /// An empty line or array, which gets no reply, and the position after it.
    Blank(usize),
    /// The start of a command.
    Partial(Progress),
}

/// How much of a partial command has been checked, so that one that arrives in many pieces is not reread each time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// From the start of the command to its first incomplete argument.
    checked: usize,
    missing_args: usize,
    wanted: usize,
    /// The length of the large argument that parsing stopped at, or zero.
    large: usize,
}

impl Progress {
    /// The least that the whole command is known to take.
    pub fn wanted(&self) -> usize {
        self.wanted
    }

    /// Where, from the start of the command, the bytes of a large argument begin, and how many they are. The caller
    /// must take them out of the input, now and as they arrive, and count the argument in [`Limits::large_args`].
    pub fn large_arg(&mut self) -> Option<(usize, usize)> {
        (self.large > 0).then(|| (self.wanted - 2, std::mem::take(&mut self.large)))
    }

    /// With the first of the missing arguments found to be a large one, which starts at `body`.
    fn passing(self, body: usize, length: usize) -> Progress {
        Progress { checked: body + 2, missing_args: self.missing_args - 1, wanted: body + 2, large: length }
    }

    /// Looks at what has arrived of `command` since the last call. False means that [`parse`] would still find it
    /// partial.
    #[inline]
    pub fn advance(&mut self, command: &[u8], limits: &Limits) -> bool {
        if command.len() < self.wanted {
            return false;
        }
        while self.missing_args > 0 {
            match argument(command, self.checked, limits) {
                Ok(span) => self.checked = span.end as usize + 2,
                Err(Stop::Wants(end)) if limits.allow_waiting_for(end) => {
                    self.wanted = end;
                    return false;
                }
                Err(Stop::Large { body, length }) => {
                    *self = self.passing(body, length);
                    return false;
                }
                Err(_) => break,
            }
            self.missing_args -= 1;
        }
        *self = Progress::default();
        true
    }
}

enum Stop {
    /// The input must reach this position before more can be said.
    Wants(usize),
    Large {
        body: usize,
        length: usize,
    },
    Bad(ProtocolError),
}

/// Parses the command at `start`. `input` must be shorter than 4 GiB. Nothing is reserved for a declared length.
#[inline(always)]
pub fn parse(input: &[u8], start: usize, limits: &Limits, arena: &mut Arena) -> Result<Frame, ProtocolError> {
    let first = arena.spans.len();
    if let Some((count @ 1..=GUEST_MAX_ARGS, at)) = short_number(input, start, b'*')
        && let Ok(end) = arguments(input, at, count, limits, &mut arena.spans)
    {
        return Ok(Frame::Command(arena.request_from(first, false), end));
    }
    arena.spans.truncate(first);
    parse_unusual(input, start, limits, arena)
}

/// Reads up to `count` arguments. Returns the position after them, or why and where it stopped.
#[inline(always)]
fn arguments(
    input: &[u8],
    mut at: usize,
    count: usize,
    limits: &Limits,
    spans: &mut Vec<Span>,
) -> Result<usize, (Stop, usize)> {
    for _ in 0..count {
        let span = argument(input, at, limits).map_err(|stop| (stop, at))?;
        spans.push(span);
        at = span.end as usize + 2;
    }
    Ok(at)
}

#[inline(never)]
fn parse_unusual(input: &[u8], start: usize, limits: &Limits, arena: &mut Arena) -> Result<Frame, ProtocolError> {
    if input.get(start) != Some(&b'*') {
        return inline(input, start, limits, arena);
    }
    let stopped = |stop, progress| match stop {
        Stop::Wants(end) if !limits.allow_waiting_for(end - start) => Err(ProtocolError::GuestLength),
        Stop::Wants(end) => Ok(Frame::Partial(Progress { wanted: end - start, ..progress })),
        Stop::Large { body, length } => Ok(Frame::Partial(Progress::passing(progress, body - start, length))),
        Stop::Bad(error) => Err(error),
    };
    let (count, mut at) = match count_line(input, start) {
        Ok((0, end)) => return Ok(Frame::Blank(end)),
        Ok((count, _)) if count > GUEST_MAX_ARGS && !limits.authenticated => return Err(ProtocolError::GuestCount),
        Ok(line) => line,
        Err(stop) => return stopped(stop, Progress::default()),
    };
    let (first, mut large_args) = (arena.spans.len(), 0);
    let (stop, progress) = loop {
        match arguments(input, at, count - (arena.spans.len() - first), limits, &mut arena.spans) {
            Ok(end) => return Ok(Frame::Command(arena.request_from(first, false), end)),
            Err((Stop::Large { body, .. }, _)) if large_args < limits.large_args => {
                if body + 2 > input.len() {
                    break (Stop::Wants(body + 2), Progress::default());
                }
                arena.spans.push(Span::large(large_args));
                (at, large_args) = (body + 2, large_args + 1);
            }
            Err((stop, at)) => {
                let missing_args = count - (arena.spans.len() - first);
                break (stop, Progress { checked: at - start, missing_args, ..Progress::default() });
            }
        }
    };
    arena.spans.truncate(first);
    stopped(stop, progress)
}

/// Reads `marker`, one or two digits and the line's end, which is how nearly every length is spelt.
#[inline(always)]
fn short_number(input: &[u8], at: usize, marker: u8) -> Option<(usize, usize)> {
    let word = u32::from_le_bytes(*input.get(at..at + 5)?.first_chunk()?);
    // All that is as expected becomes zero, and digits become their values.
    let ones = (word ^ u32::from_le_bytes([marker, b'0', b'\r', b'\n'])).rotate_right(8);
    if ones < 10 {
        return Some((ones as usize, at + 4));
    }
    let digits = (word ^ u32::from_le_bytes([marker, b'0', b'0', b'\r'])).rotate_right(8);
    let (tens, ones) = (digits & 0xff, digits >> 8);
    ((1..10).contains(&tens) && ones < 10).then_some(((tens * 10 + ones) as usize, at + 5))
}

#[inline(always)]
fn argument(input: &[u8], at: usize, limits: &Limits) -> Result<Span, Stop> {
    let (length, start) = match short_number(input, at, b'$') {
        Some(line) => line,
        None => length_line(input, at, limits)?,
    };
    let end = start + length;
    if end + 2 > input.len() {
        return Err(Stop::Wants(end + 2));
    }
    Ok(Span { start: start as u32, end: end as u32 })
}

/// The line at `at` without its ending, and the position after it.
fn line(input: &[u8], at: usize, too_long: ProtocolError) -> Result<(&[u8], usize), Stop> {
    let rest = &input[at..];
    match rest.iter().position(|&byte| byte == b'\r') {
        Some(length) if length + 2 <= rest.len() => Ok((&rest[..length], at + length + 2)),
        None if rest.len() > MAX_LINE => Err(Stop::Bad(too_long)),
        _ => Err(Stop::Wants(input.len() + 1)),
    }
}

fn count_line(input: &[u8], at: usize) -> Result<(usize, usize), Stop> {
    let (line, end) = line(input, at, ProtocolError::CountTooLong)?;
    match parse_i64(&line[1..]) {
        Some(count) if count <= i64::from(i32::MAX) => Ok((count.max(0) as usize, end)),
        _ => Err(Stop::Bad(ProtocolError::BadCount)),
    }
}

#[inline(never)]
fn length_line(input: &[u8], at: usize, limits: &Limits) -> Result<(usize, usize), Stop> {
    let (line, end) = line(input, at, ProtocolError::LengthTooLong)?;
    let [b'$', digits @ ..] = line else {
        return Err(Stop::Bad(ProtocolError::NotBulk(input[at])));
    };
    match parse_i64(digits).and_then(|length| usize::try_from(length).ok()).filter(|&n| n <= limits.max_bulk) {
        None => Err(Stop::Bad(ProtocolError::BadLength)),
        Some(length) if length > Limits::GUEST_MAX_COMMAND && !limits.authenticated => {
            Err(Stop::Bad(ProtocolError::GuestLength))
        }
        Some(length) if length >= LARGE_ARG => Err(Stop::Large { body: end, length }),
        Some(length) => Ok((length, end)),
    }
}

fn inline(input: &[u8], start: usize, limits: &Limits, arena: &mut Arena) -> Result<Frame, ProtocolError> {
    let rest = &input[start..];
    let Some(length) = memchr::memchr(b'\n', rest) else {
        let progress = Progress { wanted: rest.len() + 1, ..Progress::default() };
        let is_too_long = rest.len() > MAX_LINE || !limits.allow_waiting_for(progress.wanted);
        return if is_too_long { Err(ProtocolError::InlineTooLong) } else { Ok(Frame::Partial(progress)) };
    };
    let words = split_words(&rest[..length]).ok_or(ProtocolError::UnbalancedQuotes)?;
    let (first, end) = (arena.spans.len(), start + length + 1);
    if words.is_empty() {
        return Ok(Frame::Blank(end));
    }
    words.iter().for_each(|word| append(&mut arena.words, &mut arena.spans, word));
    Ok(Frame::Command(arena.request_from(first, true), end))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const USER: Limits = Limits { max_bulk: 1 << 20, authenticated: true, large_args: 0 };
    type Commands = Vec<Vec<Vec<u8>>>;

    /// Reads `stream` as a connection would that receives `step` bytes at a time.
    fn read(stream: &[u8], step: usize, limits: Limits) -> (Commands, Option<ProtocolError>) {
        let (mut commands, mut arena, mut progress, mut at) = (Vec::new(), Arena::default(), Progress::default(), 0);
        for received in (0..stream.len()).step_by(step).map(|sent| &stream[..stream.len().min(sent + step)]) {
            while progress.advance(&received[at..], &limits) {
                match parse(received, at, &limits, &mut arena) {
                    Ok(Frame::Command(request, end)) => {
                        commands.push(
                            arena.args(request, received, &Default::default()).iter().map(<[u8]>::to_vec).collect(),
                        );
                        at = end;
                    }
                    Ok(Frame::Blank(end)) => at = end,
                    Ok(Frame::Partial(partial)) => progress = partial,
                    Err(error) => return (commands, Some(error)),
                }
            }
        }
        (commands, None)
    }

    #[test]
    fn inline_commands_and_blank_frames_mix_with_arrays() {
        let (commands, error) = read(b"GET 'a b'\n\r\n*0\r\n*-1\r\n*1\r\n$4\r\nPING\r\n", 3, USER);
        assert_eq!(commands, [vec![b"GET".to_vec(), b"a b".to_vec()], vec![b"PING".to_vec()]]);
        assert_eq!(error, None);
    }

    #[test]
    fn malformed_frames_name_their_fault() {
        let guest = Limits { authenticated: false, ..USER };
        let endless = |start: &str| format!("{start}{}", "1".repeat(MAX_LINE + 1));
        for (stream, limits, expected) in [
            ("*x\r\n", USER, ProtocolError::BadCount),
            ("*2147483648\r\n", USER, ProtocolError::BadCount),
            ("*1\r\n+OK\r\n", USER, ProtocolError::NotBulk(b'+')),
            ("*1\r\n$-1\r\n", USER, ProtocolError::BadLength),
            ("*1\r\n$01\r\na\r\n", USER, ProtocolError::BadLength),
            ("*1\r\n$1048577\r\n", USER, ProtocolError::BadLength),
            ("GET \"a\n", USER, ProtocolError::UnbalancedQuotes),
            ("*11\r\n", guest, ProtocolError::GuestCount),
            ("*1\r\n$16385\r\n", guest, ProtocolError::GuestLength),
            (&format!("*3\r\n{0}{0}", format!("$5000\r\n{:5000}\r\n", "")), guest, ProtocolError::GuestLength),
            (&"a".repeat(Limits::GUEST_MAX_COMMAND), guest, ProtocolError::InlineTooLong),
            (&format!("*1\r\n${}", "1".repeat(Limits::GUEST_MAX_COMMAND)), guest, ProtocolError::GuestLength),
            (&endless(""), USER, ProtocolError::InlineTooLong),
            (&endless("*"), USER, ProtocolError::CountTooLong),
            (&endless("*1\r\n$"), USER, ProtocolError::LengthTooLong),
        ] {
            assert_eq!(read(stream.as_bytes(), 4096, limits).1, Some(expected));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn commands_survive_any_split(commands in vec(vec(vec(any::<u8>(), 0..120), 1..12), 0..6), step in 1..200usize) {
            let mut stream = Vec::new();
            for command in &commands {
                stream.extend(format!("*{}\r\n", command.len()).bytes());
                for word in command {
                    stream.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
                }
            }
            prop_assert_eq!(read(&stream, step, USER), (commands, None));
        }

        #[test]
        fn noise_reads_the_same_however_it_is_split(stream in "(\\*[0-3]|\\$[0-3]|\r\n|\r\n|[-a\" \r\n]){0,30}") {
            prop_assert_eq!(read(stream.as_bytes(), 1, USER), read(stream.as_bytes(), 1000, USER));
        }
    }
}
