//! A folder in which the `headcount` binary runs.

use std::process::Command;

use anyhow::Result;
use headcount_testbed::{NOWHERE, Run, SafeEnv, Scratch, binary};
use headcount_tests::fakes::heroku::API_KEY;

pub struct Site {
    pub folder: Scratch,
}

impl Site {
    pub fn new(config: &str) -> Result<Self> {
        let folder = Scratch::new()?;
        folder.write("headcount.toml", format!("listen = \"127.0.0.1:0\"\n{config}"))?;
        folder.write("done", "")?;
        Ok(Self { folder })
    }

    /// One pool, whose queue has ten jobs for each worker that it should ask for. `fleet` is what stands between the braces.
    pub fn needing(workers: u32, fleet: &str, more: &str) -> Result<Self> {
        let site = Self::new(&format!(
            "[pools.jobs]\nqueues = [{{ kind = 'command', command = ['cat', 'counts'] }}]\nfleet = {{ {fleet} }}\n\
             workers = 'interruptible'\nidle_time = '0s'\nmin = 0\nmax = 50\n{more}"
        ))?;
        site.need(workers)?;
        Ok(site)
    }

    pub fn need(&self, workers: u32) -> Result<()> {
        self.folder.write("counts", format!(r#"{{"waiting": {}, "running": 0}}"#, 10 * workers)).map(drop)
    }

    pub fn headcount(&self, arguments: &str) -> Result<Command> {
        let mut command = Command::new(binary("headcount")?);
        command.safe_env(NOWHERE).env("RABBIT_PASSWORD", "guest").env("HEROKU_API_KEY", API_KEY);
        command.current_dir(self.folder.path()).args(arguments.split(' ')).args(["--config", "headcount.toml"]);
        Ok(command)
    }

    /// All that one tick prints, whether or not it succeeds.
    pub fn tick(&self) -> Result<String> {
        Ok(self.headcount("run --once")?.read().unwrap_or_else(|error| error.to_string()))
    }
}
