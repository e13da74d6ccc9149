//! Notices when more workers bring no more work done.
//!
//! It looks only at an unbroken spell of waiting jobs, and forgets everything once none wait, but for failures: a failed
//! job is hidden for a while before it waits again. A slow job is never evidence: every finding needs a slot that stands
//! free, a launch that came to nothing, or jobs that fail.

mod trial;

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::trial::Trial;
use crate::clock::no_later_than;
use crate::fading::{Fading, kept};
use crate::load::workers_for;
use crate::meter::{Gain, Meter};
use crate::situation::Situation;
use crate::time::{apart, since};
use crate::{Jobs, Worker, Workers};

/// Longer than a queue's counts are ever late.
const PATIENCE: Duration = Duration::from_secs(120);
/// Fetching and deleting a job takes a slot up to this many seconds, in which no count shows it as running.
const HANDLING_S: f64 = 1.0;
/// A queue that would be empty within this many seconds is no backlog.
const SHORTEST_BACKLOG_S: f64 = 5.0;
/// The peak of slots in use forgets over this many seconds.
const PEAK_MEMORY_S: f64 = 60.0;
/// How often the ceiling may rise for workers that may be hiding their jobs.
const SECOND_LOOK: Duration = Duration::from_secs(900);
const FRUITLESS_LAUNCHES: u32 = 3;
const FAILURES: f64 = 5.0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Finding {
    /// One FIFO group, a blocked partition, or workers that cannot reach the queue.
    IdleBesideBacklog {
        waiting: u64,
        running: u64,
        workers: u32,
    },
    /// A poison message, or a fault in the job's code or in what it calls.
    JobsFail {
        failed: u64,
    },
    /// A broken image or boot script.
    LaunchesEnd {
        launches: u32,
    },
    NoCapacity {
        missing: u32,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Verdict {
    /// What is wrong, and the most workers that could be of use meanwhile.
    pub stalled: Option<(Finding, u32)>,
    /// Jobs run without showing in any count, so a worker that looks idle is not.
    pub work_is_hidden: bool,
    /// Nothing starts, so the fleet should have this size, to see whether a new worker takes a job.
    pub trial_size: Option<u32>,
    /// A new worker did, so this many of the others do not work.
    pub dead_workers: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    spell: Option<Spell>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Spell {
    at: Timestamp,
    waiting: u64,
    meter: Meter,
    slack: Slack,
    failures: Option<Failures>,
    launches: Launches,
    #[serde(skip_serializing_if = "crate::memory::is_default")]
    trial: Trial,
}

/// Slots that stand free although jobs wait.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Slack {
    blocked: bool,
    /// Since when the readings have said the opposite of `blocked`.
    doubted_since: Option<Timestamp>,
    /// The capacity when it became blocked.
    capacity: u32,
    /// While no job has been seen to run: when `capacity` was set, and the jobs that were waiting then.
    #[serde(skip_serializing_if = "Option::is_none")]
    unsure_since: Option<(Timestamp, u64)>,
    peak_in_use: Fading,
    any_ran: bool,
    any_started: bool,
}

/// Jobs that have failed since the last one completed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Failures {
    since: Timestamp,
    jobs: Fading,
    /// The run time of the failed jobs, less half that of all jobs.
    excess_s: Fading,
    held_at: Option<u32>,
}

/// Launches since a new worker last showed that it can work.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Launches {
    since: Timestamp,
    running_then: u64,
    counted_to: Timestamp,
    count: u32,
}

impl Progress {
    /// Whether growth is stopped for want of any sign of work, which the queue's own rates could give.
    pub fn is_unsure(&self) -> bool {
        self.spell.as_ref().is_some_and(|spell| spell.slack.blocked && !spell.slack.any_ran && !spell.slack.any_started)
    }

    /// Whether workers that are older than the last one launched have been found to take no jobs.
    pub fn has_dead_workers(&self) -> bool {
        self.spell.as_ref().is_some_and(|spell| spell.trial.dead_workers() > 0)
    }

