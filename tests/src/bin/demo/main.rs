//! `cargo xtask demo`: the two real Lambda functions and real agents take a fleet through a burst of jobs, on moto.
//!
//! Every process here is a testbed guard, which ends with this one, on Ctrl-C too.

mod screen;

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Parser;
use headcount_testbed::{Moto, PATIENCE, Scratch};
use headcount_tests::agents::AgentFleet;
use headcount_tests::aws::{Account, Fault, Proxy};
use headcount_tests::lambda::{Site, Stack, Template};
use jiff::{SignedDuration, Timestamp};
use regex::{Captures, Regex};
use serde_json::Value;
use tokio::time::sleep;

use crate::screen::Screen;

const NAME: &str = "thumbnails";
const SHORT_JOBS: usize = 48;
const LONG_JOBS: usize = 2;
const BETWEEN_RUNS: Duration = Duration::from_secs(3);
const MOVED_BY: SignedDuration = SignedDuration::from_mins(55);

/// A short job takes a second. A long one lasts until the file `finish` appears. Each leaves a line in `done`.
const JOB: &str = r#"read -r kind; sleep 1
while [ "$kind" = long ] && [ ! -e "$0/finish" ]; do sleep 0.2; done
echo "$kind" >> "$0/done""#;

/// Watch the Lambda functions steer a fleet on a local emulator
#[derive(Parser)]
struct Args {}

struct Demo {
    account: Account,
    aws: Proxy,
    stack: Stack,
    screen: Screen,
    jobs: Scratch,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args {} = Args::parse();
    let screen = Screen::new();
    screen.chapter("Starting moto, an AWS emulator, with a queue and an Auto Scaling group of one instance");
    let moto = Moto::start()?;
    let (account, aws) = (Account::at(moto.url())?, Proxy::start(moto.url())?);
    let queue = account.create_queue(NAME, &[]).await?;
    account.create_group(NAME, 1, 20).await?;

    screen.chapter("Deploying the two Lambda functions with Queue=thumbnails Group=thumbnails Workers=agent");
    let template = Template::new(NAME, &[("Queue", NAME), ("Group", NAME), ("Workers", "agent")])?;
    let mut stack = Stack::create(Site::at(aws.url())?, &account, template).await?;
    stack.deploy().await?;
    let (jobs, state) = (Scratch::new()?, format!("dynamodb://{}", stack.template.value_of("StateTable")));
    let folder = jobs.path().to_string_lossy().into_owned();
    let agent = ["run", "--queue", &queue, "--pool", NAME, "--state", &state, "--", "sh", "-c", JOB, &folder];
    let _agents = AgentFleet::start(aws.url(), NAME, &agent)?;
    let mut demo = Demo { account, aws, stack, screen, jobs };
    demo.screen.header();
    demo.run_until(|_| true).await?;

    demo.screen.chapter(&format!("{} jobs arrive, {LONG_JOBS} of them long", SHORT_JOBS + LONG_JOBS));
    demo.account.send(&queue, [["short"].repeat(SHORT_JOBS), ["long"].repeat(LONG_JOBS)].concat()).await?;
    demo.run_until(|line| line["waiting"] == 0 && line["running"] == LONG_JOBS && line["wanted"] == LONG_JOBS).await?;

    demo.screen.chapter("The instances' clock moves on by 55 minutes. The idle workers go, and the busy ones stay");
    demo.age_the_instances().await?;
    demo.run_until(|line| line["workers"] == LONG_JOBS).await?;

    demo.screen.chapter("The long jobs finish");
    demo.jobs.write("finish", "")?;
    demo.run_until(|line| line["workers"] == 1 && line["running"] == 0).await?;
    demo.finish().await
}

impl Demo {
    /// Runs both functions, as the schedule would each minute, until a decision's log line is as wanted.
    async fn run_until(&mut self, reached: impl Fn(&Value) -> bool) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            let (stack, screen) = (&self.stack, &mut self.screen);
            let mut shown = stack.decisions().len();
            let mut both = std::pin::pin!(async { tokio::try_join!(stack.scale(), stack.publish()) });
            let mut running = true;
            while running {
                tokio::select! {
                    ended = &mut both => running = ended.map(|_| false)?,
                    () = sleep(Duration::from_millis(200)) => {}
                }
                for line in stack.decisions().split_off(shown) {
                    screen.decision(&line);
                    shown += 1;
                }
            }
            if stack.decisions().last().is_some_and(&reached) {
                return Ok(());
            }
            sleep(BETWEEN_RUNS).await;
        }
        bail!("the fleet did not get there within {PATIENCE:?}")
    }

    /// The agents keep real time, so it is the launch times that move.
    async fn age_the_instances(&mut self) -> Result<()> {
        let launch_time = Regex::new("<launchTime>([^<]+)")?;
        let earlier = |found: &Captures| {
            found[1].parse::<Timestamp>().map_or(found[0].to_owned(), |at| format!("<launchTime>{}", at - MOVED_BY))
        };
        let edit = Fault::edit(move |reply| launch_time.replace_all(&reply, earlier).into_owned());
        self.aws.inject("DescribeInstances", edit);
        // A warm function remembers launch times.
        self.stack.scaler = self.stack.site.start(&self.stack.template, "ScalerFunction").await?;
        self.screen.move_clock(MOVED_BY.unsigned_abs());
        Ok(())
    }

    async fn finish(self) -> Result<()> {
        self.screen.chapter("Deleting the stack");
        self.stack.delete().await?;
        let done = std::fs::read_to_string(self.jobs.path().join("done"))?.lines().count();
        ensure!(done == SHORT_JOBS + LONG_JOBS, "{done} jobs were done");
        let metrics = self.account.aws.cloudwatch_client().list_metrics().namespace("Headcount").send().await?;
        let mut names: Vec<&str> = metrics.metrics().iter().filter_map(|metric| metric.metric_name()).collect();
        names.sort_unstable();
        names.dedup();
        let group = self.account.group(NAME).await?;
        let protected = group.instances().iter().filter(|it| it.protected_from_scale_in == Some(true)).count();
        self.screen.note(&format!("{done} jobs were done, each once. CloudWatch has {}.", names.join(", ")));
        self.screen.note(&format!(
            "Left on the group: {protected} protected instances, {} tags, {} suspended processes.",
            group.tags().len(),
            group.suspended_processes().len()
        ));
        Ok(())
    }
}
