//! Turns a pool's table into a checked pool, with every default filled in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use headcount_core::redact::quoted;
use headcount_core::spec::*;
use headcount_core::{HourlyPrice, Slots, Workers};
use toml::Table;

use crate::file::{FIRST_BOOT_GUESS, PoolTable, QueueShare};
use crate::kinds::{self, Backends, Comparable, FleetSettings, Kind, Kinds, QueueSettings};
use crate::wording;

/// What all the pools of a file are read with.
pub(crate) struct Reader<'a, K: Kinds> {
    pub queue_kinds: Vec<Kind<K::Queue>>,
    pub fleet_kinds: Vec<Kind<K::Fleet>>,
    pub interval: Duration,
    pub profiles: &'a BTreeMap<String, Arc<Profile>>,
}

struct Queue<K: Kinds> {
    spec: QueueSpec,
    settings: Box<K::Queue>,
    share: QueueShare,
}

impl<K: Kinds> Reader<'_, K> {
    /// Fails on the first value that cannot be read. What is read but wrong is added to `problems`.
    pub fn pool(
        &self,
        name: &str,
        table: PoolTable,
        problems: &mut Problems,
    ) -> Result<(PoolSettings, Backends<K>), Problem> {
        let fleet = kinds::read(table.fleet.0, &self.fleet_kinds);
        let (kind, mut fleet_settings) = fleet.map_err(|problem| problem.within(Step::key("fleet")))?;
        fleet_settings.name_after(name);
        let identity = format!("{kind} {}", fleet_settings.identity());
        let fleet = FleetSpec { kind, identity, abilities: fleet_settings.abilities() };
        let mut queues = Vec::new();
        for (index, queue) in table.queues.into_iter().enumerate() {
            queues.push(self.queue(queue.0).map_err(|problem| problem.within(Step::Item { list: "queues", index }))?);
        }
        let rule = table.rule.map(rule).transpose().map_err(|problem| problem.within(Step::key("rule")))?;
        let rule = rule.unwrap_or_default();
        let workers = table.workers.or_else(|| named_framework(&queues)).ok_or_else(|| workers_missing(&queues))?;

        problems.within(Step::key("fleet"), |problems| fleet_settings.check(problems));
        // A longer list is refused whole, and comparing its queues would take long.
        let first_queues = &queues[..queues.len().min(MAX_QUEUES_PER_POOL)];
        check_queues(first_queues, workers, problems);
        let lanes = self.lanes(first_queues, problems);
        let (queues, queue_settings): (Vec<_>, Vec<_>) =
            queues.into_iter().map(|queue| (queue.spec, queue.settings)).unzip();
        if let Some(address) = &table.audit_queue {
            K::check_audit_queue(address, &queue_settings, problems);
        }

        let settings = PoolSettings {
            name: name.to_owned(),
            interval: self.interval,
            release: table.release.unwrap_or(default_release(&rule, workers, &fleet)),
            round_to_zones: table.round_to_zones.unwrap_or(fleet.abilities.defaults_to_whole_zones),
            fleet,
            queues,
            lanes,
            rule,
            min: Workers(table.min),
            max: Workers(table.max),
            slots: Slots(table.slots.into()),
            workers,
            grace_period: table.grace_period.map(|span| span.0),
            idle_time: table.idle_time.0,
            boot_time: table.boot_time.map_or(FIRST_BOOT_GUESS.min(table.boot_deadline.0), |time| time.0),
            boot_deadline: table.boot_deadline.0,
            unreadable_floor: table.unreadable_floor.map(Workers),
            schedule: table.schedule,
            budget: table.budget,
            weight: table.weight,
            priority: table.priority,
            hourly_price: table.hourly_price.map(HourlyPrice),
            dry_run: table.dry_run,
        };
        Ok((settings, Backends { fleet: fleet_settings, queues: queue_settings, audit_queue: table.audit_queue }))
    }

    fn queue(&self, table: Table) -> Result<Queue<K>, Problem> {
        let (share, own): (Table, Table) = table.into_iter().partition(|(key, _)| key == "profile" || key == "weight");
        let (kind, settings) = kinds::read(own, &self.queue_kinds)?;
        let spec = QueueSpec {
            name: settings.name().to_owned(),
            kind,
            identity: format!("{kind} {} {}", settings.name(), settings.server()),
            abilities: settings.abilities(),
        };
        Ok(Queue { spec, settings, share: wording::read_table(share)? })
    }

    fn lanes(&self, queues: &[Queue<K>], problems: &mut Problems) -> Vec<Lane> {
        let mut lanes: Vec<Lane> = Vec::new();
        for (index, Queue { spec, share, .. }) in queues.iter().enumerate() {
            let Some(name) = share.profile.as_deref() else {
                let name = format!("queue:{}", spec.name).into();
                lanes.push(Lane { name, queues: vec![index], profile: None, weight: share.weight.unwrap_or(1) });
                continue;
            };
            if let Some(lane) = lanes.iter_mut().find(|lane| *lane.name == *name) {
                lane.queues.push(index);
            } else if let Some(profile) = self.profiles.get(name) {
                let weight = profile.weight;
                lanes.push(Lane { name: name.into(), queues: vec![index], profile: Some(Arc::clone(profile)), weight });
            } else {
                problems.0.push(wording::undefined("profile", name, "profiles"));
            }
        }
        lanes
    }
}

