//! A replay beside its alternatives: other rules, the peers' models, and other wait targets.

use std::time::Duration;

use headcount_core::spec::{Pool, PoolSettings, Release, Rule, Span, WaitTarget, WorkerMode};
use headcount_core::time::Friendly;
use headcount_core::{Billing, Workers};
use serde::Serialize;

use crate::peers::Peer;
use crate::{Agent, Decision, ReplayError, Run, Score, Setup, Trace, replay_watched};

/// What all the replays of one study share.
#[derive(Debug, Clone, Copy)]
pub struct Study<'a> {
    pub trace: &'a Trace,
    pub pool: &'a Pool,
    pub setup: &'a Setup,
    /// What waits are judged by, under any rule.
    pub wait: Duration,
    /// The user chose the pool's release, so the other rules keep it.
    pub names_release: bool,
}

/// One replay's figures.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Row {
    pub name: String,
    #[serde(flatten)]
    pub score: Score,
    pub target_wait_s: f64,
    /// The share of jobs that started within the target, from 0 to 1.
    pub on_target: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_cost: Option<f64>,
}

/// The pool's own replay, and those that it is set beside.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Findings {
    #[serde(flatten)]
    pub own: Row,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub compare: Vec<Row>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sweep: Vec<Row>,
}

/// Another way to run the trace.
pub enum Alternative {
    Pool { name: String, pool: Box<Pool>, wait: Duration },
    Peer(Peer),
}

impl Alternative {
    pub fn name(&self) -> &str {
        match self {
            Self::Pool { name, .. } => name,
            Self::Peer(peer) => peer.name(),
        }
    }
}

impl Study<'_> {
    pub fn describe_trace(&self) -> String {
        let jobs = self.trace.jobs();
        let (count, last) = (amount(jobs.len() as f64, 0), jobs.iter().map(|job| job.arrival_s).fold(0.0, f64::max));
        let noun = if jobs.len() == 1 { "job" } else { "jobs" };
        format!("{count} {noun} over {}, taking {} on average", span(last), span(self.trace.mean_duration_s()))
    }

    pub fn describe_pool(&self) -> String {
        let PoolSettings { rule, min: Workers(min), max: Workers(max), slots, .. } = &**self.pool;
        let boot = Friendly(self.setup.boot);
        let slots = if slots.0 > 1 { format!(" of {slots}") } else { String::new() };
        let kind = match (self.pool.workers, self.setup.agent) {
            (WorkerMode::Agent, Agent::Run) => "with agents".to_owned(),
            (WorkerMode::Agent, Agent::Proxy) => "behind the SQS proxy".to_owned(),
            (WorkerMode::Agent, Agent::Guard) => "with guards".to_owned(),
            (workers, _) => format!("without agents ({})", workers.word()),
        };
        let billed = if self.setup.billing == Billing::Hourly { "hour" } else { "second" };
        let rule = rule.kind();
        format!("The {rule} rule; {min} to {max} workers{slots} {kind}, up in {boot}, billed by the {billed}")
    }

    /// The figures of the pool's own replay.
    pub fn own_row(&self, run: &Run) -> Row {
        self.row(self.pool.rule.kind(), run, self.wait)
    }

    /// Headcount's other rules at their defaults, and then the peers.
    pub fn rivals(&self) -> Vec<Alternative> {
        let wait = format!("{}ms", self.wait.as_millis().max(1));
        let others = [
            toml::toml! { queue-size = {} },
            toml::toml! { item-age = { max_age = wait } },
            toml::toml! { steps = {} },
            toml::toml! { ratios = {} },
            toml::toml! { add-remove = { length = 10 } },
        ];
        let others = others.map(|rule| rule.try_into::<Rule>().expect("these settings are valid"));
        let rules = [self.wait_target(self.wait)].into_iter().chain(others);
        let ours = rules.filter(|rule| rule.kind() != self.pool.rule.kind());
        let ours = ours.map(|rule| self.under(rule.kind().to_owned(), rule, self.wait));
        ours.chain(Peer::all(self.wait.as_secs_f64()).map(Alternative::Peer)).collect()
    }

    /// The wait-target rule at another wait.
    pub fn at_wait(&self, wait: Duration) -> Alternative {
        self.under(Friendly(wait).to_string(), self.wait_target(wait), wait)
    }

    pub fn try_out(&self, alternative: &Alternative, watch: &mut dyn FnMut(Decision)) -> Result<Row, ReplayError> {
        let (run, wait) = match alternative {
            Alternative::Pool { pool, wait, .. } => (replay_watched(self.trace, pool, self.setup, watch)?, *wait),
            Alternative::Peer(peer) => (peer.replay(self.trace, self.pool, self.setup)?, self.wait),
        };
        Ok(self.row(alternative.name(), &run, wait))
    }

    fn wait_target(&self, wait: Duration) -> Rule {
        let own: WaitTarget = match &self.pool.rule {
            Rule::WaitTarget(own) => own.clone(),
            _ => toml::Table::new().try_into().expect("every setting has a default"),
        };
        Rule::WaitTarget(WaitTarget { wait: Span(wait), ..own })
    }

    /// Unless the pool names its release, each rule gets the one that suits the billing.
    fn under(&self, name: String, rule: Rule, wait: Duration) -> Alternative {
        let keeps_release = self.names_release || self.pool.workers == WorkerMode::SelfProtecting;
        let release = if keeps_release { self.pool.release } else { Release::Auto };
        let settings = PoolSettings { rule, release, ..PoolSettings::clone(self.pool) };
        let pool = Box::new(settings.check().expect("the wait has been checked"));
        Alternative::Pool { name, pool, wait }
    }

    fn row(&self, name: &str, run: &Run, wait: Duration) -> Row {
        let (score, target_wait_s) = (run.score(), wait.as_secs_f64());
        let cost = self.pool.hourly_price.map(|price| price.0 * score.paid_s / 3600.0);
        let (on_target, idle_cost) = (run.share_within(target_wait_s), cost.map(|cost| cost * score.idle_share));
        Row { name: name.to_owned(), score, target_wait_s, on_target, cost, idle_cost }
    }
}

