//! The default rule heeds age as well as depth, and knows which jobs need a worker at all.

use std::time::Duration;

use headcount_core::*;

use crate::plant::*;
use crate::world::*;

#[test]
fn ten_long_jobs_all_start_within_ten_minutes() {
    for (workers, min) in [("unknown", 1), ("unknown", 0), ("agent", 0), ("interruptible", 1), ("self-protecting", 1)] {
        let mut plant = Plant::with(&format!("workers = '{workers}'\nmin = {min}"));
        plant.run(300);
        plant.send(10, 1800).run(600);
        assert_eq!((plant.running(), plant.largest_size), (10, 10), "{workers}");
    }
}

#[test]
fn jobs_behind_a_dead_or_hidden_worker_get_workers_of_their_own() {
    for (dead, hides_running) in [(true, false), (false, true)] {
        let mut plant = Plant::with("");
        plant.dead.extend(dead.then_some("w1"));
        plant.hides_running = hides_running;
        plant.run(300);
        plant.send(5, 7200).run(1200);
        assert_eq!(plant.running(), 5, "dead: {dead}");
        assert!(plant.largest_size <= 6, "{}", plant.largest_size);
    }
}

#[test]
fn the_reason_names_the_wait_and_off_means_depth_alone() {
    for (max_wait, size) in [("'2m'", 10), ("'off'", 1), ("'OFF'", 1)] {
        let mut world = World::new(&format!("rule = {{ kind = 'queue-size', max_wait = {max_wait} }}"), 1);
        assert_eq!(world.jobs(9, 1).run(110, 10).resize_to(), None);
        let plan = world.after(10).tick();
        assert_eq!(world.desired(), size);
        assert_eq!(why(&plan).contains("9 jobs waiting for max_wait 2m or more, with no slot free"), size > 1);
    }
}

#[test]
fn only_the_jobs_that_have_waited_get_workers() {
    let mut world = World::new("slots = 2", 1);
    world.jobs(3, 2).run(240, 60);
    world.jobs(9, 2).after(60).tick();
    assert_eq!(world.desired(), 3, "two running and three overdue");
}

#[test]
fn a_free_slot_means_that_more_workers_would_not_help() {
    let mut world = World::new("slots = 4", 1);
    world.jobs(9, 3).run(3600, 60);
    assert_eq!(world.desired(), 1);
}

#[test]
fn a_queues_own_age_is_believed_both_ways() {
    for (age, size) in [(OldestAge::Exact(Duration::from_secs(20)), 1), (OldestAge::AtMost(Duration::from_secs(20)), 1)]
    {
        let mut world = World::new("", 1);
        world.jobs(9, 1).queue().age = Some(age);
        world.run(3600, 60);
        assert_eq!(world.desired(), size);
    }
    let mut world = World::new("", 1);
    world.jobs(9, 1).queue().age = Some(OldestAge::AtMost(Duration::from_secs(120)));
    assert_eq!(world.run(300, 60).resize_to(), Some(10), "a metric that is minutes behind delays nothing");
    let mut world = World::new("", 1);
    world.jobs(9, 1).queue().age = Some(OldestAge::Exact(Duration::from_secs(900)));
    assert_eq!(world.tick().resize_to(), Some(10));
}

/// Two hours of jobs that come at random and take 2 s on average. Returns the worker-seconds paid for.
fn bill_for_short_jobs(max_wait: &str, per_second: u64, interval: u64, seed: u64) -> u64 {
    let rule = format!("rule = {{ kind = 'queue-size', max_wait = '{max_wait}' }}");
    let mut world = World::new(&format!("{rule}\nworkers = 'interruptible'\nrelease = 'when-idle'\nmax = 500"), 1);
    let (mut rng, mut jobs, mut bill) = (fastrand::Rng::with_seed(seed), 0u64, 0);
    for second in 0..2 * 3600 {
        let workers = u64::from(world.desired());
        jobs -= (0..jobs.min(workers)).filter(|_| rng.bool()).count() as u64;
        jobs += (0..4 * per_second).filter(|_| rng.u8(..4) == 0).count() as u64;
        bill += workers;
        if second % interval == 0 {
            world.jobs(jobs.saturating_sub(workers), jobs.min(workers)).after(interval).tick();
        }
    }
    bill
}

#[test]
fn a_busy_queue_of_short_jobs_gets_no_more_workers_for_its_age() {
    for seed in 0..3 {
        for (per_second, interval) in [(1, 10), (1, 60), (10, 10), (10, 60)] {
            let [with, without] = ["5m", "off"].map(|it| bill_for_short_jobs(it, per_second, interval, seed));
            assert_eq!(with, without, "{per_second} a second, read every {interval}s");
        }
    }
}