    pub fn observe(&mut self, situation: &Situation) -> Verdict {
        let Situation { fleet, census, load, now, .. } = situation;
        let has_hidden_failures = situation.agents_count_jobs() && load.running > census.reported_jobs;
        let is_failing = self.spell.as_ref().is_some_and(|spell| spell.failures.is_some()) && load.running > 0;
        let has_dead_workers = self.spell.as_ref().is_some_and(|it| it.trial.has_suspects()) && load.running > 0;
        if load.waiting == 0 && !has_hidden_failures && !is_failing && !has_dead_workers {
            self.spell = None;
            return Verdict::default();
        }
        let spell = self.spell.get_or_insert_with(|| Spell::begin(situation));
        spell.distrust_the_future(*now);
        let elapsed = since(std::mem::replace(&mut spell.at, *now), *now).as_secs_f64();
        let gain = spell.meter.read(situation.tally());
        let fall = std::mem::replace(&mut spell.waiting, load.waiting).saturating_sub(load.waiting);
        let starts_per_s = match gain {
            Some(gain) => gain.started / elapsed.max(1.0),
            None => (fall as f64 / elapsed.max(1.0)).max(deletions_per_s(situation)),
        };

        let failing = Failures::observe(&mut spell.failures, situation, gain, elapsed);
        if load.waiting == 0 {
            spell.slack = Slack::default();
            spell.launches = Launches::begin(situation);
            spell.trial.pause(situation);
            return Verdict { stalled: failing, ..Verdict::default() };
        }
        spell.trial.observe(situation, starts_per_s > 0.0);
        let (trial_size, dead_workers) = (spell.trial.size(), spell.trial.dead_workers());
        let (blocked, work_is_hidden) = spell.slack.observe(situation, starts_per_s, elapsed, dead_workers);
        let ended = spell.launches.observe(situation, work_is_hidden && starts_per_s > 0.0);
        let missing = fleet.desired.saturating_sub(census.live);
        let short = (missing > 0 && fleet.launch_failure.is_some())
            .then(|| (Finding::NoCapacity { missing }, situation.capacity()));
        let stalled = ended.or(failing).or(blocked).or(short);
        let stalled = stalled.map(|(finding, ceiling)| (finding, ceiling.max(trial_size.unwrap_or(0))));
        Verdict { stalled, work_is_hidden, trial_size, dead_workers }
    }
}

impl Spell {
    fn begin(situation: &Situation) -> Self {
        Self { at: situation.now, launches: Launches::begin(situation), ..Self::default() }
    }

    fn distrust_the_future(&mut self, now: Timestamp) {
        no_later_than(&mut self.slack.doubted_since, now);
        self.launches.since = self.launches.since.min(now);
        if let Some(failures) = &mut self.failures {
            failures.since = failures.since.min(now);
        }
    }
}

/// In the latest minute that each queue has figures for.
pub(crate) fn deletions_per_s(situation: &Situation) -> f64 {
    let latest = situation.observation.queues.iter().flatten().filter_map(|queue| queue.rates.last());
    latest.filter(|minute| since(minute.start, situation.now) < 5 * PATIENCE).map(|minute| minute.deleted / 60.0).sum()
}

impl Slack {
    /// Returns the finding with its ceiling, and whether work is hidden.
    fn observe(
        &mut self,
        situation: &Situation,
        starts_per_s: f64,
        elapsed: f64,
        dead: u32,
    ) -> (Option<(Finding, u32)>, bool) {
        let &Situation { ref census, load, now, boot_time, .. } = situation;
        let (running, agents) = (situation.running(), situation.agents_count_jobs());
        // Neither a queue that cannot count its running jobs nor a profile's cap says anything about the workers.
        if !situation.is_complete() || load.usable.is_some() || !situation.sees_running() {
            return (None, !situation.sees_running());
        }
        self.any_ran |= running > 0;
        self.any_started |= starts_per_s > 0.0;
        let in_use = running as f64 + starts_per_s * HANDLING_S;
        self.peak_in_use = Fading::new(in_use.max(self.peak_in_use.get() * kept(elapsed, PEAK_MEMORY_S)));
        let workers_in_use = workers_for(self.peak_in_use.get().round() as u64, load.slots);
        let workers = situation.in_service().saturating_sub(census.draining + dead);

        let is_backlog = load.waiting as f64 >= starts_per_s * SHORTEST_BACKLOG_S;
        let is_full = workers <= workers_in_use;
        let half_idle = !is_full && workers / 2 >= workers_in_use && is_backlog;
        // Without agents a worker is in service before it takes jobs. To lift the hold, new workers must fill too.
        let patience = if agents && !self.blocked { PATIENCE } else { PATIENCE + boot_time };
        let doubted = if self.blocked { is_full } else { half_idle };
        self.doubted_since = doubted.then(|| self.doubted_since.unwrap_or(now));
        if self.doubted_since.take_if(|from| since(*from, now) >= patience).is_some() {
            (self.blocked, self.capacity) = (!self.blocked, situation.capacity().max(workers));
        }

        // Some workers delete a message before they run it. One more worker shows whether they are at work.
        let may_be_hidden = !agents && !self.any_ran;
        if self.blocked && may_be_hidden {
            self.look_again(situation);
        }
        let ceiling = match (may_be_hidden, is_full) {
            _ if !self.blocked => return (None, false),
            (true, _) if self.any_started => return (None, true),
            (true, _) => self.capacity.saturating_add(1),
            (false, true) => workers.saturating_mul(2).max(1) + dead,
            (false, false) => workers_in_use.saturating_add(1 + dead),
        };
        (Some((Finding::IdleBesideBacklog { waiting: load.waiting, running, workers }, ceiling)), may_be_hidden)
    }

