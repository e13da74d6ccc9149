//! Asks Sidekiq's processes through their records, and signals them as its web interface does.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use headcount_core::Failure;
use headcount_core::spec::WorkerMode;
use headcount_engine::{Activity, Advice, Framework, Process, Roster};
use redis::pipe;

use super::Job;
use super::records::{self, RECORD_TTL_S, Record};
use crate::failures::short;
use crate::queues::redis::Server;

pub struct Sidekiq(pub Arc<Server>);

impl Sidekiq {
    /// A process takes one signal at each beat, so one that is still waiting is not sent twice.
    async fn signal(&self, process: &Process, signal: &str) -> Result<(), Failure> {
        let mut session = self.0.connect().await?;
        let list = session.key(&format!("{}-signals", process.id));
        let mut commands = pipe();
        commands.atomic().lrem(&list, 0, signal).lpush(&list, signal).expire(&list, RECORD_TTL_S);
        session.query(&commands).await
    }

    async fn embedded_among(&self, processes: &[&Process]) -> Option<Record> {
        let records = records::read(&mut self.0.connect().await.ok()?).await.ok()?;
        let is_among = |record: &Record| processes.iter().any(|process| process.id == record.identity);
        records.into_iter().find(|record| record.is_embedded && is_among(record))
    }
}

#[async_trait]
impl Framework for Sidekiq {
    fn kind(&self) -> WorkerMode {
        WorkerMode::Sidekiq
    }

    async fn roster(&self, queues: &[&str]) -> Result<Roster, Failure> {
        let session = &mut self.0.connect().await?;
        let records = records::read(session).await?;
        let finished = records::finished(session, &records, queues).await?;
        let busy: Vec<&Record> = records.iter().filter(|record| record.busy > 0).collect();
        let work = records::work(session, &busy).await?;
        let work: HashMap<&String, Vec<Job>> = busy.iter().map(|record| &record.identity).zip(work).collect();
        let process = |record: &Record| Process {
            id: record.identity.clone(),
            host: record.hostname.clone(),
            pid: record.pid,
            queues: record.queues.clone(),
            activity: record.is_fresh.then(|| Activity {
                slots: record.concurrency,
                running: record.busy,
                job_starts: work.get(&record.identity).into_iter().flatten().filter_map(Job::started).collect(),
                // It takes our signal at the end of one beat, and so a whole beat before it next counts its jobs.
                is_stopped: record.is_quiet,
                ..Activity::default()
            }),
        };
        Ok(Roster { processes: records.iter().map(process).collect(), finished })
    }

    async fn stop(&self, process: &Process) -> Result<(), Failure> {
        self.signal(process, "TSTP").await
    }

    async fn resume(&self, process: &Process, _: &[String]) -> Result<(), Failure> {
        self.signal(process, "TERM").await
    }

    async fn inspect(&self, processes: &[&Process]) -> Vec<Advice> {
        Vec::from_iter(self.embedded_among(processes).await.map(|record| {
            Advice::error(
                format!("the Sidekiq process {} is embedded, so it cannot be made quiet", short(&record.identity)),
                "run sidekiq as a process of its own, or set workers = \"graceful\"",
            )
        }))
    }
}
