//! The configuration file on disk.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytes;
use headcount_config::MAX_FILE_BYTES;
use headcount_runtime::Config;

use crate::{Globals, Usage};

pub struct ConfigFile {
    /// As the user gave it.
    shown: PathBuf,
    path: PathBuf,
}

impl ConfigFile {
    pub fn named(globals: &Globals) -> Result<Self> {
        let shown = globals.config_path().to_owned();
        Ok(Self { path: std::path::absolute(&shown).context("the current folder is gone")?, shown })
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

    pub fn name(&self) -> &Path {
        &self.shown
    }

    pub fn read(&self) -> Result<Config> {
        self.parse(&self.text()?)
    }

    pub fn text(&self) -> Result<String> {
        let name = self.shown.display();
        let mut text = String::new();
        File::open(&self.path)
            .and_then(|file| DecodeReaderBytes::new(file).take(MAX_FILE_BYTES as u64 + 1).read_to_string(&mut text))
            .map_err(|error| {
                let fix = match error.kind() {
                    std::io::ErrorKind::InvalidData => "save it as UTF-8",
                    _ => "name another with --config, or write one with `headcount init`",
                };
                Usage(format!("cannot read {name} ({error}); {fix}"))
            })?;
        Ok(text)
    }

    fn parse(&self, text: &str) -> Result<Config> {
        let name = self.shown.display();
        Config::parse(text).map_err(|error| {
            let lines: Vec<String> = error.problems.iter().map(|problem| format!("{name}: {problem}")).collect();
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
        let name = self.shown.display();
        anyhow::ensure!(!config.pools.is_empty(), Usage(format!("{name} has no pools; add a [pools.NAME] table")));
        Ok(config)
    }
}
