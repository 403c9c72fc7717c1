//! Writing a file.
