//! The checks of one pool: its readings, what its back ends advise, and what neither can see alone.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures::future::{join_all, join3};
use headcount_aws::Aws;
use headcount_aws::sqs::sqs_queue_name;
use headcount_config::StateLocation;
use headcount_core::spec::{Pool, Rule};
use headcount_core::time::{Friendly, since};
use headcount_core::{FleetReading, Memory, Observation, Worker, WorkerState, Workers};
use headcount_engine::{Advice, Connected, Engine, Peek, PoolState};
use jiff::Timestamp;

use super::report::Section;
use crate::output::known;
use crate::pause;
use crate::record::Totals;
use crate::subject::{Subject, each_pool};

/// A day, in periods that are short because one in which a queue woke is averaged as if it had been awake throughout.
const PERIOD: Duration = Duration::from_secs(300);
const PERIODS: u32 = 288;
/// Jobs vary around their mean, so a mean of this share of the visibility timeout puts many past it.
const CLOSE_TO_TIMEOUT: f64 = 0.75;
/// Up to this many receives for each delete, jobs are not being delivered again.
const FEW_REPEATS: f64 = 1.02;
const CAUSES_SHOWN: usize = 10;

pub async fn check_pools(subject: &Subject) -> Result<Vec<Section>> {
    let engine = subject.engine().await?;
    Ok(each_pool(&engine, async |connected| check(subject, &engine, connected).await).await)
}

async fn check(subject: &Subject, engine: &Engine, connected: &Connected) -> Section {
    let (pool, now) = (&connected.pool, Timestamp::now());
    let of_queues = join_all(connected.queues.iter().map(|queue| queue.inspect(pool)));
    let (Peek { observation, stored }, of_queues, of_fleet) =
        join3(engine.peek(connected), of_queues, connected.fleet.inspect(pool)).await;
    let mut section = Section::new(format!("pool {}", pool.name));
    readings(pool, &observation, &mut section);
    if let Some(failure) = stored.as_ref().err().or(observation.work.as_ref().and_then(|work| work.as_ref().err())) {
        section.cannot_read("the state", failure);
    }
    let state = stored.unwrap_or_default().state;
    section.add(of_queues.into_iter().flatten().chain(of_fleet));
    if let Ok(fleet) = &observation.fleet {
        section.add(other_owner(pool, fleet, &observation.owner));
        section.add(clashing_limits(pool, fleet));
        section.add(missing_agents(pool, fleet, now));
        section.add(silent_agents(fleet, &state.memory, now));
        section.add(troubles(fleet));
    }
    section.add(agents_out_of_reach(pool, &subject.config.state));
    section.add(costly_target(pool, &state));
    section.notes.extend(observation.pause.filter(|pause| pause.holds_at(now)).map(pause::describe));
    section.notes.extend(pool.dry_run.then(|| "dry_run is set, so nothing will be changed".to_owned()));

    let backends = &subject.config.backends[&pool.name];
    for (queue, reading) in backends.queues.iter().zip(&observation.queues) {
        if let (Some(queue), Ok(_)) = (queue.as_sqs(), reading) {
            visibility(subject.connector.aws().await, &queue.url, pool, &state, &mut section).await;
        }
    }
    if let Some(audit) = &backends.audit_queue
        && let Err(failure) = subject.connector.aws().await.queue_facts(audit).await
        // Sending needs no permission to read.
        && failure.kind != headcount_core::FailureKind::Denied
    {
        section.cannot_read("audit_queue", &failure);
    }
    section
}

fn readings(pool: &Pool, observation: &Observation, section: &mut Section) {
    for (queue, reading) in pool.queues.iter().zip(&observation.queues) {
        let queue = format!("queue {}", queue.name);
        match reading.as_ref().map(|reading| (reading, &reading.partial)) {
            Ok((_, Some(why))) => section.add([Advice::error(
                format!("{queue} was read only in part, so no worker will be released: {why}"),
                "bring back what is missing, or remove it from the settings",
            )]),
            Ok((seen, None)) => {
                section.passed.push(format!("{queue}: {} waiting, {} running", seen.waiting, known(seen.running)))
            }
            Err(failure) => section.cannot_read(&queue, failure),
        }
        if let Some(why) = reading.as_ref().ok().and_then(|reading| reading.may_be_busy.as_ref()) {
            section.notes.push(format!("{queue} does not count as quiet, as a worker may be busy: {why}"));
        }
    }
    let fleet = format!("fleet {}", pool.fleet.identity.clone());
    match &observation.fleet {
        Ok(reading) => section.passed.push(format!("{fleet}: {}", Workers(reading.desired))),
        Err(failure) => section.cannot_read(&fleet, failure),
    }
}

