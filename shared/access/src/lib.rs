//! What the scaler and the agent both need to reach a server: secrets, the logins in URLs, and TLS.

mod redactor;
mod secrets;
mod server_url;
#[cfg(feature = "tls")]
pub mod stream;
#[cfg(feature = "tls")]
pub mod tls;

pub use redactor::{Redactor, root_cause, short};
pub use secrets::{ExposeSecret, LocalSecrets, SecretString, Secrets};
pub use server_url::{ServerUrl, is_loopback};
