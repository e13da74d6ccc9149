//! The environment that keeps a child process away from real accounts, clusters and metadata services.

use std::process::Command;

/// A loopback address at which nothing listens: the endpoint for a process that should make no call.
pub const NOWHERE: &str = "http://127.0.0.1:9";

/// Inherited variables with these prefixes could name a real account or identity.
const INHERITED: [&str; 5] = ["AWS_", "AZURE_", "ECS_", "HEROKU_", "KUBERNETES_"];

/// Dummy credentials, AWS at `endpoint`, and every other default address pointed [`NOWHERE`].
pub fn safe_variables(endpoint: &str) -> Vec<(&'static str, String)> {
    [
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_DEFAULT_REGION", "us-east-1"),
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", NOWHERE),
        ("AZURE_POD_IDENTITY_AUTHORITY_HOST", NOWHERE),
        ("IDENTITY_ENDPOINT", NOWHERE),
        ("DOCKER_HOST", "tcp://127.0.0.1:9"),
        ("KUBECONFIG", "/dev/null"),
        ("NO_PROXY", "127.0.0.1,localhost"),
        ("no_proxy", "127.0.0.1,localhost"),
        ("SAM_CLI_TELEMETRY", "0"),
        ("CHECKPOINT_DISABLE", "1"),
        ("DO_NOT_TRACK", "1"),
    ]
    .map(|(name, value)| (name, value.to_owned()))
    .into()
}

/// Applies [`safe_variables`] to a command. For tokio's `Command`, go through `as_std_mut`.
pub trait SafeEnv {
    /// Drops inherited cloud settings and sets the safe ones. Call it before setting variables of your own.
    fn safe_env(&mut self, endpoint: &str) -> &mut Self;
}

impl SafeEnv for Command {
    fn safe_env(&mut self, endpoint: &str) -> &mut Self {
        for (name, _) in std::env::vars_os() {
            if INHERITED.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                self.env_remove(name);
            }
        }
        self.envs(safe_variables(endpoint))
    }
}
