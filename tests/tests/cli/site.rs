//! A folder with a configuration, in which `headcount` is run. Its queues and fleets are files.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use headcount_testbed::{NOWHERE, Process, SafeEnv, Scratch, binary, wait_until};
use serde_json::Value;

pub struct Site {
    folder: Scratch,
    aws: String,
}

/// How a command ended.
#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

/// A pool whose counts are in NAME.queue and whose size is in NAME.size. Each resize is added to NAME.calls.
pub fn pool(name: &str, more: &str) -> String {
    let set = format!("echo $1 >> {name}.calls; echo $1 > {name}.new; mv {name}.new {name}.size");
    format!(
        "[pools.{name}]\n\
         queues = [{{ kind = 'command', name = '{name}', command = ['cat', '{name}.queue'] }}]\n\
         fleet = {{ kind = 'command', get = ['cat', '{name}.size'], set = ['sh', '-c', '{set}', 'set'] }}\n\
         min = 0\n{}\n",
        with_workers(more)
    )
}

/// A pool of an SQS queue and a group, both of its name.
pub fn aws_pool(name: &str, more: &str) -> String {
    format!(
        "[pools.{name}]\nqueues = [{{ kind = 'sqs', url = '{name}' }}]\nfleet = {{ kind = 'asg', name = '{name}' }}\n{}\n",
        with_workers(more)
    )
}

fn with_workers(settings: &str) -> String {
    if settings.contains("workers =") { settings.to_owned() } else { format!("workers = 'unknown'\n{settings}") }
}

impl Site {
    pub fn new(config: &str) -> Result<Self> {
        Self::on(NOWHERE, config)
    }

    /// With AWS at `endpoint`. An empty configuration is not written.
    pub fn on(endpoint: &str, config: &str) -> Result<Self> {
        let site = Self { folder: Scratch::new()?, aws: endpoint.to_owned() };
        if !config.is_empty() {
            site.write("headcount.toml", config)?;
        }
        Ok(site)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// In one step, as a daemon may be reading it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        Ok(std::fs::rename(self.folder.write("draft", contents)?, self.path(name))?)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn files(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in std::fs::read_dir(self.folder.path())? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.sort();
        Ok(names)
    }

    pub fn set(&self, pool: &str, waiting: u64, size: u32) -> Result<()> {
        self.write(&format!("{pool}.size"), size.to_string())?;
        self.set_waiting(pool, waiting)
    }

    pub fn set_waiting(&self, pool: &str, waiting: u64) -> Result<()> {
        self.write(&format!("{pool}.queue"), format!(r#"{{"waiting": {waiting}, "running": 0}}"#))
    }

    pub fn size(&self, pool: &str) -> Option<u32> {
        self.read(&format!("{pool}.size")).trim().parse().ok()
    }

    pub fn wait_for_size(&self, pool: &str, size: u32) -> Result<()> {
        wait_until(&format!("{pool} to have {size} workers"), || self.size(pool) == Some(size))
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Result<Command> {
        let mut command = Command::new(binary("headcount")?);
        command.safe_env(&self.aws).current_dir(self.folder.path()).args(line.split_whitespace());
        command.env_remove("HEADCOUNT_LISTEN").env_remove("HEADCOUNT_LOG");
        Ok(command)
    }

    pub fn run(&self, line: &str) -> Result<Ended> {
        Ended::of(&mut self.command(line)?)
    }

    /// Its standard output. It must succeed.
    pub fn out(&self, line: &str) -> Result<String> {
        let ended = self.run(line)?;
        ensure!(ended.code == Some(0), "headcount {line}: {ended:#?}");
        Ok(ended.out)
    }

    pub fn json(&self, line: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.out(&format!("{line} --json"))?)?)
    }

    /// A daemon, once it is serving on a free port.
    pub fn daemon(&self) -> Result<Daemon> {
        Daemon::start(&mut self.command("run --listen 127.0.0.1:0")?)
    }
}

impl Ended {
    pub fn of(command: &mut Command) -> Result<Self> {
        let output = command.output()?;
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Self { code: output.status.code(), out, err })
    }

    /// It ended with this code, and said each of these things on either stream.
    #[track_caller]
    pub fn expect(&self, code: i32, sayings: &[&str]) {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        says(&format!("{}{}", self.out, self.err), sayings);
    }
}

#[track_caller]
pub fn says(text: &str, sayings: &[&str]) {
    for saying in sayings {
        assert!(text.contains(saying), "{saying:?} is not in:\n{text}");
    }
}

pub struct Daemon {
    pub process: Process,
    pub address: String,
}

impl Daemon {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut process = Process::spawn(command)?;
        process.wait_for_output("/metrics and /health")?;
        let output = process.output();
        let address = output.split_once("serving http://").and_then(|(_, rest)| rest.split('/').next());
        Ok(Self { address: address.context("it named no address")?.to_owned(), process })
    }

    /// The whole reply, from its status line on.
    pub fn get(&self, path: &str) -> String {
        use std::io::{Read, Write};
        let (mut stream, mut reply) = (std::net::TcpStream::connect(&self.address).expect("it listens"), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut reply))
            .expect("it answers");
        reply
    }

    pub fn metric(&self, name: &str, pool: &str) -> Option<f64> {
        let series = format!("headcount_{name}{{pool=\"{pool}\"}} ");
        self.get("/metrics").lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
    }

    /// Waits until this many more ticks of the pool have ended.
    pub fn wait_for_ticks(&self, pool: &str, ticks: u32) -> Result<()> {
        let count = || self.metric("ticks_total", pool).unwrap_or(0.0);
        let enough = count() + f64::from(ticks);
        wait_until("more ticks", || count() >= enough)
    }
}
