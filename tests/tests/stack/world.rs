//! A queue, a group and a stack on moto, with each role's calls recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use aws_sdk_cloudwatch::primitives::DateTime;
use aws_sdk_cloudwatch::types::{Dimension, DimensionFilter, Statistic};
use aws_sdk_ssm::types::ParameterType;
use headcount_stack::metrics::NAMESPACE;
use headcount_tests::aws::{Account, HeldInstance, Proxy, shared_moto, unique};
use headcount_tests::lambda::{Site, Stack, Template, text_of};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub struct World {
    /// Of the queue, the group, the stack and so the pool.
    pub name: String,
    pub queue: String,
    pub account: Account,
    pub stack: Stack,
    pub scaler_calls: Proxy,
    pub publisher_calls: Proxy,
}

impl World {
    /// A group of `size` whose own MaxSize is 2,000, and a stack that is not yet deployed.
    pub async fn new(size: i32) -> Result<Self> {
        let (name, account) = (unique("jobs"), Account::at(shared_moto())?);
        let queue = account.create_queue(&name, &[]).await?;
        account.create_group(&name, size, 2000).await?;
        let (scaler_calls, publisher_calls) = (Proxy::start(shared_moto())?, Proxy::start(shared_moto())?);
        let site = Site { publisher_endpoint: publisher_calls.url().to_owned(), ..Site::at(scaler_calls.url())? };
        let stack = Stack::create(site, &account, Template::new(&name, &[])?).await?;
        Ok(Self { name, queue, account, stack, scaler_calls, publisher_calls })
    }

    pub async fn deployed(size: i32, parameters: &[(&str, &str)]) -> Result<Self> {
        let mut world = Self::new(size).await?;
        world.deploy(parameters).await?;
        Ok(world)
    }

    /// For a test that moves the clock. All others run the binaries that are deployed.
    pub async fn with_clock(mut self) -> Result<Self> {
        self.stack.use_movable_clock().await?;
        Ok(self)
    }

    /// With this world's queue and group, and `Workers=unknown`, unless `parameters` says otherwise.
    pub async fn deploy(&mut self, parameters: &[(&str, &str)]) -> Result<()> {
        let required = [("Queue", &*self.queue), ("Group", &*self.name), ("Workers", "unknown")];
        self.stack.update(&[&required, parameters].concat()).await
    }

    /// The reason for which the deploy fails.
    pub async fn refusal(&mut self, parameters: &[(&str, &str)]) -> String {
        self.stack.setup_timeout = Duration::from_secs(30);
        self.deploy(parameters).await.expect_err("the deploy should fail").to_string()
    }

    /// Puts a configuration file in SSM, and returns the value for `ConfigFile`.
    pub async fn write_file(&self, text: &str) -> Result<String> {
        let request = self.account.aws.ssm_client().put_parameter().name(format!("/{}/pools", self.name));
        request.value(text).r#type(ParameterType::String).overwrite(true).send().await?;
        Ok(format!("ssm:/{}/pools", self.name))
    }

    /// Somebody else terminates a busy instance.
    pub async fn hold_busy_instance(&self) -> Result<HeldInstance> {
        let table = self.stack.template.value_of("StateTable");
        let held = HeldInstance::in_group(&self.account, &self.name, &table, &self.scaler_calls).await?;
        held.report_busy(self.stack.now()).await?;
        Ok(held)
    }

    pub async fn send(&self, jobs: usize) -> Result<()> {
        self.account.send(&self.queue, 0..jobs).await
    }

    pub async fn desired(&self) -> Result<i32> {
        self.account.desired(&self.name).await
    }

    pub fn wait_minutes(&mut self, minutes: i64) {
        self.stack.advance_clock(SignedDuration::from_mins(minutes));
    }

    /// Moves the clock to a time after the launch of the group's newest instance.
    pub async fn move_to_after_launch(&mut self, minute: i64, second: i64) -> Result<()> {
        let ids = self.account.instance_ids(&self.name).await?;
        let found = self.account.ec2.client().describe_instances().set_instance_ids(Some(ids)).send().await?;
        let instances = found.reservations().iter().flat_map(|reservation| reservation.instances());
        let newest = instances.filter_map(|instance| instance.launch_time).max().expect("the group has instances");
        self.stack.set_clock(Timestamp::from_second(newest.secs() + 60 * minute + second)?);
        Ok(())
    }

