//! The checks that a pool must pass, whatever its back ends are.

use std::time::Duration;

use super::{
    Bands, NodeGroup, Period, PoolSettings, Problem, Problems, Release, Rule, SizeSchedule, Span, Step, WorkerMode,
};
use crate::model::redact::quoted;
use crate::model::time::HOUR;

pub const MAX_QUEUES_PER_POOL: usize = 50;
pub const MAX_WORKERS_PER_POOL: u32 = 10_000;
pub const MAX_SLOTS: u32 = 10_000;
pub const MAX_PERIODS: usize = 200;
pub const MAX_WEIGHT: u32 = 1_000_000;
const MAX_NAME_BYTES: usize = 128;
const MAX_JOBS: u32 = 1_000_000_000;

impl Problems {
    pub fn check_interval(&mut self, interval: Duration) {
        if !(Duration::from_millis(100)..=HOUR).contains(&interval) {
            self.add(&["interval"], format!("interval ({}) is out of range", Span(interval)), "use 100ms to 1h");
        }
    }

    pub fn check_period_count(&mut self, count: usize) {
        if count > MAX_PERIODS {
            self.add(&["periods"], format!("{count} periods are too many"), format!("use at most {MAX_PERIODS}"));
        }
    }
}

pub(super) fn problems(pool: &PoolSettings) -> Vec<Problem> {
    let mut problems = Problems::default();
    check_name(&pool.name, &mut problems);
    problems.check_interval(pool.interval);
    check_numbers(pool, &mut problems);
    check_boot(pool, &mut problems);
    if let Some(schedule) = &pool.schedule {
        problems.within(Step::key("schedule"), |problems| check_schedule(schedule, pool, problems));
    }
    check_release(pool, &mut problems);
    check_workers(pool, &mut problems);
    problems.within(Step::key("rule"), |problems| check_rule(&pool.rule, problems));
    if !(1..=MAX_QUEUES_PER_POOL).contains(&pool.queues.len()) {
        let problem = format!("it has {} queues", pool.queues.len());
        problems.add(&["queues"], problem, format!("give it 1 to {MAX_QUEUES_PER_POOL}"));
    }
    if !pool.has_agents() {
        check_lanes_without_agents(pool, &mut problems);
    }
    problems.0
}

fn check_name(name: &str, problems: &mut Problems) {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        let fix = format!("use 1 to {MAX_NAME_BYTES} letters, digits, '-', '_' or '.'");
        problems.add(&["name"], "the name is used in metrics and keys", fix);
    }
}

fn check_numbers(pool: &PoolSettings, problems: &mut Problems) {
    check_bounds(pool.min.0, pool.max.0, problems);
    problems.unless_in_range("slots", pool.slots.0, 1, MAX_SLOTS);
    problems.unless_in_range("weight", pool.weight, 1, MAX_WEIGHT);
    if let Some(floor) = pool.unreadable_floor {
        problems.unless_in_range("unreadable_floor", floor.0, 0, pool.max.0);
    }
    if let Some(price) = pool.hourly_price.filter(|price| !(0.0..1e6).contains(&price.0)) {
        let problem = format!("hourly_price ({}) is no price", price.0);
        problems.add(&["hourly_price"], problem, "use a number such as 0.17");
    }
}

fn check_bounds(min: u32, max: u32, problems: &mut Problems) {
    problems.unless_in_range("max", max, 0, MAX_WORKERS_PER_POOL);
    if min > max {
        problems.add(&["min", "max"], format!("min ({min}) exceeds max ({max})"), "lower min or raise max");
    }
}

fn check_boot(pool: &PoolSettings, problems: &mut Problems) {
    let time = Span(pool.boot_time);
    let deadline = Span(pool.boot_deadline);
    problems.unless_positive("boot_deadline", deadline);
    if time.0 > deadline.0 {
        problems.add(
            &["boot_time", "boot_deadline"],
            format!(
                "boot_time ({time}) exceeds boot_deadline ({deadline}), so every worker would be replaced before it \
                 came up"
            ),
            "raise boot_deadline or lower boot_time",
        );
    }
}

fn check_schedule(schedule: &SizeSchedule, pool: &PoolSettings, problems: &mut Problems) {
    problems.check_period_count(schedule.periods.len());
    for (index, period) in schedule.periods.iter().enumerate() {
        let (min, max) = period.bounds(pool.min.0, pool.max.0);
        problems.within(Step::Item { list: "periods", index }, |problems| check_bounds(min, max, problems));
    }
}

fn check_release(pool: &PoolSettings, problems: &mut Problems) {
    let is_hourly = pool.release == Release::Minute55;
    let is_self_protecting = pool.workers == WorkerMode::SelfProtecting;
    if is_hourly && !pool.fleet.abilities.may_bill_hourly {
        problems.add(
            &["release"],
            "release \"minute-55\" is for instances that are billed by the hour, which this fleet does not have",
            "use \"when-idle\"",
        );
    }
    if is_hourly && is_self_protecting {
        problems.add(
            &["workers", "release"],
            "release \"minute-55\" cannot be kept with workers \"self-protecting\", where the fleet picks the moment",
            "use release \"when-idle\"",
        );
    }
    if is_self_protecting && !pool.fleet.abilities.has_protection {
        problems.add(
            &["workers"],
            "workers \"self-protecting\" needs a fleet with scale-in protection",
            "use \"unknown\" or \"agent\"",
        );
    }
}

