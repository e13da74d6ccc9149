//! The cases: each a trace, a billing mode, a target, and the bill of the best peer setting that meets the target.

use std::error::Error;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use headcount_core::Billing;
use headcount_simulator::workload::{KINDS, Workload};
use headcount_simulator::{Score, Setup, Trace};
use serde::Deserialize;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PEERS_FILE: &str = "best-peers.csv";

pub struct Suite {
    pub title: &'static str,
    pub loads: Vec<Load>,
}

pub struct Load {
    pub name: String,
    pub trace: Trace,
    pub cases: Vec<Case>,
}

#[derive(Clone, Deserialize)]
pub struct Case {
    trace: String,
    #[serde(alias = "billing")]
    pub world: World,
    pub target_s: f64,
    pub work_s: f64,
    /// The best peer's bill.
    pub paid_s: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum World {
    #[serde(alias = "per-second")]
    Plain,
    Hourly,
    /// Its cases are left out.
    #[serde(other)]
    Other,
}

impl World {
    pub fn billing(self) -> Billing {
        if self == Self::Hourly { Billing::Hourly } else { Billing::PerSecond }
    }
}

/// The traces in a folder. Unless `peers` names it, their cases are in a `best-peers.csv` in the folder or beside it.
pub fn from_folder(folder: &Path, peers: Option<&Path>) -> Result<Suite> {
    let mut places = [folder.join(PEERS_FILE), folder.join("..").join(PEERS_FILE)].into_iter();
    let peers = peers.map(Path::to_owned).or_else(|| places.find(|path| path.is_file()));
    let peers = peers.ok_or_else(|| format!("there is no {PEERS_FILE} in {} or beside it", folder.display()))?;
    let cases = std::fs::read(&peers).map_err(|error| format!("{}: {error}", peers.display()))?;
    let read = |name: &str| {
        let path = folder.join(format!("{name}.csv"));
        let read = || -> Result<Trace> { Ok(Trace::read(File::open(&path)?)?) };
        read().map_err(|error| format!("{}: {error}", path.display()).into())
    };
    suite("The folder's traces", &cases, read)
}

/// The generated loads that were among those the rule's constants were chosen on, and relatives that were not.
pub fn generated() -> Result<[Suite; 2]> {
    let mut dice = fastrand::Rng::with_seed(2027);
    let relatives = KINDS.map(|(name, workload)| (name, workload.varied(&mut dice)));
    let generate = |kinds: [(&'static str, Workload); KINDS.len()], first_seed: u64| {
        move |name: &str| {
            let (seed, (_, workload)) = (first_seed..).zip(kinds).find(|(_, (kind, _))| *kind == name).ok_or(name)?;
            Ok(workload.generate(seed)?)
        }
    };
    Ok([
        suite("Generated, tuned on", include_bytes!("tuned-on.csv"), generate(KINDS, 1))?,
        suite("Generated, held back", include_bytes!("held-back.csv"), generate(relatives, 301))?,
    ])
}

fn suite(title: &'static str, cases: &[u8], trace: impl Fn(&str) -> Result<Trace>) -> Result<Suite> {
    let mut cases: Vec<Case> = csv::Reader::from_reader(cases).deserialize().collect::<csv::Result<_>>()?;
    cases.retain(|case| case.world != World::Other);
    cases.sort_by(|a, b| a.trace.cmp(&b.trace));
    let load = |cases: &[Case]| {
        let (name, expected) = (cases[0].trace.clone(), cases[0].work_s);
        let trace = trace(&name)?;
        let work: f64 = trace.jobs().iter().map(|job| job.duration_s).sum();
        if (work - expected).abs() > 1.0 + 1e-4 * expected {
            return Err(
                format!("{name} holds {work:.0} s of work, but the peers were scored on {expected:.0} s").into()
            );
        }
        Ok(Load { name, trace, cases: cases.to_vec() })
    };
    Ok(Suite { title, loads: cases.chunk_by(|a, b| a.trace == b.trace).map(load).collect::<Result<_>>()? })
}

pub fn meets(score: &Score, target: Duration) -> bool {
    score.p95_s <= target.as_secs_f64() && score.p99_s <= 2.0 * (target + Setup::default().boot).as_secs_f64()
}
