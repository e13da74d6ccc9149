//! What may stand in front of a server on loopback. Each runs until the test's runtime ends.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Adds TLS to the server at a port, and returns its own.
pub async fn with_tls(port: u16, certificate: &Path, key: &Path) -> Result<u16> {
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![CertificateDer::from_pem_file(certificate)?], PrivateKeyDer::from_pem_file(key)?)?;
    let acceptor = TlsAcceptor::from(Arc::new(config));
    serve(move |client| {
        let handshake = acceptor.accept(client);
        async move {
            let mut client = handshake.await?;
            copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await?).await
        }
    })
    .await
}

/// An HTTP proxy whose every tunnel leads to the server at a port. Returns its own, and a count of the tunnels.
pub async fn proxy_to(port: u16) -> Result<(u16, Arc<AtomicU32>)> {
    let tunnels = Arc::new(AtomicU32::new(0));
    let count = Arc::clone(&tunnels);
    let own_port = serve(move |client| {
        count.fetch_add(1, Ordering::Relaxed);
        async move {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while client.read_line(&mut head).await? > "\r\n".len() {}
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await?).await
        }
    });
    Ok((own_port.await?, tunnels))
}

async fn serve<F>(handle: impl Fn(TcpStream) -> F + Send + 'static) -> Result<u16>
where
    F: Future<Output = std::io::Result<(u64, u64)>> + Send + 'static,
{
    let port = headcount_testbed::free_port()?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(handle(client));
        }
    });
    Ok(port)
}
