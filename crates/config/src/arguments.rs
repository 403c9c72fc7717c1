//! Redis's command line: `[file] [-] [--directive value…]`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::{LoadError, Place};

/// A directive's name with its arguments.
pub(crate) struct Statement {
    pub place: Place,
    pub name: Vec<u8>,
    pub values: Vec<Vec<u8>>,
}

impl Statement {
    /// Splits a line by Redis's quoting rules. A blank line is `None`.
    pub fn parse(line: &[u8], place: Place) -> Result<Option<Self>, LoadError> {
        let Some(words) = resp::split_words(line) else { return Err(LoadError::UnbalancedQuotes { place }) };
        let mut words = words.into_iter();
        Ok(words.next().map(|name| Self { place, name, values: words.collect() }))
    }

    /// Whether the next argument is a value even if it starts with dashes, as a password may. Scripts pass a bare
    /// `--save` for an empty list of save points, and `--sentinel` never has a value.
    fn awaits_value(&self) -> bool {
        self.values.is_empty() && !matches!(self.name.to_ascii_lowercase().as_slice(), b"save" | b"sentinel")
    }
}

#[derive(Default)]
pub(crate) struct Arguments<'a> {
    pub file: Option<&'a Path>,
    pub standard_input: bool,
    pub statements: Vec<Statement>,
}

impl<'a> Arguments<'a> {
    pub fn parse(args: &'a [OsString]) -> Result<Self, LoadError> {
        let mut parsed = Self::default();
        for (arg, argument) in args.iter().zip(1..) {
            let place = Place::CommandLine { argument };
            match (arg.as_bytes(), parsed.statements.last_mut()) {
                (value, Some(open)) if open.awaits_value() => open.values.push(value.to_vec()),
                (b"-", open) if open.is_none() || argument == args.len() => parsed.standard_input = true,
                // One argument may hold the name and its values, as in "--port 6380".
                ([b'-', b'-', line @ ..], _) => match Statement::parse(line, place.clone())? {
                    Some(statement) => parsed.statements.push(statement),
                    None => return Err(LoadError::StrayArgument { place }),
                },
                (value, Some(open)) => open.values.push(value.to_vec()),
                (path, None) if argument == 1 && !path.starts_with(b"-") => parsed.file = Some(Path::new(arg)),
                (_, None) => return Err(LoadError::StrayArgument { place }),
            }
        }
        Ok(parsed)
    }
}
