//! `headcount simulate`: replays a trace through the real decision, in virtual time.

mod files;
mod pool;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use headcount_core::Billing;
use headcount_core::spec::{Pool, Rule, WorkerMode, default_wait};
use headcount_core::time::parse_duration;
use headcount_simulator::study::{Alternative, Findings, Row, Study, amount, percent, span};
use headcount_simulator::{Agent, Decision, Layout, ReplayError, Run, Setup, Trace, replay_watched, report, workload};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use serde::Serialize;

use crate::{Globals, Usage, output, when};
use files::Files;
use pool::PoolArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// CSV with the columns arrival_s and duration_s, or - for standard input [default: a built-in workload]
    trace: Option<PathBuf>,
    /// Put the result beside the other rules, and models of other autoscalers
    #[arg(long)]
    compare: bool,
    /// Show what each of these wait targets would cost [default: 30s,1m,2m,5m,10m,30m]
    #[arg(long, value_name = "WAITS", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    #[arg(default_missing_value = "30s,1m,2m,5m,10m,30m", value_parser = parse_duration)]
    sweep: Vec<Duration>,
    /// What a worker costs an hour [default: the pool's hourly_price]
    #[arg(long, value_name = "AMOUNT")]
    price: Option<f64>,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    pool: PoolArgs,
    #[command(flatten)]
    world: WorldArgs,
    #[command(flatten)]
    files: Files,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The simulated world")]
struct WorldArgs {
    /// per-second bills at least a minute for a launch; hourly bills every hour begun
    #[arg(long, default_value = "per-second", value_parser = ["per-second", "hourly"], ignore_case = true)]
    billing: String,
    /// From a launch to the worker's first job [default: the pool's boot_time, or 90s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    boot: Option<Duration>,
    /// From a release to the end of billing
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    shutdown: Duration,
    /// How old the queue's counts are when they are read
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse_duration)]
    counts_late: Duration,
    /// What the agent does, where workers is agent
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    agent: Agent,
    /// When the trace begins, for profiles and schedules [default: its first timestamp, or a Monday at 00:00 UTC]
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    start: Option<Timestamp>,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Outcome<'a> {
    #[serde(flatten)]
    findings: &'a Findings,
    workers: WorkerMode,
    /// What was assumed or left out.
    notes: &'a [String],
}

impl Args {
    pub fn run(self, globals: &Globals) -> Result<ExitCode> {
        let pool::Chosen { pool, names_release } = self.pool.build(globals, self.world.boot, self.price)?;
        self.sweep.iter().try_for_each(|&wait| pool::check_wait(wait))?;
        self.files.check(self.trace.iter().chain(&globals.config))?;
        let (title, trace) = self.read_trace()?;
        let WorldArgs { shutdown, counts_late, agent, .. } = self.world;
        let billing =
            if self.world.billing.eq_ignore_ascii_case("hourly") { Billing::Hourly } else { Billing::PerSecond };
        let setup = Setup { billing, boot: self.world.boot.unwrap_or(pool.boot_time), shutdown, counts_late, agent };
        let wait = match &pool.rule {
            Rule::WaitTarget(rule) => rule.wait.0,
            _ => self.pool.target_wait.unwrap_or(default_wait().0),
        };
        let study = Study { trace: &trace, pool: &pool, setup: &setup, wait, names_release };

        let (run, decisions) = self.replay(&study)?;
        let mut findings = Findings { own: study.own_row(&run), compare: Vec::new(), sweep: Vec::new() };
        if self.compare {
            findings.compare = [vec![findings.own.clone()], try_out(&study, study.rivals())].concat();
        }
        findings.sweep = try_out(&study, self.sweep.iter().map(|&wait| study.at_wait(wait)).collect());

        files::write(&self.files.jobs_out, |file| run.write_jobs(file))?;
        files::write(&self.files.instances_out, |file| run.write_instances(file))?;
        files::write(&self.files.decisions_out, |mut file| file.write_all(decisions.as_bytes()))?;
        files::write(&self.files.report, |mut file| {
            file.write_all(report::page(&title, &study, &run, &findings).as_bytes())
        })?;
        let notes = self.notes(globals, &pool, &trace);
        let outcome = Outcome { findings: &findings, workers: pool.workers, notes: &notes };
        output::result(globals.json, &outcome, || describe(&title, &study, &findings, &notes))?;
        if self.trace.is_none() && !globals.json {
            output::remark(
                "\nReplay your own jobs with `headcount simulate TRACE.csv`. Try --compare, --sweep and --report FILE.html.",
            );
        }
        Ok(ExitCode::SUCCESS)
    }

    fn notes(&self, globals: &Globals, pool: &Pool, trace: &Trace) -> Vec<String> {
        let mut notes = trace.notes().to_vec();
        if self.pool.assumes_workers(globals) {
            notes.push(
                "assumed workers = \"agent\", which run under headcount-agent; give --workers if yours do not"
                    .to_owned(),
            );
        }
        if pool.workers == WorkerMode::Graceful && pool.grace_period.is_none() {
            notes.push("assumed a grace period that covers every job; give --grace-period if it may not".to_owned());
        }
        if pool.lanes.iter().filter_map(|lane| lane.profile.as_ref()).any(|profile| profile.node_group.is_some()) {
            notes.push("assumed that every worker is in each node group that is enabled".to_owned());
        }
        notes
    }