    /// Hidden work shows only once it outruns the arrivals. So a backlog that goes on growing raises the ceiling.
    fn look_again(&mut self, situation: &Situation) {
        let present = (situation.now, situation.load.waiting);
        let (at, waiting) = *self.unsure_since.get_or_insert(present);
        if apart(at, situation.now) >= SECOND_LOOK {
            self.unsure_since = Some(present);
            if situation.load.waiting > waiting {
                self.capacity = self.capacity.max(situation.capacity());
            }
        }
    }
}

impl Failures {
    fn observe(
        streak: &mut Option<Self>,
        situation: &Situation,
        gain: Option<Gain>,
        elapsed: f64,
    ) -> Option<(Finding, u32)> {
        match gain {
            Some(gain) if gain.completed > 0.0 => *streak = None,
            Some(gain) if gain.failed > 0.0 || streak.is_some() => {
                let streak = streak.get_or_insert(Self { since: situation.now, ..Self::default() });
                streak.jobs.add(1.0, gain.failed);
                // A message that keeps failing beside slow, healthy jobs takes little of the workers' time.
                streak.excess_s.add(1.0, gain.busy_s - situation.census.reported_jobs as f64 * elapsed / 2.0);
            }
            _ => {}
        }
        let streak = streak.as_mut()?;
        let all_fail = streak.jobs.get() >= FAILURES
            && streak.excess_s.get() >= 0.0
            && since(streak.since, situation.now) >= PATIENCE / 2;
        streak.held_at = all_fail.then(|| streak.held_at.unwrap_or(situation.capacity().max(1)));
        Some((Finding::JobsFail { failed: streak.jobs.get() as u64 }, streak.held_at?))
    }
}

impl Launches {
    /// A launch that this tick asks for may bear this tick's time.
    fn begin(situation: &Situation) -> Self {
        let since = situation.now.checked_sub(Duration::from_nanos(1)).unwrap_or(situation.now);
        Self { since, running_then: situation.running(), counted_to: since, count: 0 }
    }

    fn observe(&mut self, situation: &Situation, hidden_work_starts: bool) -> Option<(Finding, u32)> {
        let &Situation { pool, fleet, load, now, agents, boot_time, .. } = situation;
        let (counted_to, mut in_time) = (self.counted_to, 0);
        let mut works =
            hidden_work_starts || (!situation.agents_count_jobs() && situation.running() > self.running_then);
        for worker in &fleet.workers {
            let Some(launched) = worker.launched.filter(|&at| at > self.since) else { continue };
            self.count = self.count.saturating_add(u32::from(launched > counted_to));
            self.counted_to = self.counted_to.max(launched);
            works |= has_worked(worker);
            // A guard cannot say that its worker has had a job. That it has stayed up has to do.
            works |= situation.guarded && worker.agent.report.is_some() && since(launched, now) > boot_time + PATIENCE;
            // One that is up and gets no job is slack, not a failed launch.
            let is_up = !agents || worker.agent.report.is_some();
            in_time += u32::from(worker.is_live() && (is_up || since(launched, now) <= pool.boot_deadline));
        }
        if works {
            *self = Self::begin(situation);
        }
        let launches = self.count.saturating_sub(in_time);
        // One worker beyond those at work keeps trying, so that a mended image is noticed.
        let ceiling = workers_for(situation.running(), load.slots).saturating_add(1);
        (launches >= FRUITLESS_LAUNCHES).then_some((Finding::LaunchesEnd { launches }, ceiling))
    }
}

fn has_worked(worker: &Worker) -> bool {
    worker.agent.report.as_ref().is_some_and(|report| report.tally.started > 0 || report.busy.is_some_and(|it| it > 0))
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "more workers bring no more work done: ")?;
        match self {
            Self::IdleBesideBacklog { waiting, running, workers } => write!(
                f,
                "{} waiting and only {running} running on {}, as with one FIFO group, a blocked partition or workers \
                 that cannot reach the queue",
                Jobs(*waiting),
                Workers(*workers)
            ),
            Self::JobsFail { failed } => write!(f, "the last {} all failed", Jobs(*failed)),
            Self::LaunchesEnd { launches } => {
                write!(f, "{launches} launches ended with no work done; check the image and its boot script")
            }
            Self::NoCapacity { missing } => write!(f, "the fleet has no capacity for {} more", Workers(*missing)),
        }
    }
}
