//! What will go wrong with a pool: its readings, what its back ends advise, and what neither can see alone.
//!
//! `headcount check` prints it, and a stack's deploy puts it in the `Warnings` output.

mod processes;

use std::collections::BTreeMap;

use futures::future::{join_all, join3};
use headcount_access::is_loopback;
use headcount_config::StateLocation;
use headcount_core::spec::{Pool, Rule, WorkerMode};
use headcount_core::time::{Friendly, since};
use headcount_core::{Failure, FleetReading, Memory, Observation, Worker, WorkerId, WorkerState, Workers};
use headcount_engine::{Advice, Connected, Engine, Peek, PoolState};
use jiff::Timestamp;

const TROUBLES_SHOWN: usize = 10;

pub struct Inspection {
    pub observation: Observation,
    /// Empty if it could not be read.
    pub state: PoolState,
    pub advice: Vec<Advice>,
}

/// It changes nothing.
pub async fn pool(engine: &Engine, connected: &Connected, state_location: &StateLocation) -> Inspection {
    let pool = &connected.pool;
    let of_queues = join_all(connected.queues.iter().map(|queue| queue.inspect(pool)));
    let (peek, of_queues, of_fleet) = join3(engine.peek(connected), of_queues, connected.fleet.inspect(pool)).await;
    let now = engine.clock().now();

    let mut advice = Vec::from_iter(unreadable(pool, &peek).map(|(what, failure)| cannot_read(&what, failure)));
    let Peek { observation, stored, processes } = peek;
    let state = stored.unwrap_or_default().state;
    advice.extend(partly_read(pool, &observation));
    advice.extend(untimed_jobs(pool, &observation));
    advice.extend(of_queues.into_iter().flatten());
    advice.extend(of_fleet);
    if let Ok(fleet) = &observation.fleet {
        advice.extend(other_owner(pool, fleet, &observation.owner));
        advice.extend(clashing_limits(pool, fleet));
        advice.extend(overstated_grace(pool, fleet));
        advice.extend(missing_agents(pool, fleet, now));
        if let Some(matched) = processes.filter(|_| pool.workers.is_framework()) {
            advice.extend(processes::advice(connected, fleet, &matched, now).await);
        } else if pool.has_agents() {
            advice.extend(silent_agents(fleet, &state.memory, now));
        }
        advice.extend(troubles(fleet, &state.memory, now).iter().take(TROUBLES_SHOWN).map(Trouble::advice));
    }
    advice.extend(agents_out_of_reach(pool, state_location));
    advice.extend(costly_target(pool, &state));
    Inspection { observation, state, advice }
}

/// Each part of the pool that could not be read, by its name in a sentence.
pub fn unreadable<'a>(pool: &Pool, peek: &'a Peek) -> impl Iterator<Item = (String, &'a Failure)> {
    let Observation { queues, fleet, work, .. } = &peek.observation;
    let mut parts = Vec::new();
    for (queue, reading) in pool.queues.iter().zip(queues) {
        parts.push((format!("queue {}", queue.name), reading.as_ref().err()));
    }
    parts.push((format!("fleet {}", pool.fleet.identity), fleet.as_ref().err()));
    let of_agents = work.as_ref().and_then(|work| work.as_ref().err());
    match peek.stored.as_ref().err() {
        None if pool.workers.is_framework() => parts.push((format!("{}'s workers", pool.workers.word()), of_agents)),
        of_state => parts.push(("the state".to_owned(), of_state.or(of_agents))),
    }
    parts.into_iter().filter_map(|(what, failure)| Some((what, failure?)))
}

pub fn cannot_read(what: &str, failure: &Failure) -> Advice {
    let fix = failure.fix.as_deref().unwrap_or("check its settings, and that it can be reached from here");
    Advice::error(format!("{what} cannot be read: {}", failure.problem()), fix)
}

fn partly_read(pool: &Pool, observation: &Observation) -> impl Iterator<Item = Advice> {
    pool.queues.iter().zip(&observation.queues).filter_map(|(queue, reading)| {
        let why = reading.as_ref().ok()?.partial.as_ref()?;
        Some(Advice::error(
            format!("queue {} was read only in part, so no worker will be released: {why}", queue.name),
            "bring back what is missing, or remove it from the settings",
        ))
    })
}

/// A graceful pool holds only for the long jobs that it sees.
fn untimed_jobs(pool: &Pool, observation: &Observation) -> impl Iterator<Item = Advice> {
    let may_cut_off = pool.workers == WorkerMode::Graceful && !pool.fleet.abilities.lets_jobs_finish;
    pool.queues.iter().zip(&observation.queues).filter_map(move |(queue, reading)| {
        let reading = reading.as_ref().ok()?;
        (may_cut_off && reading.running.is_none() && reading.longest_running.is_none()).then(|| {
            Advice::warning(
                format!("queue {} shows no running jobs, so one that outlasts the grace period is cut off", queue.name),
                "make sure that the fleet's grace period covers the longest job",
            )
        })
    })
}

