//! The configuration file on disk.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use headcount_config::MAX_FILE_BYTES;
use headcount_runtime::Config;

use crate::{Globals, Usage};

pub struct ConfigFile {
    /// As the user gave it.
    pub name: String,
    path: PathBuf,
}

impl ConfigFile {
    pub fn named(globals: &Globals) -> Result<Self> {
        let given = globals.config_path();
        let path = std::path::absolute(given).context("the current folder is gone")?;
        Ok(Self { name: given.display().to_string(), path })
    }

    /// Also makes the file's folder the working folder. So every relative path in the file starts there, and the
    /// daemon and `status` find the same state wherever each was started.
    pub fn enter(globals: &Globals) -> Result<Self> {
        let file = Self::named(globals)?;
        let is_piped = ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|device| file.path.starts_with(device));
        if let Some(folder) = file.path.parent().filter(|_| !is_piped && file.path.is_file()) {
            std::env::set_current_dir(folder).with_context(|| format!("cannot enter {}", folder.display()))?;
        }
        Ok(file)
    }

    pub fn text(&self) -> Result<String> {
        let mut text = String::new();
        File::open(&self.path)
            .and_then(|file| DecodeReaderBytes::new(file).take(MAX_FILE_BYTES as u64 + 1).read_to_string(&mut text))
            .map_err(|error| {
                let fix = match error.kind() {
                    std::io::ErrorKind::InvalidData => "save it as UTF-8",
                    _ => "name another with --config, or write one with `headcount init`",
                };
                Usage(format!("cannot read {} ({error}); {fix}", self.name))
            })?;
        Ok(text)
    }

    pub fn parse(&self, text: &str) -> Result<Config> {
        Config::parse(text).map_err(|error| {
            let lines: Vec<String> = error.problems.iter().map(|problem| format!("{}: {problem}", self.name)).collect();
            Usage(lines.join("\n")).into()
        })
    }

    /// Refuses a file with no pools. On a reload that is more likely half saved than a wish to give up every fleet.
    pub fn read_pools(&self) -> Result<Config> {
        self.parse_pools(&self.text()?)
    }

    /// As [`Self::read_pools`], for the file's text.
    pub fn parse_pools(&self, text: &str) -> Result<Config> {
        let config = self.parse(text)?;
        ensure!(!config.pools.is_empty(), Usage(format!("{} has no pools; add a [pools.NAME] table", self.name)));
        Ok(config)
    }
}
