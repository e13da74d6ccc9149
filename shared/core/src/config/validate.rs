//! Checks a configuration as a whole, and joins each pool to the profiles that it names.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::time::HOUR;

/// Collects problems under the name of what has them.
struct Problems<'a> {
    place: String,
    all: &'a mut Vec<String>,
}

impl Problems<'_> {
    fn add(&mut self, problem: impl AsRef<str>) {
        self.all.push(format!("{}: {}", self.place, problem.as_ref()));
    }

    fn range(&mut self, setting: &str, value: u32, least: u32, most: u32) {
        if !(least..=most).contains(&value) {
            self.add(format!("{setting} ({value}) is out of range; use {least} to {most}"));
        }
    }

    fn positive(&mut self, setting: &str, span: Span) {
        if span.0.is_zero() {
            self.add(format!("{setting} ({span}) must be more than zero; use a duration such as \"30s\""));
        }
    }

    fn bounds(&mut self, within: &str, min: u32, max: u32) {
        self.range(&format!("{within}max"), max, 0, MAX_WORKERS_PER_POOL);
        if min > max {
            self.add(format!("{within}min ({min}) exceeds max ({max}); lower min or raise max"));
        }
    }

    fn periods(&mut self, count: usize) {
        if count > MAX_PERIODS {
            self.add(format!("{count} periods are too many; use at most {MAX_PERIODS}"));
        }
    }

    fn undefined(&mut self, setting: &str, name: &str, section: &str) {
        self.add(format!("{setting} {name:?} is not defined; add [{section}.{name}] or correct the name"));
    }
}

const MAX_WEIGHT: u32 = 1_000_000;
/// More problems than this are one mistake repeated.
const MAX_PROBLEMS: usize = 20;

impl Config {
    pub(super) fn validated(self) -> Result<Self, ConfigError> {
        self.validated_by(FleetConfig::canonical)
    }

    /// Two fleets are one if `name_of` gives them the same name.
    pub(super) fn validated_by(mut self, name_of: fn(&FleetConfig) -> String) -> Result<Self, ConfigError> {
        if self.pools.len() > MAX_POOLS {
            return Err(format!("{} pools are too many; use at most {MAX_POOLS} in one file", self.pools.len()).into());
        }
        let mut all = Vec::new();
        if !(Duration::from_millis(100)..=HOUR).contains(&self.interval.0) {
            all.push(format!("interval ({}) is out of range; use 100ms to 1h", self.interval));
        }
        for (name, group) in &self.node_groups {
            check_group(group, &mut Problems { place: format!("node group {name:?}"), all: &mut all });
        }
        for (name, profile) in &mut self.profiles {
            let problems = &mut Problems { place: format!("profile {name:?}"), all: &mut all };
            problems.range("weight", profile.weight, 1, MAX_WEIGHT);
            problems.periods(profile.periods.len());
            if let Some(group) = &profile.node_group {
                profile.group = self.node_groups.get(group).cloned();
                if profile.group.is_none() {
                    problems.undefined("node_group", group, "node_groups");
                }
            }
        }
        let profiles = self.profiles.iter().map(|(name, profile)| (name.as_str(), Arc::new(profile.clone()))).collect();
        for (name, pool) in &mut self.pools {
            let problems = &mut Problems { place: format!("pool {name:?}"), all: &mut all };
            (pool.name, pool.interval) = (name.clone(), self.interval.0);
            pool.fleet.name_after(name);
            let Some(workers) = pool.stated_workers else {
                problems.add(workers_missing());
                continue;
            };
            pool.workers = workers;
            pool.boot_time = pool.stated_boot_time.unwrap_or(Span(pool.boot_time.0.min(pool.boot_deadline.0)));
            check_pool(pool, problems);
            check_rule(&pool.rule, problems);
            if (1..=MAX_QUEUES_PER_POOL).contains(&pool.queues.len()) {
                pool.lanes = lanes(pool, &profiles, problems);
                check_enforceable(pool, problems);
            } else {
                problems.add(format!("it has {} queues; give it 1 to {MAX_QUEUES_PER_POOL}", pool.queues.len()));
            }
        }
        self.check_between_pools(name_of, &mut all);
        if all.len() > MAX_PROBLEMS {
            let more = all.split_off(MAX_PROBLEMS).len();
            all.push(format!("and {more} more"));
        }
        if all.is_empty() { Ok(self) } else { Err(ConfigError { problems: all }) }
    }

