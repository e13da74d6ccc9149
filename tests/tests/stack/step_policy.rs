//! The one link that no emulator has: an alarm and its step policy, as AWS documents them, read from the template.

use std::collections::BTreeMap;

use headcount_stack::alarm_feed::LADDER;
use headcount_tests::lambda::Template;
use serde_json::Value;

/// With no value for its period, an alarm looks this many periods further back before it calls the data missing.
const EVALUATION_RANGE: i64 = 5;

pub struct StepPolicy {
    pub alarm: Value,
    policy: Value,
    /// When each instance that the policy launched has warmed up, in seconds.
    warm_at: Vec<i64>,
    /// From a launch to InService, when the warm-up begins.
    pub launch_s: i64,
    /// How many whole minutes late the alarm sees a value.
    pub lag: i64,
}

impl StepPolicy {
    pub fn of(template: &Template) -> Self {
        let [alarm, policy] = ["GrowAlarm", "GrowPolicy"].map(|id| template.properties(id).expect("a live group"));
        assert_eq!(alarm["AlarmActions"][0], template.value_of("GrowPolicy"));
        assert_eq!(
            (&alarm["Period"], &alarm["EvaluationPeriods"], &alarm["ComparisonOperator"], &alarm["TreatMissingData"]),
            (&60.into(), &1.into(), &"GreaterThanOrEqualToThreshold".into(), &"notBreaching".into())
        );
        assert_eq!(
            (&policy["PolicyType"], &policy["AdjustmentType"]),
            (&"StepScaling".into(), &"ChangeInCapacity".into())
        );
        Self { alarm, policy, warm_at: Vec::new(), launch_s: 30, lag: 0 }
    }

    /// Bounds are offsets from the threshold, and the lower one is inclusive.
    fn adjustment(&self, value: f64) -> u32 {
        let offset = value - self.alarm["Threshold"].as_f64().unwrap();
        let covers = |step: &&Value| {
            step["MetricIntervalLowerBound"].as_f64().unwrap() <= offset
                && step["MetricIntervalUpperBound"].as_f64().is_none_or(|upper| offset < upper)
        };
        let steps: Vec<&Value> = self.policy["StepAdjustments"].as_array().unwrap().iter().filter(covers).collect();
        assert_eq!(steps.len(), usize::from(offset >= 0.0), "a gap or an overlap at {value}");
        steps.first().map_or(0, |step| step["ScalingAdjustment"].as_u64().unwrap() as u32)
    }

    /// The alarm's look in one minute, which runs the policy again for as long as it is in alarm. `values` are by
    /// minute. Returns the new desired size, which only the group's own MaxSize would cap.
    pub fn look(&mut self, values: &BTreeMap<i64, f64>, minute: i64, desired: u32) -> u32 {
        let newest = minute - 1 - self.lag;
        let add =
            values.range(newest - EVALUATION_RANGE..=newest).next_back().map_or(0, |(_, &it)| self.adjustment(it));
        // Instances that are still warming up count toward the step.
        let now = minute * 60;
        self.warm_at.retain(|&at| at > now);
        let added = add.saturating_sub(self.warm_at.len() as u32);
        let warm_up = self.policy["EstimatedInstanceWarmup"].as_i64().unwrap();
        self.warm_at.extend((0..added).map(|_| now + self.launch_s + warm_up));
        desired + added
    }
}

pub fn template() -> Template {
    let mut template = Template::new("stack", &[("Queue", "jobs"), ("Group", "workers")]).unwrap();
    template.attributes.insert("Settings.PoolName".into(), "stack".into());
    template
}

#[test]
fn the_templates_ladder_adds_exactly_what_the_publisher_asks_and_never_more() {
    let policy = StepPolicy::of(&template());
    for asked in 0..2000 {
        let rung = LADDER.into_iter().rfind(|&rung| rung <= asked).unwrap_or(0);
        assert_eq!(policy.adjustment(f64::from(asked)), rung);
    }
}

#[test]
fn a_bare_value_would_be_acted_on_again_each_minute() {
    let (mut policy, values) = (StepPolicy::of(&template()), BTreeMap::from([(0, 10.0)]));
    assert_eq!((1..10).fold(1, |size, minute| policy.look(&values, minute, size)), 61);
}