#[test]
fn a_steady_count_is_no_long_wait_where_jobs_are_seen_to_start() {
    let mut by_agents = World::new("workers = 'agent'", 1);
    by_agents.report("w1").busy = Some(1);
    let mut by_rates = World::new("", 1);
    for _ in 0..30 {
        (0..30).for_each(|_| by_agents.seen.work.as_mut().unwrap().as_mut().unwrap().start(None));
        by_agents.jobs(8, 1).after(60).tick();
        let start = by_rates.now - Duration::from_secs(180);
        by_rates.jobs(8, 1).queue().rates = vec![MinuteRates { start, sent: 30.0, deleted: 30.0 }];
        by_rates.after(60).tick();
    }
    assert_eq!((by_agents.desired(), by_rates.desired()), (1, 1));
}

#[test]
fn count_running_divides_waiting_plus_running_jobs() {
    let mut world = World::new("rule = { kind = 'queue-size', items_per_instance = 5, count_running = true }", 1);
    assert_says(&world.jobs(12, 9).tick(), "21 jobs waiting or running, at 5 a worker, asks for 5 workers");
}

#[test]
fn work_that_only_a_live_worker_can_recover_or_begin_keeps_one() {
    let abandoned = QueueReading { needs_worker: true, ..QueueReading::counts(0, 1) };
    let later = QueueReading { needs_worker: true, delayed: 120, due_later: 120, ..QueueReading::counts(0, 0) };
    for rule in ["'queue-size'", "'steps'", "'ratios'", "'item-age', max_age = '1m'", "'wait-target'"] {
        for (reading, workers, seconds) in [(&abandoned, 0, 60), (&later, 0, 7200), (&later, 12, 16 * 3600)] {
            let mut world = World::new(&format!("rule = {{ kind = {rule} }}\nmin = 0"), workers);
            world.seen.queues[0] = Ok(reading.clone());
            world.run(seconds, 60);
            assert_eq!(world.desired(), 1, "{rule}");
        }
    }
}

#[test]
fn only_a_job_that_is_soon_due_holds_a_release() {
    let mut world = World::new("release = 'when-idle'", 15);
    (world.queue().delayed, world.queue().due_later) = (3, 2);
    assert_says(&world.run(900, 60), "a surplus of 14 workers is kept: a delayed job is soon due");
    world.queue().due_later = 3;
    world.run(180, 60);
    assert_eq!(world.desired(), 1);
}

#[test]
fn work_that_no_count_shows_holds_a_release_and_is_no_failure() {
    let mut world = World::new("release = 'when-idle'", 3);
    world.queue().may_be_busy = Some("a Sidekiq process is busy on queue reports".into());
    let plan = world.run(900, 60);
    assert_says(&plan, "busy on queue reports");
    assert_eq!((obstacle(&plan), plan.reasons.iter().any(Reason::is_failure)), (Some(Obstacle::MayBeBusy), false));
}

#[test]
fn where_every_worker_reports_their_word_counts_over_the_queues() {
    for rule in ["'queue-size'", "'ratios', ratios = { 1 = 1, 6 = 6 }", "'wait-target', wait = '10m'"] {
        let settings = format!("rule = {{ kind = {rule} }}\nworkers = 'agent'\nrelease = 'when-idle'");
        let mut world = World::new(&settings, 6);
        assert_eq!(world.jobs(0, 6).run(30, 10).summary.draining, 0, "the reports may be late");
        assert_says(&world.run(1200, 10), "6 jobs hidden in the queue and held by no agent");
        assert_eq!(world.desired(), 1, "{rule}");

        let mut world = World::new(&settings, 6);
        world.worker("w6").agent.report = None;
        world.jobs(0, 6).run(3600, 60);
        assert!(world.ids().len() >= 6, "{rule}: a worker with no agent may have the jobs");
    }
}

#[test]
fn a_moving_queues_own_figures_are_paid_for_once_in_max_wait() {
    let mut world = World::new("", 1);
    let mut readings = 0;
    for _ in 0..60 {
        world.after(60).jobs(8, 1);
        if world.memory.queue_extras(&world.pool, world.now).rates {
            readings += 1;
            world.queue().rates = vec![MinuteRates { start: world.now, sent: 30.0, deleted: 30.0 }];
        }
        world.tick();
    }
    assert_eq!((world.desired(), readings), (1, 11));
}
