//! The checks of the AWS account as a whole: permissions, and the bill.

use std::collections::BTreeMap;

use headcount_config::StateLocation;
use headcount_core::spec::Pool;
use headcount_engine::Advice;
use headcount_permissions::{Refusal, Simulation};
use headcount_runtime::{Backends, Config};
use headcount_stack::cost::{self, Deployment};

use super::report::{Cost, Section};
use crate::output::count;
use crate::subject::Subject;

fn uses_aws(config: &Config) -> bool {
    let on_aws = |backends: &Backends| {
        backends.fleet.iam().is_some()
            || backends.audit_queue.is_some()
            || backends.queues.iter().any(|queue| queue.as_sqs().is_some())
    };
    matches!(config.state, StateLocation::DynamoDb { .. }) || config.backends.values().any(|it| on_aws(it))
}

/// `None` without AWS, which is then not even loaded.
pub async fn permissions(subject: &Subject) -> Option<Section> {
    if !uses_aws(&subject.config) {
        return None;
    }
    let mut section = Section::new("AWS permissions");
    match headcount_permissions::simulate(subject.connector.aws().await, &subject.config, subject.stack.as_ref()).await {
        Ok(Simulation { principal, asked, refusals }) if refusals.is_empty() => {
            section.passed.push(format!("{principal} has the {} that it needs", count(asked, "permission")));
        }
        Ok(simulation) => section.add(missing(&simulation)),
        Err(failure) => section.notes.push(format!(
            "reading was tried, but the permissions to change things are unchecked, as they could not be simulated: {failure}"
        )),
    }
    Some(section)
}

fn missing(Simulation { principal, refusals, .. }: &Simulation) -> Vec<Advice> {
    let mut by_resource = BTreeMap::<_, Vec<&str>>::new();
    for Refusal { action, resource, certain } in refusals {
        by_resource.entry((resource, *certain)).or_default().push(action);
    }
    let advise = |((resource, certain), actions): ((&String, bool), Vec<&str>)| {
        let calls = format!("{} on {resource}", actions.join(", "));
        if certain {
            return Advice::error(format!("{principal} may not call {calls}"), "allow that in its IAM policy");
        }
        Advice::warning(
            format!("IAM's simulator cannot confirm that {principal} may call {calls}"),
            "allow that, unless a condition, a narrower statement or the resource's own policy already does",
        )
    };
    by_resource.into_iter().map(advise).collect()
}

/// A file may be run either way, so it gets both figures.
pub fn costs(Subject { config, stack, .. }: &Subject) -> Vec<Cost> {
    let as_stack = |config: &Config, deployment| Cost {
        run: format!("as a stack, every {}", config.interval),
        estimate: cost::monthly(config, deployment),
    };
    if let Some(stack) = stack {
        return vec![as_stack(config, Deployment::from_parameters(&stack.parameters))];
    }
    let mut costs =
        vec![Cost { run: format!("as a daemon, every {}", config.interval), estimate: cost::of_daemon(config) }];
    let is_local =
        |pool: &Pool| pool.fleet.abilities.is_local || pool.queues.iter().any(|queue| queue.abilities.is_local);
    if uses_aws(config) && !config.pools.values().any(is_local) {
        let interval = headcount_stack::default_interval(config);
        costs.push(as_stack(&Config { interval, ..config.clone() }, Deployment::default()));
    }
    costs
}
