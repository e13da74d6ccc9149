//! Queue, publisher, alarm, step policy, group and scaler together.

use std::collections::BTreeMap;

use anyhow::Result;
use headcount_core::{FleetReading, Observation, QueueReading, Timestamp, decide_alone};
use headcount_engine::FeedMemory;
use headcount_runtime::Config;
use headcount_stack::alarm_feed::{Scaler, feed};
use headcount_tests::aws::Fault;
use headcount_tests::lambda::text_of;
use regex::Regex;

use crate::step_policy::{StepPolicy, template};
use crate::world::{World, assert_says, pool_toml};

/// The real functions on moto, a minute at a time.
struct Loop {
    world: World,
    policy: StepPolicy,
    minute: i64,
    scaler_lives: bool,
    publisher_lives: bool,
}

impl Loop {
    /// Both functions have run once, on an empty queue.
    async fn start(parameters: &[(&str, &str)]) -> Result<Self> {
        // Still one step a minute, but a slow machine cannot put a run inside the last one's cooldown.
        let cooldown = parameters.contains(&("Rule", "steps")).then_some(("Cooldown", "30s"));
        let world = World::deployed(1, &[cooldown.as_slice(), parameters].concat()).await?.with_clock().await?;
        let (policy, minute) = (StepPolicy::of(&world.stack.template), world.stack.now().as_second() / 60 + 1);
        let mut this = Self { world, policy, minute, scaler_lives: true, publisher_lives: true };
        this.run(1).await?;
        this.world.scaler_calls.take_calls();
        Ok(this)
    }

    /// Returns the desired size at the end of each minute.
    async fn run(&mut self, minutes: usize) -> Result<Vec<u32>> {
        let mut sizes = Vec::new();
        for _ in 0..minutes {
            self.minute += 1;
            self.keep_workers_busy().await?;
            if self.publisher_lives {
                self.world.stack.set_clock(Timestamp::from_second(self.minute * 60 + 1)?);
                self.world.stack.publish().await?;
            }
            if self.scaler_lives {
                self.world.stack.set_clock(Timestamp::from_second(self.minute * 60 + 1)?);
                self.world.tick().await?;
            }
            self.world.stack.set_clock(Timestamp::from_second(self.minute * 60 + 30)?);
            let (world, alarm) = (&self.world, &self.policy.alarm);
            let (name, statistic) = (text_of(&alarm["MetricName"]), text_of(&alarm["Statistic"]));
            let values = world.series(&name, &alarm["Dimensions"], &statistic).await?;
            let before = u32::try_from(world.desired().await?)?;
            let size = self.policy.look(&values, self.minute, before);
            if size != before {
                world.account.set_desired(&world.name, size.try_into()?).await?;
            }
            sizes.push(size);
        }
        Ok(sizes)
    }