    fn check_between_pools(&self, name_of: fn(&FleetConfig) -> String, all: &mut Vec<String>) {
        let (mut fleets, mut capped, mut floors) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::<_, u64>::new());
        for (name, pool) in &self.pools {
            let problems = &mut Problems { place: format!("pool {name:?}"), all };
            if let Some(other) = fleets.insert(name_of(&pool.fleet), name) {
                let fleet = pool.fleet.identity();
                problems.add(format!("pool {other:?} also steers the fleet {fleet}; put their queues in one pool"));
            }
            for lane in &pool.lanes {
                if lane.profile.as_ref().is_some_and(|profile| profile.has_cluster_cap())
                    && let Some(other) = capped.insert(&lane.name, name)
                {
                    problems.add(format!(
                        "pool {other:?} also uses profile {:?}, whose max_cluster_threads is kept within one pool; \
                         give each pool its own profile",
                        lane.name
                    ));
                }
            }
            match &pool.budget {
                Some(budget) if self.budgets.contains_key(budget) => {
                    *floors.entry(budget).or_default() += u64::from(pool.min);
                }
                Some(budget) => problems.undefined("budget", budget, "budgets"),
                None => {}
            }
        }
        for (name, floor) in floors {
            let max = self.budgets[name].max;
            if floor > u64::from(max) {
                all.push(format!(
                    "budget {name:?}: its pools' mins add up to {floor}, over max ({max}); lower them or raise max"
                ));
            }
        }
    }
}

fn workers_missing() -> String {
    let choices = WorkerMode::CHOICES.map(|(word, meaning)| format!("workers = \"{word}\" if {meaning}"));
    format!("workers is not set, and a guess could end a running job; add {}", choices.join("; or "))
}

fn check_group(group: &NodeGroup, problems: &mut Problems) {
    if group.include.is_some() && group.exclude.is_some() {
        problems.add("it has both include and exclude; keep one");
    }
    if group.include.iter().chain(&group.exclude).flatten().any(|selector| *selector == Selector::default()) {
        problems.add("an entry is empty; give it an id, name, tag, zone or instance_type");
    }
}

fn check_pool(pool: &Pool, problems: &mut Problems) {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if !(1..=128).contains(&pool.name.len()) || !pool.name.chars().all(plain) {
        problems.add("the name is used in metrics and keys; use 1 to 128 letters, digits, '-', '_' or '.'");
    }
    problems.bounds("", pool.min, pool.max);
    problems.range("slots", pool.slots, 1, MAX_SLOTS);
    problems.range("weight", pool.weight, 1, MAX_WEIGHT);
    problems.range("unreadable_floor", pool.unreadable_floor.unwrap_or(0), 0, pool.max);
    problems.positive("boot_deadline", pool.boot_deadline);
    if pool.boot_time.0 > pool.boot_deadline.0 {
        let (time, deadline) = (pool.boot_time, pool.boot_deadline);
        problems.add(format!(
            "boot_time ({time}) exceeds boot_deadline ({deadline}), so every worker would be replaced before it \
             came up; raise boot_deadline or lower boot_time"
        ));
    }
    if let Some(price) = pool.hourly_price.filter(|price| !(0.0..1e6).contains(price)) {
        problems.add(format!("hourly_price ({price}) is no price; use a number such as 0.17"));
    }
    if let Some(schedule) = &pool.schedule {
        problems.periods(schedule.periods.len());
        for (index, period) in schedule.periods.iter().enumerate() {
            let (min, max) = period.bounds(pool.min, pool.max);
            problems.bounds(&format!("schedule period {}: ", index + 1), min, max);
        }
    }
    for problem in pool.fleet.problems() {
        problems.add(format!("fleet: {problem}"));
    }
    if let Some(problem) = pool.audit_queue.as_ref().and_then(|queue| sqs_problem("audit_queue", queue)) {
        problems.add(problem);
    }
    if pool.release == Some(Release::Minute55) && !pool.fleet.is_ec2() && !matches!(pool.fleet, FleetConfig::Custom(_))
    {
        problems.add("release \"minute-55\" is for EC2 instances, which this fleet does not have; use \"when-idle\"");
    }
    if pool.workers == WorkerMode::SelfProtecting {
        if pool.release == Some(Release::Minute55) {
            problems.add(
                "release \"minute-55\" cannot be kept with workers \"self-protecting\", where the fleet picks the \
                 moment; use release \"when-idle\"",
            );
        }
        if !pool.fleet.has_protection() {
            problems.add(
                "workers \"self-protecting\" needs a fleet with scale-in protection; use \"unknown\" or \"agent\"",
            );
        }
    }
}

