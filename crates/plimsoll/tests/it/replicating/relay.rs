//! A link between a replica and its primary that can be cut, held up or made to err.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use crate::support::{Port, Server, wait_until};

/// What befalls a connection once this many bytes have come from the primary.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Cut(usize),
    Flip(usize),
    /// Until the fault is lifted.
    Hold(usize),
}

#[derive(Default)]
struct State {
    fault: Option<Fault>,
    strikes: usize,
    links: Vec<TcpStream>,
    is_closed: bool,
}

type Shared = Arc<(Mutex<State>, Condvar)>;

pub struct Relay {
    port: Port,
    shared: Shared,
}

impl Relay {
    pub fn to(primary: &Server) -> Self {
        let relay = Self { port: Port::claim(), shared: Shared::default() };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, relay.port())).unwrap();
        let (shared, target) = (relay.shared.clone(), primary.port());
        thread::spawn(move || {
            for replica in listener.incoming().take_while(|_| !shared.0.lock().unwrap().is_closed) {
                // The replica tries again if this fails.
                let _ = replica.and_then(|replica| join(replica, target, shared.clone()));
            }
        });
        relay
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn set(&self, fault: Option<Fault>) {
        let mut state = self.shared.0.lock().unwrap();
        (state.fault, state.strikes) = (fault, 0);
        self.shared.1.notify_all();
    }

    /// Cuts the links that there are, and each new one until the fault is lifted.
    pub fn sever(&self) {
        self.set(Some(Fault::Cut(0)));
        self.shared.0.lock().unwrap().links.drain(..).for_each(|link| _ = link.shutdown(Shutdown::Both));
    }

    #[track_caller]
    pub fn await_strikes(&self, count: usize) {
        wait_until("the fault has struck", || self.shared.0.lock().unwrap().strikes >= count);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.sever();
        self.shared.0.lock().unwrap().is_closed = true;
        // This rouses the listener.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()));
    }
}

fn join(replica: TcpStream, target: u16, shared: Shared) -> io::Result<()> {
    let primary = TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
    [&replica, &primary].into_iter().try_for_each(|socket| socket.set_nodelay(true))?;
    shared.0.lock().unwrap().links.push(replica.try_clone()?);
    let (mut from, mut to) = (replica.try_clone()?, primary.try_clone()?);
    thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
    thread::spawn(move || {
        let _ = pass_on(&primary, &replica, &shared);
        [primary, replica].map(|socket| socket.shutdown(Shutdown::Both))
    });
    Ok(())
}

fn pass_on(mut primary: &TcpStream, mut replica: &TcpStream, shared: &Shared) -> io::Result<()> {
    let (mut buffer, mut passed) = (vec![0; 1 << 16], 0);
    loop {
        let length = primary.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        let mut rest = &mut buffer[..length];
        let fault = shared.0.lock().unwrap().fault;
        if let Some(kind @ (Fault::Cut(at) | Fault::Flip(at) | Fault::Hold(at))) = fault
            && (passed..passed + length).contains(&at)
        {
            replica.write_all(rest.split_off_mut(..at - passed).unwrap())?;
            let mut state = shared.0.lock().unwrap();
            state.strikes += 1;
            match kind {
                Fault::Cut(_) => return Ok(()),
                Fault::Flip(_) => rest[0] ^= 1,
                Fault::Hold(_) => drop(shared.1.wait_while(state, |state| state.fault == fault)),
            }
        }
        replica.write_all(rest)?;
        passed += length;
    }
}
