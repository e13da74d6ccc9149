//! `headcount record`: a trace for `simulate`, made from a queue's history in CloudWatch.

mod estimate;

use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use headcount_aws::Aws;
use headcount_aws::account::Traffic;
use headcount_aws::sqs::sqs_queue_name;
use headcount_core::time::{Friendly, MINUTE, parse_duration};
use headcount_simulator::{Job, MAX_JOBS, Trace};
use jiff::Timestamp;
use serde::Serialize;

pub use self::estimate::Totals;
use crate::output::{self, field, utc};
use crate::subject::Source;
use crate::{Globals, Usage};

/// CloudWatch keeps one-minute points for this long.
const KEPT: Duration = Duration::from_secs(15 * 86_400);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The pool whose SQS queues to record. May be left out where there is only one
    pool: Option<String>,
    /// An SQS queue's URL, ARN or name, in place of a pool. It needs no configuration
    #[arg(long, conflicts_with_all = ["pool", "stack"])]
    queue: Option<String>,
    /// How far back to go, up to 15d
    #[arg(long, value_name = "DURATION", default_value = "14d", value_parser = parse_duration)]
    last: Duration,
    /// The mean job time, in place of an estimate
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    job_time: Option<Duration>,
    /// Where to write the trace. The default is standard output
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Recorded {
    queues: Vec<String>,
    from: Timestamp,
    to: Timestamp,
    jobs: usize,
    mean_job_time_s: f64,
    measured: &'static str,
    estimated: [&'static str; 2],
}

impl Args {
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let out = self.out.as_deref().map(std::path::absolute).transpose()?;
        let last = Friendly(self.last);
        ensure!(
            (MINUTE..=KEPT).contains(&self.last),
            Usage(format!(
                "--last ({last}) is out of range; use 1m to 15d, which is what CloudWatch keeps by the minute"
            ))
        );
        ensure!(
            out.is_some() || !globals.json,
            Usage("--json prints a summary, so the trace needs a file; add --out".into())
        );
        let (queues, aws) = self.queues(globals).await?;

        let to = Timestamp::from_second(Timestamp::now().as_second() / 60 * 60)?;
        let minutes = (self.last.as_secs() / 60) as u32;
        let mut histories = Vec::new();
        for queue in &queues {
            histories.push((sqs_queue_name(queue), aws.traffic(queue, to - MINUTE * minutes, MINUTE, minutes).await?));
        }
        let names: Vec<String> = histories.iter().map(|(name, _)| name.to_string()).collect();
        let busy_from =
            histories.iter().filter_map(|(_, history)| history.iter().position(|minute| sent(minute) > 0)).min();
        let first = busy_from.with_context(|| {
            format!(
                "CloudWatch shows no message sent to {} in the last {last}; check the name and the region",
                names.join(", ")
            )
        })?;
        let from = to - MINUTE * (minutes - first as u32);
        let trace = self.trace(&histories, first)?.starting_at(from);

        let recorded = Recorded {
            queues: names,
            from,
            to,
            jobs: trace.jobs().len(),
            mean_job_time_s: trace.mean_duration_s(),
            measured: "how many messages were sent in each minute",
            estimated: [
                "the second of each arrival, which is spread at random over its minute",
                match self.job_time {
                    Some(_) => "every job time, which is the one that --job-time gave",
                    None => "job times, which are means over an hour or more; real ones vary around them",
                },
            ],
        };
        let note = format!("Measured: {}. Estimated: {}.", recorded.measured, recorded.estimated.join("; and "));
        let Some(out) = out else {
            match trace.write_recording(std::io::stdout().lock(), &note) {
                Err(closed) if closed.kind() == ErrorKind::BrokenPipe => {}
                written => written.context("cannot write to standard output")?,
            }
            output::remark(recorded.text().trim_end());
            return Ok(ExitCode::SUCCESS);
        };
        let written = File::create(&out).and_then(|file| trace.write_recording(file, &note));
        written.with_context(|| format!("cannot write {}", out.display()))?;
        let next = field("Next", self.out.iter().map(|out| format!("headcount simulate {} --compare", out.display())));
        output::result(globals.json, &recorded, || recorded.text() + &next).map(|()| ExitCode::SUCCESS)
    }

    /// Their addresses, and the account that they are in.
    async fn queues(&self, globals: &Globals) -> Result<(Vec<String>, Aws)> {
        if let Some(queue) = &self.queue {
            return Ok((vec![queue.clone()], globals.account.connector().aws().await.clone()));
        }
        let subject = self.source.load(globals).await?.chosen(self.pool.as_slice())?;
        let mut addresses = Vec::new();
        for queue in subject.config.backends.values().flat_map(|backends| &backends.queues) {
            let no_history = || format!("queue {:?} is not in SQS, so CloudWatch has no history of it", queue.name());
            addresses.push(queue.as_sqs().ok_or_else(|| Usage(no_history()))?.url.clone());
        }
        Ok((addresses, subject.connector.aws().await.clone()))
    }

    /// The jobs of every queue, from the minute with index `first`.
    fn trace(&self, histories: &[(&str, Vec<Traffic>)], first: usize) -> Result<Trace> {
        let total = histories.iter().flat_map(|(_, history)| history).map(sent).fold(0, usize::saturating_add);
        ensure!(
            total <= MAX_JOBS,
            Usage(format!("{total} jobs are more than a trace may hold ({MAX_JOBS}); shorten --last"))
        );
        // Seeded, so that the same history gives the same trace.
        let mut random = fastrand::Rng::with_seed(0);
        let mut jobs = Vec::with_capacity(total);
        for (name, history) in histories.iter().filter(|(_, history)| history.iter().any(|minute| sent(minute) > 0)) {
            let history = &history[first..];
            let given = self.job_time.map(|time| vec![time.as_secs_f64(); history.len()]);
            let job_times = given.or_else(|| estimate::job_seconds(history)).with_context(|| {
                format!("no job of queue {name} was seen in flight and then deleted, so their length is unknown; give --job-time")
            })?;
            for ((index, minute), seconds) in (0..).zip(history).zip(job_times) {
                let duration_s = (seconds * 1000.0).ceil() / 1000.0;
                let arrival = |_| f64::from(index * 60_000 + random.u32(..60_000)) / 1000.0;
                jobs.extend((0..sent(minute)).map(arrival).map(|arrival_s| Job { arrival_s, duration_s }));
            }
        }
        jobs.sort_unstable_by(|a, b| a.arrival_s.total_cmp(&b.arrival_s));
        Ok(Trace::new(jobs)?)
    }
}

fn sent(minute: &Traffic) -> usize {
    minute.sent.round() as usize
}

impl Recorded {
    fn text(&self) -> String {
        let mean = Friendly(Duration::from_millis((self.mean_job_time_s * 1000.0) as u64));
        [
            format!("Recorded {}, of {mean} on average\n", output::count(self.jobs, "job")),
            field("Queue", &self.queues),
            field("Period", [format!("{} to {}", utc(self.from), utc(self.to))]),
            field("Measured", [self.measured]),
            field("Estimated", self.estimated),
        ]
        .concat()
    }
}