fn check_rule(rule: &Rule, problems: &mut Problems) {
    match rule {
        Rule::QueueSize(rule) => {
            problems.range("items_per_instance", rule.items_per_instance, 1, 1_000_000_000);
            rule.max_wait.0.into_iter().for_each(|span| problems.positive("max_wait", span));
        }
        Rule::ItemAge(rule) => {
            problems.positive("max_age", rule.max_age);
            problems.range("resize_by", rule.resize_by, 1, MAX_WORKERS_PER_POOL);
        }
        Rule::Steps(rule) => {
            for (&from, &add) in &rule.steps.0 {
                problems.range(&format!("the step from {from}"), add, 1, MAX_WORKERS_PER_POOL);
            }
            if rule.steps.0.contains_key(&0) {
                problems.add("steps has a row for 0 waiting jobs, which would grow an idle fleet; start at 1");
            }
        }
        Rule::Ratios(rule) => {
            let rows = &rule.ratios.0;
            if let Some((_, (from, workers))) = rows.values().zip(rows.iter().skip(1)).find(|(a, (_, b))| a > b) {
                problems
                    .add(format!("ratios falls to {workers} workers at {from} jobs; make each row at least the last"));
            }
        }
        Rule::AddRemove(rule) => problems.range("length", rule.length, 1, 1_000_000_000),
        Rule::WaitTarget(rule) => {
            problems.positive("wait", rule.wait);
            rule.job_time.into_iter().for_each(|span| problems.positive("job_time", span));
            if !(0.0..=1e6).contains(&rule.spare_cap) {
                problems.add(format!("spare_cap is {}; give a number from 0 to 1000000", rule.spare_cap));
            }
        }
    }
}

fn lanes(pool: &Pool, profiles: &BTreeMap<&str, Arc<Profile>>, problems: &mut Problems) -> Vec<Lane> {
    let mut lanes: Vec<Lane> = Vec::new();
    for (index, queue) in pool.queues.iter().enumerate() {
        let name = queue.source.name();
        for problem in queue.source.problems() {
            problems.add(format!("queue {}: {problem}", index + 1));
        }
        let same =
            |other: &QueueConfig| other.source == queue.source || pool.has_agents() && other.source.name() == name;
        if pool.queues[..index].iter().any(same) {
            problems.add(format!("queue {name:?} is listed twice; remove one"));
        }
        if let Some(audit) = &pool.audit_queue
            && matches!(queue.source, QueueSource::Sqs(_))
            && sqs_queue_name(audit) == name
        {
            problems.add(format!("audit_queue ({name:?}) is also a job queue; send audit entries to another queue"));
        }
        let Some(profile_name) = queue.profile.as_deref() else {
            let weight = queue.weight.unwrap_or(1);
            problems.range(&format!("queue {name:?}: weight"), weight, 1, MAX_WEIGHT);
            lanes.push(Lane { name: format!("queue:{name}").into(), queues: vec![index], profile: None, weight });
            continue;
        };
        if queue.weight.is_some() {
            problems.add(format!("queue {name:?} has both a weight and a profile; set the weight in the profile"));
        }
        match (lanes.iter_mut().find(|lane| *lane.name == *profile_name), profiles.get(profile_name)) {
            (Some(lane), _) => lane.queues.push(index),
            (None, Some(profile)) => lanes.push(Lane {
                name: profile_name.into(),
                queues: vec![index],
                profile: Some(Arc::clone(profile)),
                weight: profile.weight,
            }),
            (None, None) => problems.undefined("profile", profile_name, "profiles"),
        }
    }
    lanes
}

/// Without agents the only lever is the fleet's size, so what that cannot enforce is refused.
fn check_enforceable(pool: &Pool, problems: &mut Problems) {
    if pool.has_agents() {
        return;
    }
    let mut refuse = |what: String, or: &str| problems.add(format!("{what}; set workers = \"agent\", or {or}"));
    if pool.lanes.len() > 1 && pool.has_profiles() {
        refuse("its queues have different profiles, and only agents can keep them apart".into(), "give each a pool");
    } else if pool.lanes.windows(2).any(|pair| pair[0].weight != pair[1].weight) {
        refuse("its queues have weights, and only agents can share slots".into(), "remove the weights");
    }
    for (name, profile) in pool.lanes.iter().filter_map(|lane| Some((&lane.name, lane.profile.as_ref()?))) {
        if profile.group.as_ref().is_some_and(NodeGroup::leaves_some_out) {
            refuse(format!("profile {name:?} is for some workers only, which needs agents"), "remove its node_group");
        }
        let slots = pool.slots;
        let caps = profile.periods.iter().flat_map(|period| {
            [("max_node_threads", period.max_node_threads), ("max_cluster_threads", period.max_cluster_threads)]
        });
        if let Some((setting, Some(cap))) = caps.into_iter().find(|(_, cap)| cap.is_some_and(|n| 0 < n && n < slots)) {
            refuse(format!("profile {name:?} has {setting} ({cap}) below slots ({slots})"), "lower slots");
        }
        if pool.min > profile.least_cluster_threads().map_or(u32::MAX, |threads| threads / slots) {
            let min = pool.min;
            refuse(
                format!("min ({min}) keeps workers that would take jobs when profile {name:?} forbids it"),
                "set min = 0",
            );
        }
    }
}
