//! The `Settings` resource: checks the parameters before anything depends on them, and works out what the template
//! cannot, such as the ARN of a queue given by its URL.

use std::time::Duration;

use headcount_aws::Arn;
use headcount_aws::sqs::SqsAddress;
use headcount_core::Failure;
use headcount_core::spec::{Pool, Rule};
use headcount_core::time::parse_duration;

use super::Attributes;
use crate::Stack;
use crate::parameters::Parameters;

const DEFAULT_ALARM_WAIT: Duration = Duration::from_secs(900);

pub(super) fn resolve(stack: &Stack, parameters: &Parameters) -> Result<Attributes, Failure> {
    let (source, config) = parameters.source(&stack.name, &stack.table).map_err(Failure::refused)?;
    let pool = config.as_ref().and_then(|config| config.pools.values().next());
    let home = Home::of(&stack.id)?;
    let backends = config.as_ref().and_then(|config| config.backends.values().next());
    let queues = backends.iter().flat_map(|backends| &backends.queues).filter_map(|queue| queue.as_sqs());
    let queues = queues.map(|queue| home.queue_arn(&queue.url));
    let audit_queue = backends.and_then(|backends| backends.audit_queue.as_deref());
    Ok(Attributes::from([
        ("Source", serde_json::to_string(&source).map_err(Failure::refused)?),
        ("PoolName", pool.map(|pool| pool.name.clone()).unwrap_or_default()),
        ("QueueArns", queues.collect::<Vec<_>>().join(",")),
        ("AuditQueueArn", audit_queue.map(|queue| home.queue_arn(queue)).unwrap_or_default()),
        ("ConfigFileArn", parameters.given("ConfigFile").map(|file| home.file_arn(file)).unwrap_or_default()),
        ("AlarmWaitSeconds", alarm_wait(parameters, pool)?.as_secs().max(1).to_string()),
    ]))
}

fn alarm_wait(parameters: &Parameters, pool: Option<&Pool>) -> Result<Duration, Failure> {
    match (parameters.given("AlarmWait"), pool.map(|pool| &pool.rule)) {
        (Some(text), _) => parse_duration(text).map_err(|problem| Failure::refused(format!("AlarmWait: {problem}"))),
        (None, Some(Rule::WaitTarget(rule))) => Ok(2 * rule.wait.0),
        (None, Some(Rule::ItemAge(rule))) => Ok(2 * rule.max_age.0),
        (None, _) => Ok(DEFAULT_ALARM_WAIT),
    }
}

/// Where the stack lives, and so where whatever is given by name alone does.
struct Home<'a>(Arn<'a>);

impl<'a> Home<'a> {
    fn of(stack_id: &'a str) -> Result<Self, Failure> {
        let no_arn = || Failure::refused(format!("the stack's id ({stack_id}) is no ARN"));
        Arn::parse(stack_id).map(Self).ok_or_else(|| no_arn().with_fix("deploy with template.yaml"))
    }

    fn queue_arn(&self, address: &str) -> String {
        // The configuration has been checked.
        SqsAddress::parse(address).unwrap_or_default().arn(self.0).to_string()
    }

    fn file_arn(&self, location: &str) -> String {
        if let Some(object) = location.strip_prefix("s3://") {
            return Arn { service: "s3", region: "", account: "", resource: object, ..self.0 }.to_string();
        }
        let name = location.trim_start_matches("ssm:").trim_start_matches('/');
        Arn { service: "ssm", resource: &format!("parameter/{name}"), ..self.0 }.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_name_a_queue_or_a_file_gives_its_arn() {
        let home = Home::of("arn:aws:cloudformation:eu-west-1:111122223333:stack/s/1").unwrap();
        for (address, arn) in [
            ("jobs.fifo", "arn:aws:sqs:eu-west-1:111122223333:jobs.fifo"),
            ("arn:aws:sqs:us-west-2:444455556666:jobs", "arn:aws:sqs:us-west-2:444455556666:jobs"),
            ("https://sqs.us-west-2.amazonaws.com/444455556666/jobs/", "arn:aws:sqs:us-west-2:444455556666:jobs"),
            ("https://us-west-2.queue.amazonaws.com/444455556666/jobs", "arn:aws:sqs:us-west-2:444455556666:jobs"),
            ("https://queue.amazonaws.com/444455556666/jobs", "arn:aws:sqs:us-east-1:444455556666:jobs"),
            ("https://vpce-1.sqs.us-west-2.vpce.amazonaws.com/444455556666/a", "arn:aws:sqs:us-west-2:444455556666:a"),
            ("http://127.0.0.1:4566/000000000000/jobs", "arn:aws:sqs:eu-west-1:000000000000:jobs"),
        ] {
            assert_eq!(home.queue_arn(address), arn);
        }
        assert_eq!(home.file_arn("s3://team/a/pools.toml"), "arn:aws:s3:::team/a/pools.toml");
        assert_eq!(home.file_arn("ssm:/team/pools"), "arn:aws:ssm:eu-west-1:111122223333:parameter/team/pools");
    }
}