fn other_owner(pool: &Pool, fleet: &FleetReading, us: &str) -> Option<Advice> {
    let owner = fleet.other_owner(us).filter(|_| !pool.dry_run)?;
    // A stack's id is `arn:...:stack/NAME/UUID`. Any other owner is a daemon.
    let stack = owner.split_once(":stack/").and_then(|(_, rest)| rest.split('/').next());
    let fix = match stack {
        Some(stack) => format!("to check that stack, give --stack {stack}; to take the fleet over, delete the stack"),
        None => format!(
            "to check that daemon, use its configuration and its state; to take the fleet over, stop it and run \
             `headcount uninstall` with those, or if they are gone remove {}",
            pool.fleet.abilities.owner_mark.unwrap_or("its mark from the fleet")
        ),
    };
    Some(Advice::error(format!("the fleet is steered by {owner}, so it will be left alone"), fix))
}

/// One warning for each cause, however many workers have it.
fn troubles(fleet: &FleetReading) -> Vec<Advice> {
    let mut by_cause = BTreeMap::<(&str, &str), Vec<&Worker>>::new();
    for worker in fleet.workers.iter().filter(|worker| worker.is_live()) {
        let of_agent = worker.agent.report.as_ref().and_then(|report| report.trouble.as_deref());
        for (witness, cause) in [("fleet", worker.trouble.as_deref()), ("agent", of_agent)] {
            if let Some(cause) = cause {
                by_cause.entry((witness, cause)).or_default().push(worker);
            }
        }
    }
    let advise = |((witness, cause), workers): ((&str, &str), Vec<&Worker>)| {
        Advice::warning(
            format!("{} cannot take jobs, as the {witness} says: {cause}", Workers(workers.len() as u32)),
            format!("mend that cause; the {witness} has more to say about worker {}", workers[0].id),
        )
    };
    by_cause.into_iter().take(CAUSES_SHOWN).map(advise).collect()
}

fn clashing_limits(pool: &Pool, fleet: &FleetReading) -> Vec<Advice> {
    let (max, mut advice) = (pool.max.0, Vec::new());
    if fleet.desired > max && pool.schedule.is_none() {
        advice.push(Advice::warning(
            format!("the fleet has {}, over max ({max}), so it will be shrunk", Workers(fleet.desired)),
            format!("raise max to {} to keep them", fleet.desired),
        ));
    }
    if let Some(own) = fleet.max.filter(|&own| own < max && !pool.fleet.abilities.advises_on_limits) {
        advice.push(Advice::warning(
            format!("max is {max}, but the fleet can have only {}", Workers(own)),
            format!("lower max to {own}, or raise the fleet's own limit"),
        ));
    }
    advice
}

fn missing_agents(pool: &Pool, fleet: &FleetReading, now: Timestamp) -> Option<Advice> {
    let overdue = |worker: &&Worker| {
        let booted = worker.launched.is_none_or(|at| since(at, now) > pool.boot_time);
        booted && worker.state == WorkerState::InService && worker.agent.report.is_none()
    };
    let without = fleet.workers.iter().filter(overdue).count() as u32;
    (pool.has_agents() && without > 0).then(|| {
        Advice::warning(
            format!("workers is \"agent\", but no agent has reported from {}", Workers(without)),
            format!(
                "run headcount-agent on every worker, with pool {:?} and this state; or set workers to what is true of them",
                pool.name
            ),
        )
    })
}

fn silent_agents(fleet: &FleetReading, memory: &Memory, now: Timestamp) -> Option<Advice> {
    let silent: Vec<&Worker> = fleet.workers.iter().filter(|it| it.is_live() && memory.is_silent(it, now)).collect();
    let first = &silent.first()?.id;
    Some(Advice::warning(
        format!("the agent has gone silent on {}, so whether it is busy is unknown", Workers(silent.len() as u32)),
        format!("see headcount-agent's log on worker {first}, and that it can reach the state"),
    ))
}

fn agents_out_of_reach(pool: &Pool, state: &StateLocation) -> Option<Advice> {
    (pool.has_agents() && !pool.fleet.abilities.is_local && matches!(state, StateLocation::File(_))).then(|| {
        Advice::error(
            "workers is \"agent\", but agents on other machines cannot report to a state file",
            "set state = \"dynamodb://TABLE\"",
        )
    })
}

