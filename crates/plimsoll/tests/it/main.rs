//! Tests that talk to a running server. They share one binary, so that they are linked once and run in parallel.

mod acl;
mod appending;
mod blessing;
mod blocking;
mod clients;
mod compressing;
mod connections;
mod differential;
mod doctor;
mod events;
mod fleet;
mod http;
mod incidents;
mod inspect;
mod limits;
mod loading;
mod migrate;
mod pubsub;
mod replicating;
mod saving;
mod scripts;
mod start_up;
mod support;
mod threads;
mod tls;
mod tracking;
