//! Which certificate the state's server must show.

use headcount_access::{ExposeSecret, LocalSecrets, Secrets, tls};
use headcount_config::Secret;
use headcount_protocol::Failure;
use tokio_rustls::rustls::ClientConfig;

#[derive(Default)]
pub(crate) struct Trust {
    ca_file: Option<String>,
    skip_verify: bool,
}

impl Trust {
    /// Takes its own out of the options. Of two with one name, the later counts.
    pub fn take(options: &mut Vec<(String, String)>) -> Self {
        let mut trust = Self::default();
        for (name, value) in std::mem::take(options) {
            match name.as_str() {
                // This is how libpq names the system's CAs.
                "sslrootcert" if value == "system" => trust.ca_file = None,
                "ca_file" | "sslrootcert" => trust.ca_file = Some(value),
                "insecure_skip_verify" => trust.skip_verify = value == "true",
                _ => options.push((name, value)),
            }
        }
        trust
    }

    /// Whether the user has said anything of TLS, and so expects it.
    pub fn is_given(&self) -> bool {
        self.ca_file.is_some() || self.skip_verify
    }

    pub async fn config(&self) -> Result<ClientConfig, Failure> {
        let pem = match &self.ca_file {
            Some(path) => Some(LocalSecrets.reveal(&Secret::File(path.into())).await.map_err(Failure::refused)?),
            None => None,
        };
        tls::client(pem.as_ref().map(ExposeSecret::expose_secret), self.skip_verify)
    }
}

/// For a connection that could not be made.
pub(crate) fn unreachable(cause: &str) -> Failure {
    let failure = Failure::refused(format!("cannot be reached: {cause}"));
    if !tls::is_untrusted(cause) {
        return failure;
    }
    failure.with_fix(
        "end the state with ?ca_file=PATH for its certificate or its CA, or, where that keeps changing as on Heroku, \
         with ?insecure_skip_verify=true",
    )
}