fn costly_target(pool: &Pool, state: &PoolState) -> Option<Advice> {
    let Rule::WaitTarget(rule) = &pool.rule else { return None };
    let boot = state.memory.boot.estimate(pool);
    let (wait, reachable) = (rule.wait, Friendly(boot + pool.interval));
    (wait.0 < boot + pool.interval).then(|| {
        Advice::warning(
            format!(
                "wait ({wait}) is shorter than a boot ({}) and an interval, so only workers that are kept idle can meet it",
                Friendly(boot)
            ),
            format!("raise wait to {reachable}, or make workers boot sooner; `headcount simulate --sweep` prices each wait"),
        )
    })
}

/// Measures the last day's jobs from CloudWatch, or failing that takes what the wait-target rule has learned.
async fn visibility(aws: &Aws, queue: &str, pool: &Pool, state: &PoolState, section: &mut Section) {
    let (name, start) = (sqs_queue_name(queue), Timestamp::now() - PERIOD * PERIODS);
    let (facts, day) = tokio::join!(aws.queue_facts(queue), aws.traffic(queue, start, PERIOD, PERIODS));
    let Ok(timeout) = facts.map(|facts| facts.visibility_timeout) else { return };
    let totals = Totals::of(day.as_deref().unwrap_or_default(), PERIOD);
    let learned = || state.last.as_ref()?.summary.service.as_ref()?.job_time_s.filter(|_| !pool.has_agents());
    let Some(job) = totals.job_seconds().or_else(learned).and_then(|mean| Duration::try_from_secs_f64(mean).ok())
    else {
        let unchecked = |failure| format!("the visibility timeout of queue {name} is unchecked: {failure}");
        return section.notes.extend(day.err().map(unchecked));
    };
    // Workers that renew the timeout outlast it with no repeats.
    let no_repeats = totals.received > 0.0 && totals.received <= FEW_REPEATS * totals.deleted;
    let compared = format!(
        "jobs of queue {name} take about {}, and its visibility timeout is {}",
        Friendly(job),
        Friendly(timeout)
    );
    if job < timeout.mul_f64(CLOSE_TO_TIMEOUT) {
        section.passed.push(compared);
    } else if no_repeats {
        section.passed.push(format!("{compared}, but hardly any is delivered twice"));
    } else {
        section.add([Advice::warning(
            format!("{compared}, so running jobs are delivered again"),
            "raise the queue's VisibilityTimeout above the longest job, or run jobs with headcount-agent, which renews it",
        )]);
    }
}

#[cfg(test)]
mod tests {
    use headcount_core::{Owner, QueueReading};
    use headcount_protocol::Report;

    use super::*;

    fn pool() -> Pool {
        headcount_simulator::pool(toml::Table::new()).unwrap()
    }

    #[test]
    fn it_shows_why_a_worker_cannot_work_or_may_be_busy() {
        let stuck = |id: &str| Worker { id: id.into(), trouble: Some("ImagePullBackOff".into()), ..Worker::default() };
        let mut denied = Worker::default();
        denied.agent.report =
            Some(Report { trouble: Some("sqs:ReceiveMessage is denied".into()), ..Report::default() });
        let workers = vec![stuck("a"), stuck("b"), denied, Worker::default()];
        let fleet = FleetReading { workers, ..FleetReading::default() };
        let queue = QueueReading { may_be_busy: Some("one is busy on reports".into()), ..QueueReading::default() };

        let mut section = Section::new("pool");
        section.add(troubles(&fleet));
        readings(&pool(), &Observation::new(vec![Ok(queue)], Ok(fleet)), &mut section);
        let said = serde_json::to_string(&section).unwrap();
        for saying in [
            "2 workers cannot take jobs, as the fleet says: ImagePullBackOff",
            "1 worker cannot take jobs, as the agent says: sqs:ReceiveMessage is denied",
            "a worker may be busy: one is busy on reports",
        ] {
            assert!(said.contains(saying), "{said}");
        }
    }

    #[test]
    fn another_daemon_is_not_taken_for_a_stack() {
        let fix = |owner: &str| {
            let fleet = FleetReading { owner: Owner::Named(owner.into()), ..FleetReading::default() };
            other_owner(&pool(), &fleet, "daemon/ours").map(|advice| advice.fix)
        };
        assert_eq!(fix("daemon/ours"), None);
        assert!(fix("daemon/theirs").unwrap().contains("headcount uninstall"));
        assert!(fix("arn:aws:cloudformation:eu-west-1:1:stack/media/0a1b").unwrap().contains("--stack media;"));
    }
}
