//! Azurite, Microsoft's emulator of Azure Storage Queues.

use anyhow::Result;

use super::{http, listen};
use crate::{Process, Scratch, Tool, free_port};

pub struct Azurite {
    port: u16,
    _process: Process,
    _scratch: Scratch,
}

impl Azurite {
    pub const ACCOUNT: &str = "dev";
    /// The account's key, in base64.
    pub const KEY: &str = "dGVzdGtleQ==";

    pub fn start() -> Result<Self> {
        let (port, scratch) = (free_port()?, Scratch::new()?);
        let mut command = Tool::Azurite.install()?.command("azurite-queue");
        command
            .current_dir(scratch.path())
            .env("AZURITE_ACCOUNTS", format!("{}:{}", Self::ACCOUNT, Self::KEY))
            .args(["--queueHost", "127.0.0.1", "--queuePort", &port.to_string()])
            .args(["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]);
        Ok(Self { port, _process: listen(&mut command, port)?, _scratch: scratch })
    }

    /// The account's queue endpoint, with no trailing slash.
    pub fn url(&self) -> String {
        format!("{}/{}", http(self.port), Self::ACCOUNT)
    }

    pub fn connection_string(&self) -> String {
        let (account, key, url) = (Self::ACCOUNT, Self::KEY, self.url());
        format!("DefaultEndpointsProtocol=http;AccountName={account};AccountKey={key};QueueEndpoint={url};")
    }
}
