//! A stream of requests reads the same however it is split, and once more after it is written again.

use resp::{Arena, Frame, Limits, Progress, ProtocolError};

use crate::{commands, cut_of, encode};

type Command = Vec<Vec<u8>>;

pub fn check(input: &[u8]) -> bool {
    // A line of more than this is refused only if it is found unfinished, which depends on how it is split.
    if input.len() >= Limits::GUEST_MAX_COMMAND {
        return false;
    }
    let (commands, error) = read(input, input.len() + 1, true);
    for step in [1, cut_of(input) + 1] {
        assert_eq!(read(input, step, true), (commands.clone(), error));
        let (of_guest, _) = read(input, step, false);
        assert!(commands.starts_with(&of_guest));
    }
    let written: Vec<u8> = commands.iter().flat_map(|command| encode(command)).collect();
    assert_eq!(read(&written, written.len() + 1, true).0, commands);
    for word in commands.iter().flatten() {
        check_word(word);
    }
    error.is_none()
}

/// As a connection would that receives `step` bytes at a time.
fn read(stream: &[u8], step: usize, authenticated: bool) -> (Vec<Command>, Option<ProtocolError>) {
    let limits = Limits { max_bulk: resp::LARGE_ARG - 1, authenticated, large_args: 0 };
    let (mut commands, mut arena, mut progress, mut at) = (Vec::new(), Arena::default(), Progress::default(), 0);
    for received in (0..stream.len()).step_by(step).map(|sent| &stream[..stream.len().min(sent + step)]) {
        while progress.advance(&received[at..], &limits) {
            match resp::parse(received, at, &limits, &mut arena) {
                Ok(Frame::Command(request, end)) => {
                    commands.push(arena.args(request, received, &Default::default()).iter().map(Vec::from).collect());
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

/// A word survives quoting, and a number survives printing.
fn check_word(word: &[u8]) {
    assert_eq!(resp::split_words(resp::quote(word).as_bytes()), Some(vec![word.to_vec()]));
    if let Some(integer) = resp::parse_i64(word) {
        assert_eq!(integer.to_string().as_bytes(), word);
    }
    if let Some(double) = resp::parse_f64(word) {
        assert_eq!(resp::parse_f64(resp::DoubleText::new(double).as_ref()), Some(double));
    }
    if let Some(long) = resp::LongDouble::parse(word).filter(|long| long.is_finite()) {
        assert!(resp::LongDouble::parse(long.to_string().as_bytes()).is_some());
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let inline = b"SET \"a\\x41\\n\" 'it\\'s'\r\n\r\n*0\r\nZADD k -1.5e300 a 0x1p-3 b inf c\n".to_vec();
    commands::seeds().iter().map(|scene| commands::encoded(scene)).chain([inline]).collect()
}
