//! The list of an append-only file's parts, in Redis's format.

use std::fmt::Write;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use config::Settings;

use crate::saving::{failure, replace_small, sync_parent};

/// Room for over ten thousand parts, where there are seldom more than three.
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Part {
    pub name: String,
    pub number: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Manifest {
    pub base: Option<Part>,
    pub increments: Vec<Part>,
    /// Parts that a Redis had yet to delete.
    pub history: Vec<Part>,
}

/// Where the parts lie, and how they are named.
pub(super) struct Directory {
    pub path: PathBuf,
    stem: String,
}

impl Directory {
    pub fn new(settings: &Settings) -> Directory {
        Directory { path: settings.dir.join(&settings.appenddirname), stem: settings.appendfilename.clone() }
    }

    pub fn manifest_path(&self) -> PathBuf {
        self.path.join(format!("{}.manifest", self.stem))
    }

    pub fn path_of(&self, part: &Part) -> PathBuf {
        self.path.join(&part.name)
    }

    pub fn next_base(&self, manifest: &Manifest) -> Part {
        let number = manifest.base.as_ref().map_or(1, |base| base.number + 1);
        Part { name: format!("{}.{number}.base.rdb", self.stem), number }
    }

    pub fn next_increment(&self, manifest: &Manifest) -> Part {
        let number = manifest.increments.last().map_or(1, |last| last.number + 1);
        Part { name: format!("{}.{number}.incr.aof", self.stem), number }
    }

    /// Makes the directory, unless it exists.
    pub fn create(&self) -> io::Result<()> {
        fs::create_dir_all(&self.path).map_err(failure("making", &self.path))?;
        sync_parent(&self.path)
    }

    pub fn read(&self) -> io::Result<Option<Manifest>> {
        let mut text = Vec::new();
        match File::open(self.manifest_path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?.take(MAX_BYTES as u64 + 1).read_to_end(&mut text)?,
        };
        Manifest::parse(&text).map(Some).map_err(io::Error::other)
    }

    pub fn write(&self, manifest: &Manifest) -> io::Result<()> {
        replace_small(&self.draft_path(), &self.manifest_path(), manifest.spell().as_bytes())
    }

    fn draft_path(&self) -> PathBuf {
        self.path.join(format!("temp-{}.manifest", self.stem))
    }

    /// Marks parts that come before the first manifest as unfinished. The rename that brings it also ends the mark.
    pub fn begin_draft(&self) -> io::Result<()> {
        let path = self.draft_path();
        File::create(&path).map_err(failure("making", &path))?;
        sync_parent(&path)
    }

    pub fn has_draft(&self) -> bool {
        self.draft_path().exists()
    }
}

impl Manifest {
    /// Those that hold the data, in order.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.base.iter().chain(&self.increments)
    }

    fn parse(text: &[u8]) -> Result<Manifest, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is larger than {} MB", MAX_BYTES >> 20));
        }
        let mut manifest = Manifest::default();
        for (number, line) in (1..).zip(text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii)) {
            if !line.is_empty() && !line.starts_with(b"#") {
                manifest.add(line).map_err(|why| format!("line {number} {why}"))?;
            }
        }
        if manifest.parts().next().is_none() { Err("it names no file".into()) } else { Ok(manifest) }
    }

    fn add(&mut self, line: &[u8]) -> Result<(), &'static str> {
        const MALFORMED: &str = "does not give a file with its seq and type";
        let words = resp::split_words(line).filter(|words| words.len().is_multiple_of(2)).ok_or(MALFORMED)?;
        let field = |key: &str| {
            let pair = words.chunks(2).find(|pair| pair[0].eq_ignore_ascii_case(key.as_bytes()));
            pair.and_then(|pair| str::from_utf8(&pair[1]).ok()).ok_or(MALFORMED)
        };
        let number = field("seq")?.parse::<u32>().or(Err(MALFORMED))?.into();
        let part = Part { name: field("file")?.into(), number };
        match field("type")? {
            _ if part.name.contains(['/', '\\']) => return Err("names a path, and not a file"),
            "b" if self.base.is_some() => return Err("names a second base"),
            "b" => self.base = Some(part),
            "i" if self.increments.last().is_some_and(|last| last.number >= number) => return Err("is out of order"),
            "i" => self.increments.push(part),
            "h" => self.history.push(part),
            _ => return Err("has an unknown type"),
        }
        Ok(())
    }

    fn spell(&self) -> String {
        let mut text = String::new();
        for (parts, kind) in [(self.base.as_slice(), 'b'), (&self.history, 'h'), (&self.increments, 'i')] {
            for Part { name, number } in parts {
                let is_plain = name.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"'".contains(&byte));
                let name = if is_plain { name.clone() } else { resp::quote(name.as_bytes()) };
                writeln!(text, "file {name} seq {number} type {kind}").expect("a string takes any text");
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_reads_the_same_however_it_was_saved() {
        let clean =
            "file \"a b.1.base.rdb\" seq 1 type b\nfile a.1.incr.aof seq 1 type h\nfile a.2.incr.aof seq 2 type i\n";
        let edited = format!("# note\r\n\r\n{}", clean.replace('\n', " startoffset 7\r\n").replace("seq", "SEQ"));
        assert_eq!(Manifest::parse(edited.trim_end().as_bytes()).unwrap().spell(), clean);
    }

    #[test]
    fn a_bad_line_is_named() {
        for (text, expected) in [
            ("file ../x seq 1 type b", "line 1 names a path, and not a file"),
            ("file a seq 2 type i\nfile b seq 2 type i", "line 2 is out of order"),
            ("file a seq 1 type b\nfile b seq 2 type b", "line 2 names a second base"),
            ("file a seq 1", "line 1 does not give a file with its seq and type"),
            ("", "it names no file"),
            (&"#".repeat(MAX_BYTES), "it names no file"),
            (&"#".repeat(MAX_BYTES + 1), "it is larger than 1 MB"),
        ] {
            assert_eq!(Manifest::parse(text.as_bytes()), Err(expected.into()));
        }
    }
}
