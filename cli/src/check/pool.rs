//! One pool's part of the report.

use anyhow::Result;
use headcount_core::spec::Pool;
use headcount_core::{FailureKind, Observation, Workers};
use headcount_engine::{Connected, Engine};
use headcount_runtime::inspect::{self, Inspection};
use headcount_stack::each_pool;
use jiff::Timestamp;

use super::report::Section;
use super::visibility;
use crate::output::known;
use crate::pause;
use crate::subject::Subject;

pub async fn check_pools(subject: &Subject) -> Result<Vec<Section>> {
    let engine = subject.engine().await?;
    Ok(each_pool(&engine, async |connected| check(subject, &engine, connected).await).await)
}

async fn check(subject: &Subject, engine: &Engine, connected: &Connected) -> Section {
    let pool = &connected.pool;
    let Inspection { observation, state, advice } = inspect::pool(engine, connected, &subject.config.state).await;
    let mut section = Section::new(format!("pool {}", pool.name));
    section.add(advice);
    add_readings(pool, &observation, &mut section);
    if let Some(pause) = observation.pause.filter(|pause| pause.holds_at(Timestamp::now())) {
        section.notes.push(pause::describe(pause));
    }
    if pool.dry_run {
        section.notes.push("dry_run is set, so nothing will be changed".to_owned());
    }

    let backends = &subject.config.backends[&pool.name];
    for (queue, reading) in backends.queues.iter().zip(&observation.queues) {
        if let (Some(queue), Ok(_)) = (queue.as_sqs(), reading) {
            visibility::check(subject.connector.aws().await, &queue.url, pool, &state, &mut section).await;
        }
    }
    if let Some(audit) = &backends.audit_queue
        && let Err(failure) = subject.connector.aws().await.queue_facts(audit).await
        // Sending needs no permission to read.
        && failure.kind != FailureKind::Denied
    {
        section.add([inspect::cannot_read("audit_queue", &failure)]);
    }
    section
}

/// Those that succeeded. The inspection has the others.
fn add_readings(pool: &Pool, observation: &Observation, section: &mut Section) {
    for (queue, reading) in pool.queues.iter().zip(&observation.queues) {
        let Ok(reading) = reading else { continue };
        let name = &queue.name;
        if reading.partial.is_none() {
            section.passed.push(format!(
                "queue {name}: {} waiting, {} running",
                reading.waiting,
                known(reading.running)
            ));
        }
        if let Some(why) = &reading.may_be_busy {
            section.notes.push(format!("queue {name} does not count as quiet, as a worker may be busy: {why}"));
        }
    }
    if let Ok(fleet) = &observation.fleet {
        section.passed.push(format!("fleet {}: {}", pool.fleet.identity, Workers(fleet.desired)));
    }
}

#[cfg(test)]
mod tests {
    use headcount_core::{FleetReading, QueueReading};

    use super::*;

    #[test]
    fn it_shows_why_a_worker_may_be_busy() {
        let pool = headcount_simulator::pool(toml::Table::new()).unwrap();
        let queue = QueueReading { may_be_busy: Some("one is busy on reports".into()), ..QueueReading::default() };
        let mut section = Section::new("pool");
        add_readings(&pool, &Observation::new(vec![Ok(queue)], Ok(FleetReading::default())), &mut section);
        assert!(section.notes[0].ends_with("a worker may be busy: one is busy on reports"), "{:?}", section.notes);
    }
}
