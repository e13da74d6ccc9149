//! A connection to the host of a URL, for clients that take any stream.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::ServerUrl;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub async fn open(server: &ServerUrl, default_port: u16, tls: Option<TlsConnector>) -> io::Result<Box<dyn Duplex>> {
    let tcp = TcpStream::connect((server.host(), server.url.port().unwrap_or(default_port))).await?;
    tcp.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Box::new(tcp)) };
    let name = ServerName::try_from(server.host().to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(tls.connect(name, tcp).await?))
}