fn check_workers(pool: &PoolSettings, problems: &mut Problems) {
    let workers = pool.workers.word();
    let cannot_ask = pool.queues.iter().find(|queue| !queue.abilities.frameworks.contains(&pool.workers));
    if let Some(queue) = cannot_ask.filter(|_| pool.workers.is_framework()) {
        problems.add(
            &["workers"],
            format!("workers \"{workers}\" cannot be asked through queue {}", quoted(&queue.name)),
            format!(
                "give a Redis queue layout = \"{workers}\"; on SQS use \"agent\", with headcount-agent guard --sqs-proxy"
            ),
        );
    }
    if let Some(grace) = pool.grace_period.map(Span) {
        problems.unless_positive("grace_period", grace);
        if pool.workers != WorkerMode::Graceful {
            let problem = format!("grace_period ({grace}) has no effect with workers \"{workers}\"");
            problems.add(&["grace_period", "workers"], problem, "remove it, or set workers = \"graceful\"");
        }
    }
}

fn check_rule(rule: &Rule, problems: &mut Problems) {
    match rule {
        Rule::QueueSize(rule) => {
            problems.unless_in_range("items_per_instance", rule.items_per_instance, 1, MAX_JOBS);
            if let Some(max_wait) = rule.max_wait.0 {
                problems.unless_positive("max_wait", max_wait);
            }
        }
        Rule::ItemAge(rule) => {
            problems.unless_positive("max_age", rule.max_age);
            problems.unless_in_range("resize_by", rule.resize_by, 1, MAX_WORKERS_PER_POOL);
        }
        Rule::Steps(rule) => check_steps(&rule.steps, problems),
        Rule::Ratios(rule) => check_ratios(&rule.ratios, problems),
        Rule::AddRemove(rule) => problems.unless_in_range("length", rule.length, 1, MAX_JOBS),
        Rule::WaitTarget(rule) => {
            problems.unless_positive("wait", rule.wait);
            if let Some(job_time) = rule.job_time {
                problems.unless_positive("job_time", job_time);
            }
            if !(0.0..=1e6).contains(&rule.spare_cap) {
                let problem = format!("spare_cap is {}", rule.spare_cap);
                problems.add(&["spare_cap"], problem, "give a number from 0 to 1000000");
            }
        }
    }
}

fn check_steps(steps: &Bands, problems: &mut Problems) {
    for (from, workers) in &steps.0 {
        if !(1..=MAX_WORKERS_PER_POOL).contains(workers) {
            let problem = format!("the step from {from} ({workers}) is out of range");
            problems.add(&["steps"], problem, format!("use 1 to {MAX_WORKERS_PER_POOL}"));
        }
    }
    if steps.0.contains_key(&0) {
        problems.add(&["steps"], "steps has a row for 0 waiting jobs, which would grow an idle fleet", "start at 1");
    }
}

fn check_ratios(ratios: &Bands, problems: &mut Problems) {
    let mut previous = 0;
    for (from, &workers) in &ratios.0 {
        if workers < previous {
            let problem = format!("ratios falls to {workers} workers at {from} jobs");
            return problems.add(&["ratios"], problem, "make each row at least the last");
        }
        previous = workers;
    }
}

/// Without agents the only lever is the fleet's size, so what that cannot enforce is refused.
fn check_lanes_without_agents(pool: &PoolSettings, problems: &mut Problems) {
    let mut refuse = |problem: &str, other_fix: &str| {
        problems.add(&["workers"], problem, format!("set workers = \"agent\", or {other_fix}"));
    };
    if pool.lanes.len() > 1 && pool.has_profiles() {
        refuse("its queues have different profiles, and only agents can keep them apart", "give each a pool");
    } else if pool.lanes.windows(2).any(|pair| pair[0].weight != pair[1].weight) {
        refuse("its queues have weights, and only agents can share slots", "remove the weights");
    }
    let slots = pool.slots.0;
    let min = pool.min.0;
    for lane in &pool.lanes {
        let Some(profile) = &lane.profile else { continue };
        let name = quoted(&lane.name);
        if profile.group.as_ref().is_some_and(NodeGroup::leaves_some_out) {
            refuse(&format!("profile {name} is for some workers only, which needs agents"), "remove its node_group");
        }
        if let Some(cap) = profile.periods.iter().find_map(|period| cap_below(period, slots)) {
            refuse(&format!("profile {name} has {cap} below slots ({slots})"), "lower slots");
        }
        let slots_at_min = (pool.slots * pool.min).0;
        if profile.least_cluster_threads().is_some_and(|threads| u64::from(threads) < slots_at_min) {
            let problem = format!("min ({min}) keeps workers that would take jobs when profile {name} forbids it");
            refuse(&problem, "set min = 0");
        }
    }
}

/// A cap that one worker would exceed, as in "max_node_threads (2)".
fn cap_below(period: &Period, slots: u64) -> Option<String> {
    let caps = [("max_node_threads", period.max_node_threads), ("max_cluster_threads", period.max_cluster_threads)];
    caps.into_iter().find_map(|(setting, cap)| {
        let cap = cap.filter(|&cap| cap > 0 && u64::from(cap) < slots)?;
        Some(format!("{setting} ({cap})"))
    })
}
