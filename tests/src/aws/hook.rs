//! An instance that the drain hook holds. moto has no such wait, so a [`Proxy`] writes it into the replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use headcount_protocol::{Drain, Phase, Report, Swap};
use headcount_store::AgentBook;
use headcount_testbed::Moto;
use jiff::Timestamp;

use super::{Account, Fault, Proxy, REGION, query_result};

/// It plays the instance's agent too.
pub struct HeldInstance {
    pub id: String,
    agents: AgentBook,
    key: String,
}

impl HeldInstance {
    /// Shows the group's first instance as `Terminating:Wait` until its lifecycle action is completed.
    pub async fn in_group(account: &Account, group: &str, table: &str, proxy: &Proxy) -> Result<Self> {
        let id = account.instance_ids(group).await?.into_iter().next().context("the group is empty")?;
        let completed = Arc::new(AtomicBool::new(false));
        let held = id.clone();
        proxy.intercept(move |call| match call.action.as_str() {
            "DescribeAutoScalingGroups" => {
                let (held, completed) = (held.clone(), Arc::clone(&completed));
                Some(Fault::edit(move |xml| {
                    let Some((before, after)) = xml.split_once(&held) else { return xml };
                    let state = if completed.load(Relaxed) { ">Terminating:Proceed<" } else { ">Terminating:Wait<" };
                    format!("{before}{held}{}", after.replacen(">InService<", state, 1))
                }))
            }
            action @ ("RecordLifecycleActionHeartbeat" | "CompleteLifecycleAction") => {
                completed.fetch_or(action == "CompleteLifecycleAction", Relaxed);
                Some(Fault::Reply(query_result(action, "")))
            }
            _ => None,
        });
        let key = format!("arn:aws:ec2:{REGION}:{}:instance/{id}", Moto::ACCOUNT);
        Ok(Self { id, agents: AgentBook(account.aws.store(table)), key })
    }

    /// Returns the drain that the agent finds.
    pub async fn report_busy(&self, at: Timestamp) -> Result<Option<Drain>> {
        Ok(self.agents.report(&self.key, &Report { at, slots: 1, busy: Some(1), ..Report::default() }).await?.drain)
    }

    /// The job ends, and the agent confirms its drain.
    pub async fn finish_job(&self, at: Timestamp) -> Result<()> {
        let report = Report { at, slots: 1, busy: Some(0), ..Report::default() };
        let asked = self.agents.report(&self.key, &report).await?.drain.context("no drain was asked for")?;
        let confirm = Swap { from: Some(asked), to: Some(Drain { phase: Phase::Confirmed, ..asked }) };
        ensure!(self.agents.swap(&self.key, confirm).await?.0, "the drain has changed");
        Ok(())
    }
}
