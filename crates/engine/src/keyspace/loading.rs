//! Putting in the keys of a file.