    /// Every worker has a job in flight, as a fleet that stands idle beside waiting jobs is not grown.
    async fn keep_workers_busy(&self) -> Result<()> {
        let in_flight = Regex::new(r#"NotVisible": *"0""#)?;
        let busy = format!(r#"NotVisible":"{}""#, self.world.desired().await?);
        let edit = Fault::edit(move |reply| in_flight.replace(&reply, &busy).into_owned());
        for proxy in [&self.world.scaler_calls, &self.world.publisher_calls] {
            proxy.inject("GetQueueAttributes", edit.clone());
        }
        Ok(())
    }

    fn resizes_by_scaler(&self) -> usize {
        self.world.scaler_calls.count("SetDesiredCapacity")
    }
}

#[tokio::test]
async fn the_policy_takes_the_default_steps_up_to_the_pools_max_and_the_scaler_audits_them() -> Result<()> {
    let mut stack = Loop::start(&[("Rule", "steps"), ("Max", "25")]).await?;
    stack.world.send(9).await?;
    assert_eq!(stack.run(3).await?, [1, 2, 3]);
    stack.world.send(1).await?;
    // Near the max, room is kept for recent asks even though they have landed.
    assert_eq!(stack.run(9).await?, [4, 14, 23, 23, 23, 23, 25, 25, 25]);
    assert_eq!(stack.resizes_by_scaler(), 0);
    let reasons: String = stack.world.stack.decisions().iter().map(|line| text_of(&line["reason"])).collect();
    assert_says(&reasons, "a step policy grew the fleet from 4 to 14");
    Ok(())
}

#[tokio::test]
async fn a_batch_of_100_is_one_step() -> Result<()> {
    let mut stack = Loop::start(&[("Rule", "steps"), ("Steps", "1=100"), ("Cooldown", "5m"), ("Max", "500")]).await?;
    stack.world.send(1).await?;
    assert_eq!((stack.run(3).await?, stack.resizes_by_scaler()), (vec![1, 101, 101], 0));
    Ok(())
}

#[tokio::test]
async fn a_step_that_the_ladder_lacks_is_taken_by_the_scaler() -> Result<()> {
    let mut stack = Loop::start(&[("Rule", "steps"), ("Steps", "1=13"), ("Max", "30")]).await?;
    stack.world.send(1).await?;
    assert_eq!((stack.run(4).await?, stack.resizes_by_scaler()), (vec![14, 27, 30, 30], 3));
    Ok(())
}

#[tokio::test]
async fn the_policy_stays_out_of_another_rule_until_the_scaler_dies() -> Result<()> {
    let mut stack = Loop::start(&[("Max", "8")]).await?;
    stack.world.send(30).await?;
    assert_eq!(stack.run(2).await?, [3, 3]);
    stack.scaler_lives = false;
    stack.world.send(90).await?;
    let sizes = stack.run(9).await?;
    assert_eq!((&sizes[..3], &sizes[4..]), (&[3; 3][..], &[8; 5][..]));
    Ok(())
}

#[tokio::test]
async fn a_dead_publishers_last_ask_is_taken_once_and_then_the_scaler_takes_the_steps() -> Result<()> {
    let mut stack = Loop::start(&[("Rule", "steps"), ("Max", "25")]).await?;
    stack.world.send(10).await?;
    stack.run(1).await?;
    stack.publisher_lives = false;
    let sizes = stack.run(7).await?;
    assert_eq!((&sizes[..2], &sizes[4..]), (&[11; 2][..], &[25; 3][..]));
    assert_eq!(stack.resizes_by_scaler(), 2);
    Ok(())
}

#[tokio::test]
async fn the_scaler_takes_over_from_a_policy_that_does_nothing() -> Result<()> {
    let mut stack = Loop::start(&[("Rule", "steps")]).await?;
    stack.policy.lag = 1000;
    stack.world.send(1).await?;
    assert_eq!(stack.run(6).await?, [1, 1, 1, 1, 2, 3]);
    Ok(())
}

#[tokio::test]
async fn an_ask_that_could_not_be_stored_is_not_published() -> Result<()> {
    let mut stack = Loop::start(&[("Rule", "steps")]).await?;
    stack.world.send(10).await?;
    stack.world.publisher_calls.inject("UpdateItem", Fault::Deny);
    assert!(stack.run(1).await.is_err());
    assert_eq!(
        (stack.world.metric("WorkersToAdd").await?, stack.world.metric("JobsWaiting").await?),
        (Some(0.0), Some(10.0))
    );
    Ok(())
}

/// The real `feed` and `decide` in virtual time, with each function dying and coming back at random.
#[test]
fn the_max_holds_however_the_alarm_lags_and_the_functions_fail() -> Result<()> {
    let template = template();
    let mut grown_by_policy = 0;
    for seed in 0..1000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rule = random.choice(["'steps'", "'steps'", "'queue-size'", "'item-age', max_age = '30s', resize_by = 7"]);
        let max = random.u32(1..60);
        let settings =
            format!("min = 0\nmax = {max}\nround_to_zones = {}\nrule = {{ kind = {} }}", random.bool(), rule.unwrap());
        let config = Config::parse(&format!("interval = '1m'\n{}", pool_toml("a", "a", &settings)))?;
        let pool = &config.pools["a"];
        let mut policy = StepPolicy::of(&template);
        (policy.lag, policy.launch_s) = (random.i64(0..=1), random.i64(0..200));

        let (mut scaler, mut own, mut values) = (Scaler::default(), FeedMemory::default(), BTreeMap::new());
        let (mut desired, mut waiting, mut lives) = (0, 0, [true; 2]);
        for minute in 0..40 {
            waiting = if random.u8(..5) == 0 { random.choice([1, 9, 50, 5000]).unwrap() } else { waiting };
            lives = lives.map(|lives| lives ^ (random.u8(..8) == 0));
            let mut turns = ["publisher", "scaler", "alarm"];
            random.shuffle(&mut turns);
            for (index, turn) in turns.into_iter().enumerate() {
                let now = Timestamp::from_second(minute * 60 + 20 * index as i64)?;
                let fleet = FleetReading { desired, zones: 3, ..FleetReading::default() };
                let seen = Observation::new(vec![Ok(QueueReading::counts(waiting, 0))], Ok(fleet));
                match turn {
                    "publisher" if lives[0] => {
                        let fed = feed(pool, &seen, scaler.clone(), &own, true, now);
                        values.extend([(minute, f64::from(fed.workers_to_add)), (minute + 1, 0.0)]);
                        own = fed.memory;
                    }
                    "scaler" if lives[1] => {
                        let seen = Observation { step_policy: own.step_policy(now), ..seen };
                        let plan = decide_alone(pool, &seen, scaler.memory, now);
                        desired = plan.resize_to().unwrap_or(desired);
                        scaler = Scaler { memory: plan.memory, heartbeat: Some(now) };
                    }
                    "alarm" => {
                        let size = policy.look(&values, minute, desired);
                        grown_by_policy += size - desired;
                        desired = size;
                    }
                    _ => {}
                }
                assert!(desired <= max, "seed {seed}: {desired} workers in minute {minute}, over max {max}");
            }
        }
    }
    assert!(grown_by_policy > 1000, "the policy added only {grown_by_policy}");
    Ok(())
}