    fn read_trace(&self) -> Result<(String, Trace)> {
        let (title, trace) = match &self.trace {
            None => ("Built-in workload".to_owned(), Ok(workload::sample())),
            Some(path) if path.as_os_str() == "-" => {
                ("Standard input".to_owned(), Trace::read_with(io::stdin().lock(), &self.layout))
            }
            Some(path) => {
                let unreadable = |error| Usage(format!("cannot read {} ({error})", path.display()));
                let title = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
                (title, Trace::read_with(File::open(path).map_err(unreadable)?, &self.layout))
            }
        };
        let trace = trace.map_err(|error| Usage(format!("{title}: {error}")))?;
        let start = self.world.start.unwrap_or(trace.start());
        ensure!(start >= Timestamp::UNIX_EPOCH, Usage(format!("the start, {start}, is before 1970; give a later one")));
        Ok((title, trace.starting_at(start)))
    }

    /// The pool's own run and, if they are to be written, its decisions.
    fn replay(&self, study: &Study) -> Result<(Run, String)> {
        let mut progress = Progress::new(study, study.pool.rule.kind());
        let mut decisions = String::new();
        let run = replay_watched(study.trace, study.pool, study.setup, &mut |decision| {
            progress.show(decision);
            if self.files.decisions_out.is_some() {
                decisions.extend(files::decision_line(decision));
            }
        });
        let run = run.map_err(|error| match error {
            ReplayError::Stuck { .. } => anyhow::Error::from(error),
            _ => Usage(error.to_string()).into(),
        })?;
        Ok((run, decisions))
    }
}

/// One that cannot finish the trace is left out, with a word on why.
fn try_out(study: &Study, alternatives: Vec<Alternative>) -> Vec<Row> {
    let row = |alternative: &Alternative| {
        let mut progress = Progress::new(study, alternative.name());
        let row = study.try_out(alternative, &mut |decision| progress.show(decision));
        drop(progress);
        row.inspect_err(|error| output::remark(format_args!("{} is left out: {error}", alternative.name()))).ok()
    };
    alternatives.iter().filter_map(row).collect()
}

/// A bar on a terminal. Elsewhere, a line every few seconds.
struct Progress {
    bar: ProgressBar,
    decisions: u64,
    lines: u64,
}

impl Progress {
    const SECONDS_BETWEEN_LINES: u64 = 5;

    fn new(study: &Study, name: &str) -> Self {
        let style = ProgressStyle::with_template("Replaying {msg} {wide_bar} {human_pos}/{human_len} jobs");
        let bar = ProgressBar::new(study.trace.jobs().len() as u64).with_style(style.expect("the template is valid"));
        Self { bar: bar.with_message(name.to_owned()).with_finish(ProgressFinish::AndClear), decisions: 0, lines: 0 }
    }

    fn show(&mut self, decision: Decision) {
        self.decisions += 1;
        if !self.decisions.is_multiple_of(256) {
            return;
        }
        self.bar.set_position(decision.jobs_done as u64);
        if self.bar.is_hidden() && self.bar.elapsed().as_secs() / Self::SECONDS_BETWEEN_LINES > self.lines {
            self.lines += 1;
            let name = self.bar.message();
            let jobs = self.bar.length().unwrap_or_default();
            output::remark(format_args!("Replaying {name}: {} of {jobs} jobs", decision.jobs_done));
        }
    }
}

fn describe(title: &str, study: &Study, findings: &Findings, notes: &[String]) -> String {
    let Row { score, target_wait_s, on_target, cost, idle_cost, .. } = &findings.own;
    let [p50, p95, p99, max, target] = [score.p50_s, score.p95_s, score.p99_s, score.max_s, *target_wait_s].map(span);
    let hours = amount(score.paid_s / 3600.0, 1);
    let launches = amount(score.launches as f64, 0);
    let cost = cost.zip(*idle_cost).map(|(all, idle)| format!("{}, of which {} idle", amount(all, 2), amount(idle, 2)));
    let mut text = [
        output::field("Trace", [format!("{title}: {}", study.describe_trace())]),
        output::field("Pool", [study.describe_pool()]),
        output::field("Note", notes),
        output::field(
            "Target",
            [format!("{}: {} of jobs started within {target}", findings.own.verdict(), percent(*on_target))],
        ),
        output::field("Waits", [format!("p50 {p50}, p95 {p95}, p99 {p99}, longest {max}")]),
        output::field(
            "Paid",
            [format!("{hours} worker-hours, {} idle; launches: {launches}", percent(score.idle_share))],
        ),
        output::field("Cost", cost),
        output::field(
            "Cut off",
            (score.cut_off > 0).then(|| output::count(score.cut_off as usize, "job") + ", run again"),
        ),
    ]
    .concat();
    for (first_column, rows) in [("rule", &findings.compare), ("wait", &findings.sweep)] {
        if !rows.is_empty() {
            let header = [vec![first_column, "target"], findings.own.titles()].concat();
            let cells = |row: &Row| [vec![row.name.clone(), row.verdict().to_owned()], row.cells()].concat();
            text += &format!("\n{}", output::table(&header, rows.iter().map(cells)));
        }
    }
    text
}
