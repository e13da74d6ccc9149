//! Finds the worker that each of a framework's processes runs on.

use std::collections::{BTreeMap, HashMap};

use headcount_core::{FleetReading, Worker, WorkerId};

use super::process::Process;

#[derive(Debug, Clone, Default)]
pub struct Matched {
    pub by_worker: BTreeMap<WorkerId, Vec<Process>>,
    /// On no worker of this fleet, or on one of several that cannot be told apart.
    pub unmatched: Vec<Process>,
}

impl Matched {
    pub fn new(fleet: &FleetReading, processes: Vec<Process>) -> Self {
        let mut by_name: HashMap<String, Vec<&Worker>> = HashMap::new();
        for worker in &fleet.workers {
            let mut names: Vec<String> = worker.host_names.iter().map(|name| name.to_lowercase()).collect();
            names.push(worker.id.to_lowercase());
            names.retain(|name| !name.is_empty());
            names.sort();
            names.dedup();
            names.into_iter().for_each(|name| by_name.entry(name).or_default().push(worker));
        }
        let mut matched = Self::default();
        for process in processes {
            match worker_of(&process, &by_name) {
                Some(worker) => matched.by_worker.entry(worker.id.clone()).or_default().push(process),
                None => matched.unmatched.push(process),
            }
        }
        matched
    }

    pub fn on(&self, worker: &str) -> &[Process] {
        self.by_worker.get(worker).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = &Process> {
        self.by_worker.values().flatten().chain(&self.unmatched)
    }

    /// The unmatched processes that may take the pool's jobs, and so may be on its workers after all.
    pub fn strangers<'a>(&'a self, queues: &'a [&str]) -> impl Iterator<Item = &'a Process> {
        self.unmatched.iter().filter(|process| process.may_serve(queues))
    }
}

/// A process may give its host's name with a domain, which the fleet does not know.
fn worker_of<'a>(process: &Process, by_name: &HashMap<String, Vec<&'a Worker>>) -> Option<&'a Worker> {
    let host = process.host.to_lowercase();
    let namesakes = by_name.get(&host).or_else(|| by_name.get(host.split_once('.')?.0))?;
    let has_it = |worker: &&&Worker| {
        worker.process_ids.is_empty() || process.pid.is_some_and(|pid| worker.process_ids.contains(&pid))
    };
    let mut found = namesakes.iter().filter(has_it);
    found.next().filter(|_| found.next().is_none()).copied()
}
