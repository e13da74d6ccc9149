//! The simulated world keeps the rules that its documentation gives.

use std::time::Duration;

use headcount_config::simulated::Config;
use headcount_core::spec::Pool;
use headcount_core::{Billing, Workers};
use headcount_simulator::peers::Peer;
use headcount_simulator::{
    Agent, Instance, Job, ReplayError, Run, Setup, Trace, pool, replay, replay_budget, replay_watched,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const RULES: [&str; 6] = [
    r#"{ kind = "wait-target" }"#,
    r#"{ kind = "queue-size" }"#,
    r#"{ kind = "item-age", max_age = "1m" }"#,
    r#"{ kind = "steps" }"#,
    r#"{ kind = "ratios" }"#,
    r#"{ kind = "add-remove", length = 3 }"#,
];
const ONE_EACH: &str = r#"rule = { kind = "queue-size", items_per_instance = 1 }"#;

fn trace(jobs: impl IntoIterator<Item = (f64, f64)>) -> Trace {
    Trace::new(jobs.into_iter().map(|(arrival_s, duration_s)| Job { arrival_s, duration_s }).collect()).unwrap()
}

fn pool_of(lines: &[&str]) -> Pool {
    pool(lines.join("\n").parse().unwrap()).unwrap()
}

fn configured(rest: &str) -> Pool {
    let text =
        format!("state = 'dynamodb://t'\n[pools.p]\nfleet = {{ kind = 'simulated', name = 'g' }}\nmin = 0\n{rest}");
    Config::parse(&text).unwrap().pools.remove("p").unwrap()
}

/// The most spans that are open at once.
fn most_at_once(spans: impl Iterator<Item = (f64, f64)>) -> i32 {
    let mut changes: Vec<(f64, i32)> = spans.flat_map(|(from, to)| [(from, 1), (to, -1)]).collect();
    changes.sort_by(|a, b| a.partial_cmp(b).unwrap());
    changes.iter().fold((0, 0), |(open, most), (_, by)| (open + by, most.max(open + by))).1
}

fn assert_possible(run: &Run, trace: &Trace) {
    for (record, job) in run.jobs.iter().zip(trace.jobs()) {
        let instance = run.instances[record.instance as usize];
        assert_eq!((record.arrival_s, record.end_s - record.start_s), (job.arrival_s, job.duration_s));
        assert!(record.start_s >= job.arrival_s.max(instance.launched_s + 90.0) && record.end_s <= instance.gone_s);
        assert!(run.jobs.iter().all(|other| other.arrival_s <= record.arrival_s || other.start_s >= record.start_s));
    }
    for instance in 0..run.instances.len() as u32 {
        let own = run.jobs.iter().filter(|job| job.instance == instance);
        assert!(most_at_once(own.map(|job| (job.start_s, job.end_s))) <= run.slots as i32);
    }
    assert_eq!(run.cut_off, 0);
}

#[test]
fn a_worker_is_billed_from_its_launch_until_shutdown_after_its_release() {
    let pool = pool_of(&[ONE_EACH, "release = 'when-idle'", "idle_time = '0s'"]);
    let run = replay(&trace([(5.0, 33.0), (1000.0, 7.0)]), &pool, &Setup::default()).unwrap();
    // Seen at 10, up at 100, done at 133 and released at 140. The second job comes just after a tick.
    let lives = [(10.0, 150.0), (1010.0, 1107.0)].map(|(launched_s, gone_s)| Instance { launched_s, gone_s });
    assert_eq!(run.instances, lives);
    assert_eq!(run.jobs.iter().map(|job| job.start_s).collect::<Vec<_>>(), [100.0, 1100.0]);
    assert_eq!((run.score().paid_s, run.score().work_s), (237.0, 40.0));
}

#[test]
fn bills_are_rounded_up_to_a_minute_or_to_whole_hours() {
    for (life_s, per_second, hourly) in [(12.0, 60.0, 3600.0), (3600.0, 3600.0, 3600.0), (3600.5, 3600.5, 7200.0)] {
        let instance = Instance { launched_s: 0.1, gone_s: 0.1 + life_s };
        assert_eq!([Billing::PerSecond, Billing::Hourly].map(|it| instance.paid_s(it)), [per_second, hourly]);
    }
}

#[test]
fn without_agents_the_scaler_sees_late_counts_and_later_rates() {
    let (pool, mut seen) = (pool_of(&[ONE_EACH, "workers = 'unknown'"]), Vec::new());
    let setup = Setup { counts_late: Duration::from_secs(60), ..Setup::default() };
    let run = replay_watched(&trace([(5.0, 400.0)]), &pool, &setup, &mut |decision| {
        let (queue, fleet) = (decision.observation.queues[0].as_ref().unwrap(), &decision.observation.fleet);
        assert!(decision.observation.work.is_none());
        assert!(fleet.as_ref().unwrap().workers.iter().all(|worker| worker.agent.report.is_none()));
        seen.extend(queue.rates.first().map(|minute| (decision.at_s, minute.sent)));
    });
    assert_eq!(run.unwrap().instances[0].launched_s, 70.0);
    assert_eq!(seen[0], (240.0, 1.0));
}

#[test]
fn a_job_on_an_interruptible_worker_is_counted_when_cut_off_and_runs_again() {
    let pool = pool_of(&[ONE_EACH, "workers = 'interruptible'", "release = 'when-idle'", "idle_time = '0s'"]);
    let jobs = (0..8).map(|index| (1.0, if index % 2 == 0 { 20.0 } else { 500.0 }));
    let run = replay(&trace(jobs), &pool, &Setup::default()).unwrap();
    assert!(run.cut_off > 0);
    assert_eq!(run.score().work_s, 2080.0);
    assert!(run.jobs.iter().all(|job| job.end_s <= run.instances[job.instance as usize].gone_s));
}

#[test]
fn a_profile_holds_its_queue_until_it_opens_and_keeps_its_caps() {
    let pool = configured(&format!(
        "{ONE_EACH}\nworkers = 'agent'\nslots = 4\n\
         queues = [{{ kind = 'custom', name = 'web' }}, {{ kind = 'custom', name = 'batch', profile = 'night' }}]\n\
         [profiles.night]\ntime_zone = 'UTC'\n\
         periods = [{{ days = ['mon'], start = '01:00', end = '06:00', max_node_threads = 2, max_cluster_threads = 5 }}]"
    ));
    let csv = format!("arrival_s,duration_s,queue\n10,60,web\n{}", "10,100,batch\n".repeat(40));
    let run = replay(&Trace::read(csv.as_bytes()).unwrap(), &pool, &Setup::default()).unwrap();
    let (web, batch) = run.jobs.split_first().unwrap();
    assert!(web.start_s < 200.0 && batch.iter().all(|job| job.start_s >= 3600.0));
    assert_eq!(most_at_once(batch.iter().map(|job| (job.start_s, job.end_s))), 5);
    let on_one = batch.iter().filter(|job| job.instance == batch[0].instance);
    assert!(most_at_once(on_one.map(|job| (job.start_s, job.end_s))) <= 2);

    let stray = Trace::read("arrival,duration,queue\n1,1,mail".as_bytes()).unwrap();
    assert!(matches!(replay(&stray, &pool, &Setup::default()), Err(ReplayError::UnknownQueue { .. })));
}

#[test]
fn pools_stay_within_their_budget_and_the_higher_priority_waits_less() {
    // Either pool alone would keep ten workers busy. With no shutdown time, a worker is billed only while it is live.
    let load = trace((0..120).map(|index| (f64::from(index) * 10.0, 100.0)));
    let setup = Setup { shutdown: Duration::ZERO, ..Setup::default() };
    for rule in RULES {
        let [low, high] = [0, 1].map(|priority| pool_of(&[&format!("rule = {rule}\npriority = {priority}")]));
        for (pools, urgent) in [([&low, &high], 1), ([&high, &low], 0)] {
            let runs = replay_budget(&pools.map(|pool| (&load, pool)), Workers(6), &setup).unwrap();
            let instances = runs.iter().flat_map(|run| &run.instances);
            assert_eq!(most_at_once(instances.map(|it| (it.launched_s, it.gone_s))), 6, "{rule}");
            for run in &runs {
                assert_eq!(run.jobs.len(), load.jobs().len());
                assert_possible(run, &load);
            }
            let [first, second] = [urgent, 1 - urgent].map(|pool| runs[pool].score().p95_s);
            assert!(first < second, "{rule}: {first} s at the higher priority, {second} s at the lower");
        }
    }
}

#[test]
fn a_pool_that_can_never_work_is_an_error() {
    let run = replay(&trace([(0.0, 1.0)]), &pool_of(&["max = 0"]), &Setup::default());
    assert!(matches!(run, Err(ReplayError::Stuck { left: 1, .. })), "{run:?}");
}

#[test]
fn each_peer_follows_its_published_rule() {
    let burst = trace([(1.0, 600.0); 20].into_iter().chain([(9000.0, 600.0)]));
    let instances = |peer: Peer| peer.replay(&burst, &pool_of(&[]), &Setup::default()).unwrap().instances;
    let launches = |peer| instances(peer).iter().map(|it| it.launched_s).filter(|at| *at < 9000.0).collect::<Vec<_>>();
    assert_eq!(launches(Peer::Keda), [15.0, 30.0, 30.0, 30.0]);
    assert_eq!(launches(Peer::KedaOneEach), [&[15.0][..], &[30.0; 4], &[45.0; 5], &[60.0; 10]].concat());
    assert_eq!(launches(Peer::TargetTracking { wait_s: 1200.0 }), [60.0; 10]);
    assert_eq!(launches(Peer::Buildkite), [10.0; 20]);
    assert_eq!(instances(Peer::Buildkite)[0].gone_s, 10.0 + 90.0 + 600.0 + 600.0 + 10.0);
}

fn jobs() -> impl Strategy<Value = Vec<(f64, f64)>> {
    // Quarters of a second are exact as floats, and often fall on a tick or on each other.
    let quarters = |most: u32| (0..most).prop_map(|quarters| f64::from(quarters) / 4.0);
    prop::collection::vec((prop_oneof![quarters(80), quarters(20_000)], quarters(2400)), 1..60)
}

fn pools() -> impl Strategy<Value = (Pool, Setup)> {
    let workers = prop::sample::select(&["agent", "unknown", "self-protecting", "sidekiq", "celery", "rq", "graceful"]);
    let billing = prop::sample::select(&[Billing::PerSecond, Billing::Hourly]);
    (prop::sample::select(&RULES), workers, 1..4, billing).prop_map(|(rule, workers, slots, billing)| {
        let pool = pool_of(&[&format!("rule = {rule}\nworkers = '{workers}'\nslots = {slots}\nmax = 12")]);
        (pool, Setup { billing, ..Setup::default() })
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_run_could_have_happened(jobs in jobs(), (pool, setup) in pools()) {
        let trace = trace(jobs);
        let run = replay(&trace, &pool, &setup).unwrap();
        assert_possible(&run, &trace);
        prop_assert_eq!(run, replay(&trace, &pool, &setup).unwrap());
        for peer in Peer::all(120.0) {
            assert_possible(&peer.replay(&trace, &pool, &setup).unwrap(), &trace);
        }
    }

    #[test]
    fn cutting_a_trace_changes_nothing_before_the_cut(mut jobs in jobs(), (pool, setup) in pools(), cut in 1.0..5000.0) {
        jobs.push((0.0, 1.0));
        jobs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let whole = replay(&trace(jobs.clone()), &pool, &setup).unwrap();
        let part = replay(&trace(jobs.into_iter().filter(|job| job.0 < cut)), &pool, &setup).unwrap();
        let until = part.end_s().min(cut);
        let before = |run: &Run| {
            let launched = run.instances.iter().filter(|it| it.launched_s < until);
            let lives: Vec<_> = launched.map(|it| (it.launched_s, it.gone_s.min(until))).collect();
            (lives, run.jobs.iter().filter(|job| job.start_s < until).copied().collect::<Vec<_>>())
        };
        prop_assert_eq!(before(&whole), before(&part));
    }
}

#[test]
fn every_kind_of_worker_that_can_be_asked_or_stopped_shrinks_under_a_trickle_and_spares_a_long_job() {
    let burst = (0..40).map(|_| (0.0, 60.0));
    let trickle = (0..120).map(|number| (f64::from(number) * 30.0, 10.0));
    let trace = trace([(0.0, 3000.0)].into_iter().chain(burst).chain(trickle));
    let paid = |workers: &str, agent| {
        let pool = pool_of(&[RULES[0].replace('{', "rule = {").as_str(), &format!("workers = '{workers}'")]);
        let run = replay(&trace, &pool, &Setup { agent, ..Setup::default() }).unwrap();
        assert_eq!(run.cut_off, 0, "{workers}");
        run.score().paid_s
    };
    let at_its_peak = paid("unknown", Agent::Run);
    let agents = [Agent::Run, Agent::Proxy, Agent::Guard].map(|agent| ("agent", agent));
    for (workers, agent) in ["sidekiq", "celery", "rq", "graceful"].map(|it| (it, Agent::Run)).into_iter().chain(agents)
    {
        assert!(paid(workers, agent) < at_its_peak / 4.0, "{workers} {agent:?}");
    }
}

#[test]
fn a_graceful_worker_is_paid_until_its_job_ends_or_its_grace_period_does() {
    let trace = trace((0..20).map(|number| (0.0, if number % 2 == 0 { 200.0 } else { 5.0 })));
    let replay = |grace: &str| {
        let pool = pool_of(&[ONE_EACH, "workers = 'graceful'", "release = 'when-idle'", "idle_time = '0s'", grace]);
        replay(&trace, &pool, &Setup::default()).unwrap()
    };
    let run = replay("");
    assert_eq!(run.cut_off, 0);
    assert!(run.jobs.iter().all(|job| job.end_s <= run.instances[job.instance as usize].gone_s));
    assert!(replay("grace_period = '1m'").cut_off > 0, "no long job had been seen yet");
}