impl Row {
    /// Whether 95% of jobs started within the target.
    pub fn verdict(&self) -> &'static str {
        if self.score.p95_s <= self.target_wait_s { "met" } else { "missed" }
    }

    /// The titles of [`Self::cells`].
    pub fn titles(&self) -> Vec<&'static str> {
        let titles = ["p50 wait", "p95 wait", "p99 wait", "on target", "worker-hours", "idle"];
        titles.into_iter().chain(self.cost.map(|_| "cost")).collect()
    }

    /// The figures as a table shows them.
    pub fn cells(&self) -> Vec<String> {
        let Score { p50_s, p95_s, p99_s, paid_s, idle_share, .. } = self.score;
        let rest = [percent(self.on_target), amount(paid_s / 3600.0, 1), percent(idle_share)];
        [p50_s, p95_s, p99_s].map(span).into_iter().chain(rest).chain(self.cost.map(|cost| amount(cost, 2))).collect()
    }
}

/// Seconds in the two largest units, as in `1m 40s` or `2d 3h`.
pub fn span(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let (large, small) = match whole {
        _ if seconds < 9.95 => return format!("{}s", (seconds * 10.0).round() / 10.0),
        ..60 => return format!("{whole}s"),
        60..3600 => ((whole / 60, 'm'), (whole % 60, 's')),
        3600..86_400 => ((whole / 3600, 'h'), (whole / 60 % 60, 'm')),
        _ => ((whole / 86_400, 'd'), (whole / 3600 % 24, 'h')),
    };
    let parts = [large, small].into_iter().filter(|(count, _)| *count > 0);
    parts.map(|(count, unit)| format!("{count}{unit}")).collect::<Vec<_>>().join(" ")
}

/// Rounded down, so that a miss never reads as 95.0% or 100.0%.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", (share * 1000.0 + 1e-9).floor().max(0.0) / 10.0)
}

/// With commas between the thousands.
pub fn amount(number: f64, decimals: usize) -> String {
    let mut text = format!("{number:.decimals$}");
    let whole = text.find('.').unwrap_or(text.len());
    (1..whole).rev().filter(|index| (whole - index).is_multiple_of(3)).for_each(|index| text.insert(index, ','));
    text
}
