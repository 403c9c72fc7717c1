//! Applies files, their includes and the command line to the defaults, in order.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::arguments::{Arguments, Statement};
use crate::directive::{Class, Directive, Mutability};
use crate::place::Line;
use crate::table::{self, INCLUDE};
use crate::{Declaration, LoadError, Place, Settings, ValueError};

/// Real configurations nest two or three deep.
const MAX_INCLUDE_DEPTH: usize = 16;
/// A few files that each include the next several times would otherwise be read for hours.
const MAX_INCLUDES: usize = 10_000;
/// Of a file with all that it includes: a hundred times the stock file. Without a bound, naming a data file by mistake would fill the memory.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Longer than any directive's name.
const MAX_NAME_BYTES: usize = 64;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Reads the settings from the arguments after the program's name: `[redis.conf | -] [--directive value…]`.
///
/// The file comes first, then standard input, then the command line, and the last value of a directive counts.
pub fn load(args: &[OsString]) -> Result<Settings, LoadError> {
    let mut loader = Loader::new(Settings::default());
    loader.launch.args = args.to_vec();
    loader.apply_launch()?;
    Ok(Settings { launch: Arc::new(loader.launch), ..loader.settings })
}

/// What it takes to load the settings again as the start did.
#[derive(Clone, Debug, Default)]
pub(crate) struct Launch {
    args: Vec<OsString>,
    /// What cannot be read twice: standard input, and files that are pipes.
    standard_input: Option<Vec<u8>>,
    pipes: BTreeMap<PathBuf, Vec<u8>>,
}

pub(crate) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    read_bounded(File::open(path)?)
}

fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    check_size(source.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)?)?;
    Ok(text)
}

pub(crate) fn check_size(bytes: usize) -> io::Result<()> {
    if bytes as u64 > MAX_FILE_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("larger than {} MB", MAX_FILE_BYTES >> 20)));
    }
    Ok(())
}

/// The lines of a file, each with its line ending. A lone CR is one, or a first comment would hide the whole file.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.chunk_by(|&byte, &next| byte != b'\n' && (byte != b'\r' || next == b'\n'))
}

/// The lines that are neither blank nor comments, trimmed, with their numbers. Files that have been joined have their
/// byte order marks in the middle.
pub(crate) fn statements(text: &[u8]) -> impl Iterator<Item = (&[u8], Line)> {
    let trimmed = lines(text).map(|line| line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii()).zip(1..);
    trimmed.filter(|(line, _)| !matches!(line, [] | [b'#', ..])).map(|(line, number)| (line, Line::new(number, line)))
}

/// A statement that has been applied.
pub(crate) struct Applied {
    pub directive: &'static Directive,
    pub place: Place,
    /// As it was written.
    pub value: Vec<u8>,
}

pub(crate) struct Loader {
    pub settings: Settings,
    pub applied: Vec<Applied>,
    pub has_includes: bool,
    /// The real paths of the files that are being read, outermost first.
    open_files: Vec<PathBuf>,
    /// How many files have been included, and the bytes of all that has been read.
    included: usize,
    bytes: usize,
    launch: Launch,
}

impl Loader {
    pub fn new(settings: Settings) -> Self {
        let (applied, open_files, launch) = Default::default();
        Self { settings, applied, has_includes: false, open_files, included: 0, bytes: 0, launch }
    }

    /// Loads what the next start would, if it were started as the one that gave these settings.
    pub fn restart(running: &Settings) -> Result<Self, LoadError> {
        let settings = Settings::starting_in(running.started_in.clone());
        let mut loader = Self { launch: Launch::clone(&running.launch), ..Self::new(settings) };
        loader.apply_launch()?;
        Ok(loader)
    }

    fn apply_launch(&mut self) -> Result<(), LoadError> {
        let args = self.launch.args.clone();
        let arguments = Arguments::parse(&args)?;
        if let Some(path) = arguments.file {
            let path: PathBuf = self.settings.dir.join(path).components().collect();
            let text = self.read(&path).map_err(|error| LoadError::Unreadable { path: path.clone(), error })?;
            self.apply_file(&path, &text)?;
            self.settings.file = Some(path);
        }
        if arguments.standard_input {
            let text = self.launch.standard_input.take().map_or_else(|| read_bounded(io::stdin().lock()), Ok);
            let text = text.map_err(LoadError::UnreadableInput)?;
            self.apply_text(&text, |line| Place::StandardInput { line })?;
            self.launch.standard_input = Some(text);
        }
        for statement in arguments.statements {
            self.apply(statement)?;
        }
        self.finish()
    }

    fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        if let Some(text) = self.launch.pipes.get(path) {
            return Ok(text.clone());
        }
        let text = read_file(path)?;
        if !path.is_file() {
            self.launch.pipes.insert(path.into(), text.clone());
        }
        Ok(text)
    }

    pub fn apply_file(&mut self, path: &Path, text: &[u8]) -> Result<(), LoadError> {
        self.open_files.push(real_path(path));
        self.apply_text(text, |line| Place::File { path: path.to_owned(), line })?;
        self.open_files.pop();
        Ok(())
    }

    fn apply_text(&mut self, text: &[u8], place: impl Fn(Line) -> Place) -> Result<(), LoadError> {
        self.bytes += text.len();
        for (line, number) in statements(text) {
            if let Some(statement) = Statement::parse(line, place(number))? {
                self.apply(statement)?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, Statement { place, name, values }: Statement) -> Result<(), LoadError> {
        let invalid = |name, error| LoadError::Invalid { place: place.clone(), name, error };
        if name.eq_ignore_ascii_case(INCLUDE.as_bytes()) {
            let [pattern] = &values[..] else { return Err(invalid(INCLUDE, ValueError::Arity)) };
            return self.include(Path::new(OsStr::from_bytes(pattern)), place);
        }
        let Some(directive) = table::find(&name) else { return Err(unknown(&name, place)) };
        if let Class::Listed(list) = directive.class {
            list(&mut self.settings).push(Declaration { place, words: values });
            return Ok(());
        }
        let value = match (&values[..], directive.syntax.is_list()) {
            ([value], false) => value.clone(),
            (_, false) => return Err(invalid(directive.name, ValueError::Arity)),
            ([list], true) => match resp::split_words(list) {
                Some(words) => words.join(&b' '),
                None => return Err(LoadError::UnbalancedQuotes { place }),
            },
            (words, true) => words.join(&b' '),
        };
        // The first `save` replaces the defaults, and each later one that is not empty adds to it.
        let is_save = |directive: &Directive| directive.name == "save";
        let adds = is_save(directive) && !value.is_empty() && self.applied.iter().rev().any(|it| is_save(it.directive));
        let mut points = if adds { mem::take(&mut self.settings.save) } else { Vec::new() };
        directive.assign(&mut self.settings, &value).map_err(|error| invalid(directive.name, error))?;
        if adds {
            points.append(&mut self.settings.save);
            self.settings.save = points;
        }
        if directive.mutability == Mutability::Action {
            self.judge(directive, &place)?;
        }
        self.applied.push(Applied { directive, place, value });
        Ok(())
    }

    fn include(&mut self, pattern: &Path, place: Place) -> Result<(), LoadError> {
        self.has_includes = true;
        let failed = |path: &Path, error| LoadError::Include { place: place.clone(), path: path.to_owned(), error };
        for path in expand(&self.settings.dir, pattern).map_err(|error| failed(pattern, error))? {
            if self.open_files.contains(&real_path(&path)) {
                return Err(LoadError::IncludeCycle { place, path });
            }
            if self.open_files.len() > MAX_INCLUDE_DEPTH {
                return Err(LoadError::IncludeTooDeep { place, limit: MAX_INCLUDE_DEPTH });
            }
            self.included += 1;
            if self.included > MAX_INCLUDES {
                return Err(LoadError::TooManyIncludes { place, limit: MAX_INCLUDES });
            }
            let text = self.read(&path).map_err(|error| failed(&path, error))?;
            if check_size(self.bytes + text.len()).is_err() {
                return Err(LoadError::TooLarge { place, megabytes: MAX_FILE_BYTES >> 20 });
            }
            self.apply_file(&path, &text)?;
        }
        Ok(())
    }

    fn judge(&self, directive: &Directive, place: &Place) -> Result<(), LoadError> {
        match directive.refusal(&self.settings) {
            Some(refusal) => Err(LoadError::Refused { place: place.clone(), name: directive.name, refusal }),
            None => Ok(()),
        }
    }

    /// Makes the checks that only final values must pass. Going backwards blames the statement that set the value.
    fn finish(&self) -> Result<(), LoadError> {
        for Applied { directive, place, .. } in self.applied.iter().rev() {
            self.judge(directive, place)?;
            // The dot makes the look-up fail for a plain file, and for a directory that cannot be entered.
            if directive.name == "dir"
                && let Err(error) = self.settings.dir.join(".").metadata()
            {
                return Err(LoadError::Directory { place: place.clone(), path: self.settings.dir.clone(), error });
            }
        }
        Ok(())
    }
}

/// A pipe, such as a shell's process substitution, has no real path and stands for itself.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The files that an include names, in alphabetical order. A pattern may match none, but a plain path must exist.
fn expand(dir: &Path, pattern: &Path) -> io::Result<Vec<PathBuf>> {
    if !pattern.as_os_str().as_bytes().iter().any(|byte| b"*?[".contains(byte)) {
        return Ok(vec![dir.join(pattern)]);
    }
    let pattern = Path::new(&glob::Pattern::escape(&dir.to_string_lossy())).join(pattern);
    let pattern = pattern.to_str().ok_or_else(|| io::Error::other("a pattern must be valid UTF-8"))?;
    let matches = glob::glob(pattern).map_err(io::Error::other)?;
    let mut paths: Vec<PathBuf> = matches.collect::<Result<_, _>>().map_err(io::Error::other)?;
    // Editors leave hidden files beside the ones that they edit. The library's option to skip them panics on a name
    // that is not UTF-8.
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."));
    paths.retain(|path| !is_hidden(path) || is_hidden(Path::new(pattern)));
    Ok(paths)
}

/// Shows a word only as far as it looks like a name, since `requirepass=secret` is one word.
fn unknown(word: &[u8], place: Place) -> LoadError {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    let mut name: String = word.iter().take(MAX_NAME_BYTES).take_while(is_in_name).copied().map(char::from).collect();
    let nearest = table::nearest(&name);
    if name.len() < word.len() {
        name.push_str("...");
    }
    LoadError::Unknown { place, name, nearest }
}
