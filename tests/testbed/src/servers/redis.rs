//! A Redis server that keeps nothing on disk.

use std::process::Command;

use anyhow::Result;

use crate::{Installed, Process, Tool, free_port};

pub struct Redis {
    port: u16,
    tool: Installed,
    command: Command,
    process: Process,
}

impl Redis {
    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    /// With more arguments, such as `["--requirepass", "secret"]`.
    pub fn start_with(arguments: &[&str]) -> Result<Self> {
        Self::start_from(Tool::Redis, arguments)
    }

    /// Another version, or Valkey, whose programs also go by Redis's names.
    pub fn start_from(tool: Tool, arguments: &[&str]) -> Result<Self> {
        let (tool, port) = (tool.install()?, free_port()?);
        let mut command = tool.command("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]).args(arguments);
        Ok(Self { port, tool, process: super::listen(&mut command, port)?, command })
    }

    /// On the same port. It has what it last saved, if anything.
    pub fn restart(&mut self) -> Result<()> {
        self.process.terminate()?;
        self.process = Process::spawn(&mut self.command)?;
        self.process.wait_for_output("Ready to accept connections")
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// `redis-cli`, pointed at this server.
    pub fn cli(&self) -> Command {
        let mut command = self.tool.command("redis-cli");
        command.args(["-h", "127.0.0.1", "-p", &self.port.to_string()]);
        command
    }
}
