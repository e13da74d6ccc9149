//! The two AWS emulators.

use anyhow::Result;

use super::{http, listen};
use crate::{Process, SafeEnv, Scratch, Tool, free_port};

/// moto, which models Auto Scaling and EC2 best.
pub struct Moto {
    url: String,
    process: Process,
}

impl Moto {
    pub const ACCOUNT: &str = "123456789012";

    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    /// With more environment variables, such as moto's own `MOTO_*` settings.
    pub fn start_with(variables: &[(&str, &str)]) -> Result<Self> {
        let port = free_port()?;
        let mut command = Tool::Moto.install()?.command("moto_server");
        command.envs(variables.iter().copied()).args(["-H", "127.0.0.1", "-p", &port.to_string()]);
        Ok(Self { url: http(port), process: listen(&mut command, port)? })
    }

    /// The value for `AWS_ENDPOINT_URL`.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn log(&self) -> String {
        self.process.output()
    }
}

/// ministack, which deploys SAM templates, runs their functions on schedule, and can enforce IAM.
pub struct Ministack {
    url: String,
    process: Process,
    _scratch: Scratch,
}

impl Ministack {
    pub const ACCOUNT: &str = "000000000000";

    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    /// With more environment variables.
    pub fn start_with(variables: &[(&str, &str)]) -> Result<Self> {
        let (port, scratch) = (free_port()?, Scratch::new()?);
        let url = http(port);
        let mut command = Tool::Ministack.install()?.command("ministack");
        command
            .safe_env(&url)
            .current_dir(scratch.path())
            .env("TMPDIR", scratch.path())
            .env("GATEWAY_PORT", port.to_string())
            .envs([("BIND_HOST", "127.0.0.1"), ("MINISTACK_HOST", "127.0.0.1")])
            .envs([("SFTP_ENABLED", "0"), ("IOT_MTLS_ENABLED", "0"), ("PYTHONUNBUFFERED", "1")])
            .envs(variables.iter().copied());
        Ok(Self { url, process: listen(&mut command, port)?, _scratch: scratch })
    }

    /// The value for `AWS_ENDPOINT_URL`.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn log(&self) -> String {
        self.process.output()
    }
}
