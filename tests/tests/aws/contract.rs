//! The suites that every queue and every fleet must pass.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use async_trait::async_trait;
use aws_sdk_sqs::types::Message;
use headcount_aws::Aws;
use headcount_aws::ecs::EcsFleet;
use headcount_aws::sqs::SqsQueue;
use headcount_core::Victims;
use headcount_ec2::asg::AsgFleet;
use headcount_ec2::spot_fleet::SpotFleetRequest;
use headcount_engine::{Fleet, Queue};
use headcount_testbed::NOWHERE;
use headcount_tests::aws::{self, Proxy};
use headcount_tests::contract::{Fault, FleetDriver, QueueDriver, check_fleet, check_queue};

use crate::ecs::{Scheduler, with_tasks};
use crate::rig::{Rig, invalid, quick_config};
use crate::spot_fleet::with_spot_fleet;

const ABSENT: &str = "no-such-thing";

/// A rig, and a second way in that denies every call.
struct Ways {
    rig: Rig,
    denying: Proxy,
}

impl Ways {
    fn new(rig: Rig) -> Self {
        let denying = Proxy::start(NOWHERE).unwrap();
        denying.intercept(|_| Some(aws::Fault::Deny));
        Self { rig, denying }
    }

    fn aws(&self, fault: Option<Fault>) -> Aws {
        Aws::new(quick_config(match fault {
            Some(Fault::Unreachable) => NOWHERE,
            Some(Fault::Denied) => self.denying.url(),
            Some(Fault::Missing) | None => self.rig.proxy.url(),
        }))
    }
}

struct Sqs(Ways, Vec<Message>);

#[async_trait(?Send)]
impl QueueDriver for Sqs {
    async fn connect(&self) -> Result<Arc<dyn Queue>> {
        Ok(self.0.aws(None).sqs_queue(&SqsQueue { url: self.0.rig.url.clone() }))
    }

    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Queue>>> {
        let url = format!("{}{}", self.0.rig.url, if fault == Fault::Missing { ABSENT } else { "" });
        Ok(Some(self.0.aws(Some(fault)).sqs_queue(&SqsQueue { url })))
    }

    async fn send(&mut self, jobs: u64) -> Result<()> {
        self.0.rig.account.send(&self.0.rig.url, 0..jobs).await
    }

    async fn take(&mut self, jobs: u64) -> Result<()> {
        self.1.extend(self.0.rig.account.receive(&self.0.rig.url, jobs as usize).await?);
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        self.0.rig.account.delete(&self.0.rig.url, &std::mem::take(&mut self.1)).await
    }
}

struct Fleets {
    ways: Ways,
    scheduler: Option<Arc<Mutex<Scheduler>>>,
}

impl Fleets {
    fn spot_fleet(&self) -> Option<SpotFleetRequest> {
        self.ways.rig.config("").backends["jobs"].fleet.as_any().downcast_ref().cloned()
    }

    fn fleet(&self, fault: Option<Fault>) -> Arc<dyn Fleet> {
        let aws = self.ways.aws(fault);
        let ec2 = headcount_ec2::Ec2::new(&aws);
        let config = self.ways.rig.config("");
        let settings = config.backends["jobs"].fleet.as_any();
        if fault != Some(Fault::Missing) {
            crate::rig::fleet(&aws, &ec2, settings)
        } else if let Some(service) = settings.downcast_ref::<EcsFleet>() {
            aws.ecs(&EcsFleet { service: ABSENT.to_owned(), ..service.clone() })
        } else if self.spot_fleet().is_some() {
            ec2.spot_fleet(&SpotFleetRequest { id: ABSENT.to_owned() })
        } else {
            ec2.asg(&AsgFleet { name: ABSENT.to_owned() })
        }
    }

    /// A Spot Fleet's instances above its target run on until the engine names them, so this plays the engine's part.
    async fn spot_instances(&self, id: &str) -> Result<BTreeSet<String>> {
        let ec2 = self.ways.rig.account.ec2.client();
        let fleets = ec2.describe_spot_fleet_requests().spot_fleet_request_ids(id).send().await?;
        let target =
            fleets.spot_fleet_request_configs()[0].spot_fleet_request_config().and_then(|it| it.target_capacity);
        let active = ec2.describe_spot_fleet_instances().spot_fleet_request_id(id).send().await?;
        let mut ids =
            Vec::from_iter(active.active_instances().iter().filter_map(|instance| instance.instance_id.clone()));
        for id in ids.split_off(ids.len().min(target.unwrap() as usize)) {
            ec2.terminate_instances().instance_ids(id).send().await?;
        }
        Ok(ids.into_iter().collect())
    }
}

#[async_trait(?Send)]
impl FleetDriver for Fleets {
    async fn connect(&self) -> Result<Arc<dyn Fleet>> {
        Ok(self.fleet(None))
    }

    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Fleet>>> {
        Ok(Some(self.fleet(Some(fault))))
    }

    async fn running(&self) -> Result<BTreeSet<String>> {
        match (self.spot_fleet(), &self.scheduler) {
            (_, Some(scheduler)) => Ok(scheduler.lock().unwrap().running_once_unprotected()),
            (Some(fleet), _) => self.spot_instances(&fleet.id).await,
            _ => Ok(self.ways.rig.instances().await.into_iter().collect()),
        }
    }

    fn victims(&self) -> Victims {
        Victims::Named
    }

    fn replaces(&self) -> bool {
        self.spot_fleet().is_none()
    }
}

async fn check(rig: Rig, scheduler: Option<Arc<Mutex<Scheduler>>>) -> Result<()> {
    // moto crashes where AWS says that it has no such thing.
    rig.proxy.intercept(|call| {
        let names = |text: &str| String::from_utf8_lossy(&call.body).contains(text);
        match call.action.as_str() {
            "TerminateInstanceInAutoScalingGroup" if names("0000dead") => Some(invalid("Instance Id not found")),
            "SetDesiredCapacity" if names(ABSENT) => Some(invalid("AutoScalingGroup name not found")),
            "ModifySpotFleetRequest" if names(ABSENT) => {
                Some(aws::Fault::Refuse("InvalidSpotFleetRequestId.NotFound", String::new()))
            }
            _ => None,
        }
    });
    check_fleet(Fleets { ways: Ways::new(rig), scheduler }).await
}

#[tokio::test]
async fn sqs() -> Result<()> {
    check_queue(Sqs(Ways::new(Rig::bare().await), Vec::new())).await
}

#[tokio::test]
async fn auto_scaling() -> Result<()> {
    check(Rig::with_group(0).await, None).await
}

#[tokio::test]
async fn spot_fleet() -> Result<()> {
    check(with_spot_fleet(0).await, None).await
}

#[tokio::test]
async fn ecs() -> Result<()> {
    let (rig, scheduler) = with_tasks(0).await;
    check(rig, Some(scheduler)).await
}
