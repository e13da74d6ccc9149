//! Settles each setting: from its flag, or by asking, or by its default.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::{Result, ensure};
use clap::builder::PossibleValue;
use dialoguer::theme::ColorfulTheme;
use dialoguer::{Input, Select};
use headcount_aws::Aws;
use headcount_aws::account::GroupFacts;
use headcount_aws::sqs::sqs_queue_name;
use headcount_config::DEFAULT_SLOTS;
use headcount_core::Workers;
use headcount_core::spec::{MAX_SLOTS, MAX_WORKERS_PER_POOL, WorkerMode, default_wait};
use headcount_core::time::parse_duration;
use headcount_engine::printable;
use jiff::SignedDuration;

use crate::Usage;

const CHOICES_SHOWN: usize = 15;
/// The stack's name begins the names of its roles and functions, which may be only so long.
const STACK_NAME_CHARS: usize = 40;

#[derive(Debug, clap::Args)]
pub struct Given {
    /// The SQS queue's URL, ARN or name
    #[arg(long)]
    queue: Option<String>,
    /// The Auto Scaling group's name
    #[arg(long)]
    group: Option<String>,
    #[arg(long, value_name = "DURATION")]
    #[arg(help = format!("95% of jobs start within this time [default: {}]", default_wait()))]
    wait: Option<String>,
    /// What is true of your workers, which is how the scaler knows that one has no job. It has no default
    #[arg(long, value_parser = WorkerMode::CHOICES.map(|(mode, meaning)| PossibleValue::new(mode).help(meaning)))]
    workers: Option<String>,
    /// The fewest workers [default: the group's MinSize]
    #[arg(long)]
    min: Option<u32>,
    /// The most workers [default: the group's MaxSize]
    #[arg(long)]
    max: Option<u32>,
    #[arg(long, help = format!("The jobs that one worker runs at once [default: {DEFAULT_SLOTS}]"))]
    slots: Option<u32>,
    /// The pool's name [default: the queue's]
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
}

impl Given {
    /// For a run that may ask nothing.
    pub fn require_workers(&self) -> Result<(), Usage> {
        if self.workers.is_some() {
            return Ok(());
        }
        let choices = WorkerMode::CHOICES.map(|(mode, meaning)| format!("\n  --workers {mode} if {meaning}"));
        Err(Usage(format!(
            "--workers is not given, and a guess could end a running job; give one of:{}",
            choices.concat()
        )))
    }
}

pub struct Answers {
    pub pool: String,
    pub stack: String,
    pub queue: String,
    pub group: String,
    pub wait: String,
    pub workers: String,
    pub min: u32,
    pub max: u32,
    pub slots: u32,
}

pub struct Asker<'a> {
    pub aws: &'a Aws,
    pub interactive: bool,
}

