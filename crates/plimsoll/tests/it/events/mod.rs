//! Keyspace notifications.
