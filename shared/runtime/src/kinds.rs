//! The kinds of queue and fleet.

use std::sync::Arc;

use headcount_core::Failure;
use headcount_core::config::{FleetConfig, Pool, QueueSource};
use headcount_engine::{Fleet, Queue};

use crate::{Context, fleets, queues};

/// Connects a queue of any kind but `sqs` and `custom`.
pub fn queue(source: &QueueSource, context: &Context) -> Result<Arc<dyn Queue>, Failure> {
    match source {
        #[cfg(feature = "rabbitmq")]
        QueueSource::Rabbitmq(settings) => Ok(Arc::new(queues::rabbitmq::RabbitMq::new(settings, context))),
        #[cfg(feature = "nsq")]
        QueueSource::Nsq(settings) => Ok(Arc::new(queues::nsq::Nsq::new(settings, context))),
        #[cfg(feature = "azure")]
        QueueSource::Azure(settings) => Ok(Arc::new(queues::azure::Azure::new(settings, context))),
        #[cfg(feature = "redis")]
        QueueSource::Redis(settings) => Ok(Arc::new(queues::redis::Redis::new(settings, context))),
        #[cfg(feature = "command")]
        QueueSource::Command(settings) => Ok(Arc::new(queues::command::Command::new(settings, context))),
        QueueSource::Sqs(_) | QueueSource::Custom(_) => Err(not_here(source.kind())),
        #[allow(unreachable_patterns)]
        _ => Err(not_built(source.kind())),
    }
}

/// Connects a pool's fleet, of any kind but AWS's and `custom`.
pub fn fleet(pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
    let kind = pool.fleet.kind();
    match &pool.fleet {
        #[cfg(feature = "heroku")]
        FleetConfig::Heroku(settings) => Ok(Arc::new(fleets::heroku::Heroku::new(settings, context))),
        #[cfg(feature = "kubernetes")]
        FleetConfig::Kubernetes(settings) => Ok(Arc::new(fleets::kubernetes::Kubernetes::new(settings, pool, context))),
        #[cfg(feature = "docker")]
        FleetConfig::Docker(settings) => Ok(Arc::new(fleets::docker::Containers::new(settings, pool, context)?)),
        #[cfg(feature = "docker")]
        FleetConfig::Swarm(settings) => Ok(Arc::new(fleets::docker::Swarm::new(settings, context)?)),
        #[cfg(feature = "marathon")]
        FleetConfig::Marathon(settings) => Ok(Arc::new(fleets::marathon::Marathon::new(settings, pool, context))),
        #[cfg(feature = "processes")]
        FleetConfig::Processes(settings) => Ok(Arc::new(fleets::processes::Processes::new(settings, pool, context)?)),
        #[cfg(feature = "command")]
        FleetConfig::Command(settings) => Ok(Arc::new(fleets::command::Command::new(settings, pool, context))),
        FleetConfig::Asg(_) | FleetConfig::SpotFleet(_) | FleetConfig::Ecs(_) | FleetConfig::Custom(_) => {
            Err(not_here(kind))
        }
        #[allow(unreachable_patterns)]
        _ => Err(not_built(kind)),
    }
}

fn not_here(kind: &str) -> Failure {
    Failure::refused(format!("kind {kind:?} is not among these back ends; connect it through the runtime"))
}

fn not_built(kind: &str) -> Failure {
    let feature = if kind == "swarm" { "docker" } else { kind };
    Failure::refused(format!("this build has no back end of kind {kind:?}; build it with the {feature:?} feature"))
}
