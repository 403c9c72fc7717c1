//! TCP ports that no other test will take, in this process or another.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::program::hold_off_spawning;

/// Below the range that the kernel gives to outgoing connections, so that none takes a port before its server does.
const PORTS: Range<u16> = 20_000..32_000;

/// A claim on a port number.
#[derive(Debug)]
pub struct Port {
    pub number: u16,
    /// The UDP port of the same number serves as a machine-wide lock that dies with its holder.
    _lock: UdpSocket,
}

impl Port {
    pub fn claim() -> Self {
        static TRIED: AtomicUsize = AtomicUsize::new(0);
        let _no_children = hold_off_spawning();
        let start = std::process::id() as usize * 211;
        let candidates = PORTS.map(|_| (start + TRIED.fetch_add(1, Ordering::Relaxed)) % PORTS.len());
        candidates.map(|offset| PORTS.start + offset as u16).find_map(Self::try_claim).expect("a port is free")
    }

    fn try_claim(number: u16) -> Option<Self> {
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Self { number, _lock: lock })
    }
}
