//! Starting from a file.