/// Serde's own tagged enums lose the name of a key whose value is wrong.
fn rule(mut table: Table) -> Result<Rule, Problem> {
    let kind = Rule::KINDS[kinds::take_kind(&mut table, &Rule::KINDS)?];
    wording::read_table(Table::from_iter([(kind.to_owned(), table.into())]))
}

fn default_release(rule: &Rule, workers: WorkerMode, fleet: &FleetSpec) -> Release {
    match rule {
        _ if workers == WorkerMode::SelfProtecting => Release::WhenIdle,
        Rule::WaitTarget(_) => Release::Auto,
        _ if fleet.abilities.defaults_to_minute_55 => Release::Minute55,
        _ => Release::WhenIdle,
    }
}

/// The one that every queue's settings name.
fn named_framework<K: Kinds>(queues: &[Queue<K>]) -> Option<WorkerMode> {
    let named =
        |queue: &Queue<K>| queue.spec.abilities.frameworks.first().filter(|_| queue.spec.abilities.names_framework);
    let first = named(queues.first()?)?;
    queues.iter().all(|queue| named(queue) == Some(first)).then_some(*first)
}

fn workers_missing<K: Kinds>(queues: &[Queue<K>]) -> Problem {
    let can_ask = |mode: &WorkerMode| queues.iter().all(|queue| queue.spec.abilities.frameworks.contains(mode));
    let frameworks = WorkerMode::FRAMEWORKS.into_iter().filter(|mode| can_ask(mode) && !queues.is_empty());
    let choices = frameworks.map(|mode| (mode.word(), "they are that framework's")).chain(WorkerMode::CHOICES);
    let choices: Vec<String> = choices.map(|(word, meaning)| format!("workers = \"{word}\" if {meaning}")).collect();
    let fix = format!("add {}", choices.join("; or "));
    Problem::new(&["workers"], "workers is not set, and a guess could end a running job", fix)
}

fn check_queues<K: Kinds>(queues: &[Queue<K>], workers: WorkerMode, problems: &mut Problems) {
    for (index, Queue { spec, settings, share }) in queues.iter().enumerate() {
        problems.within(Step::Item { list: "queues", index }, |problems| {
            settings.check(problems);
            problems.unless_in_range("weight", share.weight.unwrap_or(1), 1, MAX_WEIGHT);
        });
        // Agents know a queue by its name alone.
        let is_same = |other: &Queue<K>| {
            let is_namesake = workers == WorkerMode::Agent && other.spec.name == spec.name;
            is_namesake || (*other.settings).equals((**settings).as_any())
        };
        if queues[..index].iter().any(is_same) {
            problems.add(&["queues"], format!("queue {} is listed twice", quoted(&spec.name)), "remove one");
        }
        if workers.is_framework() && settings.server() != queues[0].settings.server() {
            let problem = format!(
                "workers \"{}\" is asked on one server, and queue {} is on another",
                workers.word(),
                quoted(&spec.name)
            );
            problems.add(&["queues", "workers"], problem, "give it a pool of its own, or set workers = \"agent\"");
        }
        if share.weight.is_some() && share.profile.is_some() {
            let problem = format!("queue {} has both a weight and a profile", quoted(&spec.name));
            problems.add(&["queues"], problem, "set the weight in the profile");
        }
    }
}
