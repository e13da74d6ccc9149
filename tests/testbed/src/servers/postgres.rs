//! A PostgreSQL server. Its user `postgres` needs no password, and any other does.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nix::unistd::Uid;

use crate::{Installed, Process, Run, Scratch, Signal, Tool, free_port};

/// PostgreSQL will not run as root.
const NOBODY: u32 = 65_534;
const LOGINS: &str = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";

pub struct Postgres {
    port: u16,
    tool: Installed,
    process: Option<Process>,
    folder: Scratch,
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let mut server =
            Self { port: free_port()?, tool: Tool::Postgres.install()?, process: None, folder: Scratch::new()? };
        give_away(server.folder.path())?;
        server.command("initdb").args(["--no-sync", "--username=postgres", "--locale=C", "--encoding=UTF8"]).read()?;
        server.folder.write("data/pg_hba.conf", LOGINS)?;
        server.restart()?;
        Ok(server)
    }

    /// It keeps its data and its port.
    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        let mut command = self.command("postgres");
        command.args(["-h", "127.0.0.1", "-p", &self.port.to_string(), "-k", "", "-F"]);
        let process = self.process.insert(Process::spawn(&mut command)?);
        process.wait_for_output("ready to accept connections")
    }

    /// Restarts it, to offer TLS as well.
    pub fn add_tls(&mut self, certificate: &Path, key: &Path) -> Result<()> {
        for (source, name) in [(certificate, "data/server.crt"), (key, "data/server.key")] {
            let copy = self.folder.write(name, fs::read(source)?)?;
            fs::set_permissions(&copy, Permissions::from_mode(0o600))?;
            give_away(&copy)?;
        }
        self.sql("ALTER SYSTEM SET ssl = on")?;
        self.restart()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// Returns the rows, as `psql` prints them bare.
    pub fn sql(&self, statement: &str) -> Result<String> {
        self.command("psql").args(["-X", "-At", "-d", &self.url(), "-c", statement]).read()
    }

    fn stop(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            // On SIGTERM it would wait for its clients, and on SIGKILL leave its shared memory behind.
            process.signal(Signal::SIGINT)?;
            process.wait()?;
        }
        Ok(())
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.tool.command(program);
        let folder = self.folder.path();
        command.current_dir(folder).env("HOME", folder).env("PGDATA", folder.join("data"));
        if Uid::effective().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

fn give_away(path: &Path) -> Result<()> {
    if Uid::effective().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY))?;
    }
    Ok(())
}