impl Asker<'_> {
    pub async fn ask(&self, given: Given) -> Result<Answers> {
        let queue = self.queue(given.queue).await?;
        let group = self.group(given.group).await?;
        let wait = self.wait(given.wait)?;
        let workers = given.workers.map_or_else(ask_workers, Ok)?;
        let question = "Jobs that one worker runs at once";
        let slots =
            self.value(given.slots, "--slots", question, DEFAULT_SLOTS, |&slots| within(slots, 1, MAX_SLOTS))?;
        let check_min = |&min: &u32| within(min, 0, MAX_WORKERS_PER_POOL);
        let min = self.value(given.min, "--min", "Fewest workers", group.min, check_min)?;
        let check_max = |&max: &u32| {
            if max < group.desired {
                return Err(format!("the group already has {}; use at least that", Workers(group.desired)));
            }
            within(max, min, MAX_WORKERS_PER_POOL)
        };
        let default_max = group.max.max(min).clamp(1, MAX_WORKERS_PER_POOL);
        let max = self.value(given.max, "--max", "Most workers", default_max, check_max)?;
        let pool = given.pool.unwrap_or_else(|| sqs_queue_name(&queue).trim_end_matches(".fifo").to_owned());
        let stack = format!("headcount-{}", pool.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
        let stack = stack[..stack.len().min(STACK_NAME_CHARS)].to_owned();
        Ok(Answers { pool, stack, queue, group: group.name, wait, workers, min, max, slots })
    }

    fn wait(&self, given: Option<String>) -> Result<String> {
        let check =
            |wait: &String| if parse_duration(wait)?.is_zero() { Err("give more than zero".into()) } else { Ok(()) };
        let wait = self.value(given, "--wait", "Start 95% of jobs within", default_wait().to_string(), check)?;
        let wait = SignedDuration::try_from(parse_duration(&wait).map_err(Usage)?)?;
        // SAM would cut it at a space.
        Ok(format!("{wait:#}").replace(' ', ""))
    }

    async fn queue(&self, given: Option<String>) -> Result<String> {
        if let Some(address) = given {
            return Ok(self.aws.queue_facts(&address).await?.url);
        }
        let mut urls = self.aws.list_queues().await?;
        let names: Vec<String> = urls.iter().map(|url| sqs_queue_name(url).to_owned()).collect();
        Ok(urls.swap_remove(self.choose("SQS queue", "--queue", &names)?))
    }

    async fn group(&self, given: Option<String>) -> Result<GroupFacts> {
        if let Some(name) = given {
            let found = self.aws.group_facts(&[name.trim().to_owned()]).await?.pop();
            return found.ok_or_else(|| {
                anyhow::anyhow!("there is no Auto Scaling group {name:?} in {}; check the name", self.region())
            });
        }
        let mut groups = self.aws.list_groups().await?;
        let describe = |group: &GroupFacts| format!("{} ({})", printable(&group.name), Workers(group.desired));
        let names: Vec<String> = groups.iter().map(describe).collect();
        Ok(groups.swap_remove(self.choose("Auto Scaling group", "--group", &names)?))
    }

    fn choose(&self, what: &str, flag: &str, names: &[String]) -> Result<usize> {
        ensure!(!names.is_empty(), "there is no {what} in {}; create one, or give --region", self.region());
        if self.interactive {
            return select(&format!("Which {what}?"), names, Some(0));
        }
        let (some, more) = names.split_at(names.len().min(CHOICES_SHOWN));
        let more = if more.is_empty() { "" } else { ", ..." };
        ensure!(names.len() == 1, Usage(format!("name an {what} with {flag}: {}{more}", some.join(", "))));
        Ok(0)
    }

    fn value<T>(
        &self,
        given: Option<T>,
        flag: &str,
        question: &str,
        default: T,
        valid: impl Fn(&T) -> Result<(), String>,
    ) -> Result<T>
    where
        T: Clone + Display + FromStr<Err: Display>,
    {
        if given.is_none() && self.interactive {
            let theme = ColorfulTheme::default();
            return Ok(Input::with_theme(&theme)
                .with_prompt(question)
                .default(default)
                .validate_with(valid)
                .interact_text()?);
        }
        let value = given.unwrap_or(default);
        valid(&value).map_err(|fix| Usage(format!("{flag} ({value}) cannot be used: {fix}")))?;
        Ok(value)
    }

    fn region(&self) -> &str {
        self.aws.config().region().map_or("this region", AsRef::as_ref)
    }
}

fn within(value: u32, least: u32, most: u32) -> Result<(), String> {
    if (least..=most).contains(&value) { Ok(()) } else { Err(format!("use {least} to {most}")) }
}

fn ask_workers() -> Result<String> {
    let choices = WorkerMode::CHOICES.map(|(mode, meaning)| format!("{meaning} ({mode})"));
    // No choice is made beforehand, so Enter alone takes none.
    let chosen = select("A wrong answer can end running jobs. Which is true of your workers?", &choices, None)?;
    Ok(WorkerMode::CHOICES[chosen].0.to_owned())
}

fn select(question: &str, choices: &[String], default: Option<usize>) -> Result<usize> {
    let theme = ColorfulTheme::default();
    // The prompt hides the cursor, and Ctrl-C would otherwise end the process before it is shown again.
    let _interrupts = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
    let mut menu = Select::with_theme(&theme).with_prompt(question).items(choices).max_length(CHOICES_SHOWN);
    if let Some(default) = default {
        menu = menu.default(default);
    }
    let chosen = menu.interact_opt();
    console::Term::stderr().show_cursor()?;
    chosen.ok().flatten().ok_or_else(|| anyhow::anyhow!("cancelled; nothing was written"))
}
