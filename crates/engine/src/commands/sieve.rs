//! Names that wait to be matched against a glob. They are copied out so that matching, however slow, holds no shard.

use resp::GlobMatch;

pub(super) struct Sieve {
    /// `None` lets every name through, even the empty one, which no glob with a star does.
    pattern: Option<Box<[u8]>>,
    /// Names end to end, and where each starts.
    names: Vec<u8>,
    starts: Vec<usize>,
    /// How far the last of them has been matched.
    glob: GlobMatch,
}

impl Sieve {
    pub fn new(pattern: &[u8]) -> Sieve {
        let pattern = (pattern != b"*").then(|| pattern.into());
        Sieve { pattern, names: Vec::new(), starts: Vec::new(), glob: GlobMatch::default() }
    }

    pub fn passes_all(&self) -> bool {
        self.pattern.is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn add(&mut self, name: &[u8]) {
        self.starts.push(self.names.len());
        self.names.extend_from_slice(name);
    }

    /// Drops names until one matches, which stays until [`Self::pop`]. `None` means that the names or the fuel ran out,
    /// perhaps in the middle of a name.
    pub fn next_match(&mut self, fuel: &mut usize) -> Option<&[u8]> {
        loop {
            let start = *self.starts.last()?;
            let matches = |pattern| self.glob.advance(pattern, &self.names[start..], false, fuel);
            if self.pattern.as_deref().map_or(Some(true), matches)? {
                return Some(&self.names[start..]);
            }
            self.pop();
        }
    }

    pub fn pop(&mut self) {
        self.names.truncate(self.starts.pop().unwrap_or(0));
        self.glob = GlobMatch::default();
    }

    pub fn memory(&self) -> usize {
        self.pattern.as_ref().map_or(0, |pattern| pattern.len()) + self.names.capacity()
    }
}
