//! Turns the name of a secret into its value.

use std::io;
use std::path::Path;

use async_trait::async_trait;
use encoding_rs_io::DecodeReaderBytes;
use headcount_config::{MAX_VALUE_BYTES, Secret};
use headcount_core::Failure;
pub use secrecy::{ExposeSecret, SecretString};
use tokio::io::AsyncReadExt;

/// Back ends ask on every use, so that a rotated secret takes effect. A source that is slow or billed keeps a cache.
#[async_trait]
pub trait Secrets: Send + Sync {
    async fn reveal(&self, secret: &Secret) -> Result<SecretString, Failure>;
}

/// Secrets in the environment and in files.
#[derive(Debug, Clone, Copy, Default)]
pub struct LocalSecrets;

#[async_trait]
impl Secrets for LocalSecrets {
    async fn reveal(&self, secret: &Secret) -> Result<SecretString, Failure> {
        let unreadable = |why: &dyn std::fmt::Display| {
            Failure::missing(format!("the secret {} cannot be read: {why}", secret.shown()))
        };
        let bytes = match secret {
            // The variable's own error would quote a value that is not UTF-8.
            Secret::Env(name) => std::env::var(name).map_err(|_| unreadable(&"set that variable"))?.into_bytes(),
            Secret::File(path) => read_file(path).await.map_err(|error| unreadable(&error))?,
            Secret::Ssm(_) | Secret::SecretsManager(_) => {
                return Err(unreadable(&"this build lacks the \"secrets\" feature"));
            }
        };
        decode(&bytes).map_err(|error| unreadable(&error))
    }
}

/// A secret as an editor or `echo` saved it. The line break at its end is no part of it.
fn decode(bytes: &[u8]) -> io::Result<SecretString> {
    let text = io::read_to_string(DecodeReaderBytes::new(bytes))?;
    Ok(text.trim_end_matches(['\r', '\n']).into())
}

async fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    tokio::fs::File::open(path).await?.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut bytes).await?;
    if bytes.len() > MAX_VALUE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB; name the right file", MAX_VALUE_BYTES >> 20)));
    }
    Ok(bytes)
}