fn overstated_grace(pool: &Pool, fleet: &FleetReading) -> Option<Advice> {
    let stated = pool.grace_period?;
    let own = Friendly(fleet.grace_period.filter(|&own| own < stated)?);
    Some(Advice::warning(
        format!(
            "grace_period is {}, but the fleet ends a worker after {own}, so jobs may be cut off",
            Friendly(stated)
        ),
        "lengthen the fleet's own grace period, or remove grace_period",
    ))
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

/// One cause for which workers cannot take jobs.
pub struct Trouble {
    pub cause: String,
    /// Who says so: "fleet" or "agent".
    pub witness: &'static str,
    pub workers: Vec<WorkerId>,
}

impl Trouble {
    /// The fleet's word comes first. A silent agent's last word is not believed.
    pub fn of(worker: &Worker, memory: &Memory, now: Timestamp) -> Option<Self> {
        let report = worker.agent.report.as_ref().filter(|_| !memory.is_silent(worker, now));
        let (witness, cause) = match &worker.trouble {
            _ if !worker.is_live() => return None,
            Some(cause) => ("fleet", cause),
            None => ("agent", report?.trouble.as_ref()?),
        };
        Some(Self { cause: cause.clone(), witness, workers: vec![worker.id.clone()] })
    }

    fn advice(&self) -> Advice {
        let Self { cause, witness, workers } = self;
        Advice::warning(
            format!("{} cannot take jobs, as the {witness} says: {cause}", Workers::count(workers.iter())),
            format!("mend that cause; the {witness} has more to say about worker {}", workers[0]),
        )
    }
}

/// One for each cause, however many workers have it.
pub fn troubles(fleet: &FleetReading, memory: &Memory, now: Timestamp) -> Vec<Trouble> {
    let mut by_cause = BTreeMap::<String, Trouble>::new();
    for trouble in fleet.workers.iter().filter_map(|worker| Trouble::of(worker, memory, now)) {
        if let Some(same) = by_cause.get_mut(&trouble.cause) {
            same.workers.extend(trouble.workers);
        } else {
            by_cause.insert(trouble.cause.clone(), trouble);
        }
    }
    by_cause.into_values().collect()
}

fn clashing_limits(pool: &Pool, fleet: &FleetReading) -> Vec<Advice> {
    let max = pool.max.0;
    let mut advice = Vec::new();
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

fn should_be_up(worker: &Worker, pool: &Pool, now: Timestamp) -> bool {
    worker.state == WorkerState::InService && worker.launched.is_none_or(|at| since(at, now) > pool.boot_time)
}

fn missing_agents(pool: &Pool, fleet: &FleetReading, now: Timestamp) -> Option<Advice> {
    let overdue = |worker: &&Worker| should_be_up(worker, pool, now) && worker.agent.report.is_none();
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
    if !pool.has_agents() || pool.fleet.abilities.is_local {
        return None;
    }
    match state {
        StateLocation::File(_) => Some(Advice::error(
            "workers is \"agent\", but agents on other machines cannot report to a state file",
            "set state = \"dynamodb://TABLE\", or to a redis:// or postgres:// URL",
        )),
        StateLocation::Database(database) if is_loopback(database.url.address()?.url()) => Some(Advice::warning(
            format!("the state is at {}, an address that agents on other machines cannot use", database.url),
            "give them an address of the same server that they can reach",
        )),
        _ => None,
    }
}

fn costly_target(pool: &Pool, state: &PoolState) -> Option<Advice> {
    let Rule::WaitTarget(rule) = &pool.rule else { return None };
    let boot = state.memory.estimate.boot_time(pool);
    let wait = rule.wait;
    let reachable = Friendly(boot + pool.interval);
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

#[cfg(test)]
mod tests {
    use headcount_core::Owner;
    use headcount_protocol::Report;

    use super::*;

    fn pool() -> Pool {
        let file = "[pools.p]\nworkers = 'agent'\nfleet = { kind = 'simulated', name = 'f' }\nqueues = [{ kind = 'custom', name = 'q' }]";
        headcount_config::simulated::Config::parse(file).unwrap().pools["p"].clone()
    }

    #[test]
    fn workers_with_one_trouble_share_a_warning() {
        let stuck = |id: &str| Worker { id: id.into(), trouble: Some("ImagePullBackOff".into()), ..Worker::default() };
        let report = Report { trouble: Some("sqs:ReceiveMessage is denied".into()), ..Report::default() };
        let now = report.at;
        let mut denied = Worker::default();
        denied.agent.report = Some(report);
        let workers = vec![stuck("a"), stuck("b"), denied, Worker::default()];
        let fleet = FleetReading { workers, ..FleetReading::default() };

        let said: Vec<String> =
            troubles(&fleet, &Memory::default(), now).iter().map(|it| it.advice().problem).collect();
        assert_eq!(
            said,
            [
                "2 workers cannot take jobs, as the fleet says: ImagePullBackOff",
                "1 worker cannot take jobs, as the agent says: sqs:ReceiveMessage is denied",
            ]
        );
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
