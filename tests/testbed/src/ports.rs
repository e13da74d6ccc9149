//! Loopback ports that no other test will be given.

use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Context, Result};

/// Below the range that the kernel gives to outgoing connections, one of which could take a port before its server does.
const PORTS: Range<u16> = 20_000..32_000;

/// Holding the UDP port of the same number reserves a TCP port against other test processes until this one ends.
static RESERVED: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());

/// A TCP port on 127.0.0.1 at which nothing listens, and which this function never returns twice.
pub fn free_port() -> Result<u16> {
    let first = std::process::id() as usize * 61 % PORTS.len();
    let reserve = |port| {
        let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        (!is_listening(port)).then_some((port, reservation))
    };
    let (port, reservation) =
        PORTS.cycle().skip(first).take(PORTS.len()).find_map(reserve).context("no loopback port is free")?;
    RESERVED.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).push(reservation);
    Ok(port)
}

/// Whether something accepts connections at this port on 127.0.0.1.
pub fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}
