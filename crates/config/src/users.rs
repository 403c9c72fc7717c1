//! Reading and writing `user` lines. What their rules mean is the engine's business.

use std::io;
use std::path::PathBuf;

use crate::load::{read_file, real_path, statements};
use crate::place::Line;
use crate::rewrite::replace;
use crate::{Declaration, LoadError, Place, Settings};

pub(crate) const USER: &str = "user";

/// The running server's users, for `CONFIG REWRITE`. A description is a name and its rules, one space apart.
pub struct UserLines<'a> {
    pub present: Vec<Vec<u8>>,
    /// The description of the user who exists without any line.
    pub implied: Vec<u8>,
    pub describe: Describe<'a>,
}

/// Gives the description of the user that the words of a line make, if they make one.
type Describe<'a> = &'a dyn Fn(&[Vec<u8>]) -> Option<Vec<u8>>;

impl Settings {
    fn acl_path(&self) -> Option<PathBuf> {
        self.aclfile.as_ref().map(|path| self.dir.join(path))
    }

    /// The lines of the ACL file as it is now, or else the `user` directives.
    pub fn declared_users(&self) -> Result<Vec<Declaration>, LoadError> {
        let Some(path) = self.acl_path() else { return Ok(self.users.clone()) };
        if let Some(user) = self.users.first() {
            return Err(LoadError::UsersTwice { place: user.place.clone() });
        }
        let text = read_file(&path).map_err(|error| LoadError::Unreadable { path: path.clone(), error })?;
        let declaration = |(text, line): (&[u8], Line)| {
            let place = Place::File { path: path.clone(), line };
            // As in Redis, quotes mean nothing in this file.
            let mut words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            if !words.next().is_some_and(|first| first.eq_ignore_ascii_case(USER.as_bytes())) {
                return Err(LoadError::NotUser { place });
            }
            Ok(Declaration { place, words: words.map(Vec::from).collect() })
        };
        statements(&text).map(declaration).collect()
    }

    /// Replaces the ACL file in one step, with a line for each description. It is on the disk when this returns.
    pub fn save_users(&self, descriptions: &[Vec<u8>]) -> io::Result<()> {
        let path = self.acl_path().ok_or(io::ErrorKind::NotFound)?;
        let lines = descriptions.iter().map(|user| [USER.as_bytes(), b" ", user, b"\n"].concat());
        replace(&real_path(&path), &lines.flatten().collect::<Vec<_>>())
    }
}
