//! What the tools print.

use std::io::{self, ErrorKind, Write};

/// Text from elsewhere, with nothing left in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    let spell = |letter: char| {
        if letter == ' ' || letter.is_ascii_graphic() { letter.into() } else { letter.escape_default().to_string() }
    };
    text.chars().map(spell).collect::<Vec<String>>().concat()
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
