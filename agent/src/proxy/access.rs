//! Who may borrow the guard's credentials.
//!
//! A worker that the guard starts is given an endpoint with a secret in its path. One that is only told the address is
//! known by the user that owns its socket.

use std::fs::File;
use std::io::BufReader;
use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use nix::unistd::Uid;
use procfs_core::net::{TcpNetEntries, TcpState};
use procfs_core::{ExplicitSystemInfo, FromBufReadSI};
use subtle::ConstantTimeEq;

#[derive(Clone)]
pub struct Access {
    pub address: SocketAddr,
    secret: String,
    /// Whose processes need no secret.
    pub(super) user: Option<Uid>,
}

impl Access {
    pub fn new(address: SocketAddr, user: Option<Uid>) -> Result<Self> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
        Ok(Self { address, secret: format!("{:032x}", u128::from_be_bytes(random)), user })
    }

    /// The value for `AWS_ENDPOINT_URL_SQS`.
    pub fn endpoint(&self) -> String {
        format!("http://{}/{}", self.address, self.secret)
    }

    /// A queue's URL for a client that sends its calls to that URL's host.
    pub(super) fn local_url(&self, url: &str) -> String {
        let path = url.splitn(4, '/').nth(3).unwrap_or_default();
        format!("{}/{path}", self.endpoint())
    }

    /// Whether a path or a URL has the secret as one of its segments.
    pub(super) fn has_secret(&self, path: &str) -> bool {
        path.split('/').any(|segment| segment.as_bytes().ct_eq(self.secret.as_bytes()).into())
    }

    /// The user that owns the other end of a connection. Only Linux tells.
    pub(super) fn owner_of(&self, peer: SocketAddr) -> Option<Uid> {
        // Only the byte order matters to these tables.
        let is_little_endian = cfg!(target_endian = "little");
        let system = ExplicitSystemInfo { boot_time_secs: 0, ticks_per_second: 0, page_size: 0, is_little_endian };
        // Java reaches an IPv4 address through an IPv6 socket.
        let same = |a: SocketAddr, b: SocketAddr| a.port() == b.port() && a.ip().to_canonical() == b.ip();
        ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().find_map(|table| {
            let sockets = TcpNetEntries::from_buf_read(BufReader::new(File::open(table).ok()?), &system).ok()?;
            // A socket that has been closed is listed as root's.
            let mut open = sockets.0.into_iter().filter(|socket| socket.state == TcpState::Established);
            let socket = open.find(|it| same(it.local_address, peer) && same(it.remote_address, self.address))?;
            Some(Uid::from_raw(socket.uid))
        })
    }
}
