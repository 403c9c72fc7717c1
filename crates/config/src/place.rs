//! Where a directive was given.

use std::fmt;
use std::path::PathBuf;

/// Lines and arguments count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    File {
        path: PathBuf,
        line: Line,
    },
    StandardInput {
        line: Line,
    },
    CommandLine {
        argument: usize,
    },
    /// A command has made it.
    Running,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::StandardInput { line } => write!(f, "standard input, line {line}"),
            Self::CommandLine { argument } => write!(f, "command line, argument {argument}"),
            Self::Running => write!(f, "the running server"),
        }
    }
}

/// An error cannot quote its line, which may hold a password. So it names what a reader of the line would overlook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    pub(crate) number: usize,
    oddity: Option<&'static &'static str>,
}

/// What editors, web pages and terminals leave in a line.
static STRAY: [(&str, &str); 6] = [
    ("\0", "a NUL byte, as a file in UTF-16 does"),
    ("\x1b", "a terminal's escape code"),
    ("\u{a0}", "a no-break space"),
    ("\u{200b}", "a zero-width space"),
    ("\u{201c}", "a curly quote"),
    ("\u{2018}", "a curly quote"),
];

impl Line {
    pub(crate) fn new(number: usize, text: &[u8]) -> Line {
        let has = |stray: &str| text.windows(stray.len()).any(|bytes| bytes == stray.as_bytes());
        let stray = STRAY.iter().find(|(stray, _)| has(stray)).map(|(_, name)| name);
        let comment = text.split(u8::is_ascii_whitespace).any(starts_comment);
        Line { number, oddity: stray.or(comment.then_some(&"a comment that is not on a line of its own")) }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.number)?;
        self.oddity.map_or(Ok(()), |oddity| write!(f, " (which has {oddity})"))
    }
}

/// Whether a word looks like the start of a comment. The hash of a user's password does not.
pub(crate) fn starts_comment(word: &[u8]) -> bool {
    const LONGER_THAN_WORDS: usize = 32;
    word.starts_with(b"#") && word.len() < LONGER_THAN_WORDS
}