    /// One run of the scaler, which ticks once. Returns the reason of its decision.
    pub async fn tick(&self) -> Result<String> {
        let decisions = self.stack.scale().await?;
        assert_eq!(decisions.len(), 1, "{decisions:?}");
        Ok(text_of(&decisions[0]["reason"]))
    }

    /// What is set on a group that Headcount might have set.
    pub async fn marks(&self, group: &str) -> Result<BTreeSet<String>> {
        let hooks = self.account.aws.autoscaling_client().describe_lifecycle_hooks().auto_scaling_group_name(group);
        let (hooks, group) = (hooks.send().await?, self.account.group(group).await?);
        let protected = group.instances().iter().filter(|it| it.protected_from_scale_in == Some(true)).count();
        let names = (group.tags().iter().filter_map(|tag| tag.key()))
            .chain(group.suspended_processes().iter().filter_map(|process| process.process_name()))
            .chain(hooks.lifecycle_hooks().iter().filter_map(|hook| hook.lifecycle_hook_name()))
            .chain((group.new_instances_protected_from_scale_in == Some(true)).then_some("protects new"));
        Ok(names.map(str::to_owned).chain((protected > 0).then(|| format!("{protected} protected"))).collect())
    }

    /// Every series that the stack has published: its name, and its pool if it has one.
    pub async fn published(&self) -> Result<BTreeSet<(String, Option<String>)>> {
        let of_stack = DimensionFilter::builder().name("Stack").value(&self.name).build();
        let request = self.account.aws.cloudwatch_client().list_metrics().namespace(NAMESPACE).dimensions(of_stack);
        let pages = request.into_paginator().send().try_collect().await?;
        let series = pages.into_iter().flat_map(|page| page.metrics.unwrap_or_default()).map(|metric| {
            let pool = metric.dimensions().iter().find(|it| it.name() == Some("Pool")).and_then(|it| it.value.clone());
            (metric.metric_name.unwrap_or_default(), pool)
        });
        Ok(series.collect())
    }

    /// A series' Maximum or SampleCount in the last twenty minutes and the next two, by minute since the epoch.
    pub async fn series(&self, name: &str, dimensions: &Value, statistic: &str) -> Result<BTreeMap<i64, f64>> {
        let dimension =
            |it: &Value| Dimension::builder().name(text_of(&it["Name"])).value(text_of(&it["Value"])).build();
        let minute = self.stack.now().as_second() / 60;
        let request = (self.account.aws.cloudwatch_client().get_metric_statistics().namespace(NAMESPACE))
            .metric_name(name)
            .set_dimensions(dimensions.as_array().map(|all| all.iter().map(dimension).collect()))
            .start_time(DateTime::from_secs((minute - 20) * 60))
            .end_time(DateTime::from_secs((minute + 3) * 60))
            // moto's periods begin at the first value, not on the minute, so the minutes are made here.
            .period(1)
            .statistics(Statistic::from(statistic));
        let mut minutes = BTreeMap::<i64, f64>::new();
        for point in request.send().await?.datapoints() {
            let value = minutes.entry(point.timestamp.expect("a time").secs() / 60).or_default();
            *value = point.maximum.map_or_else(|| *value + point.sample_count.expect("a count"), |it| value.max(it));
        }
        Ok(minutes)
    }

    /// The newest value of one of this world's pool's metrics.
    pub async fn metric(&self, name: &str) -> Result<Option<f64>> {
        self.metric_of(Some(&self.name), name).await
    }

    pub async fn metric_of(&self, pool: Option<&str>, name: &str) -> Result<Option<f64>> {
        let dimensions = [("Stack", Some(&*self.name)), ("Pool", pool)].into_iter();
        let dimensions =
            dimensions.filter_map(|(name, value)| Some(serde_json::json!({ "Name": name, "Value": value? })));
        Ok(self.series(name, &dimensions.collect(), "Maximum").await?.pop_last().map(|(_, value)| value))
    }
}

pub fn set<const N: usize>(names: [&str; N]) -> BTreeSet<String> {
    names.map(str::to_owned).into()
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} does not say {part:?}");
}

/// A pool of a configuration file, whose queue and group share a name. Its `workers` is "unknown" by default.
pub fn pool_toml(pool: &str, name: &str, more: &str) -> String {
    let workers = if more.contains("workers =") { "" } else { "workers = 'unknown'\n" };
    format!(
        "[pools.{pool}]\n{workers}fleet = {{ kind = 'asg', name = '{name}' }}\nqueues = [{{ kind = 'sqs', url = '{name}' }}]\n{more}\n"
    )
}
