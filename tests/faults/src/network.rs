//! Calls that are slow, throttled, lost, or that time out and take effect all the same.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headcount_core::{Failure, FailureKind};
use headcount_store::{Item, Store, Update, Updated};
use tokio::time::sleep;

use crate::Handshake;
use crate::cloud::{Cloud, World};
use crate::worker::Machine;

/// The product assumes that a call lands within two minutes or never.
const LATEST_LANDING_S: f64 = 110.0;

impl World {
    /// The effect happens in a task of its own: a request that has been sent lands even if its sender has crashed.
    pub async fn call<T: Send + 'static>(
        &self,
        effect: impl FnOnce(&mut Cloud) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (failure, delay) = {
            let mut cloud = self.lock();
            let rate = cloud.failure_rate / 3.0;
            if cloud.fault("throttled call", rate) {
                (Some(FailureKind::Throttled), None)
            } else if cloud.fault("lost call", rate) {
                (Some(FailureKind::Uncertain), None)
            } else if cloud.fault("call that timed out yet took effect", rate) {
                let latest = if cloud.fault("call that landed very late", 0.1) { LATEST_LANDING_S } else { 10.0 };
                (Some(FailureKind::Uncertain), Some(cloud.between(0.0, latest)))
            } else {
                (None, Some(cloud.between(0.01, 0.1)))
            }
        };
        let world = self.clone();
        let landing = delay.map(|delay| {
            tokio::spawn(async move {
                sleep(delay).await;
                effect(&mut world.lock())
            })
        });
        match (failure, landing) {
            (None, Some(landing)) => landing.await.expect("effects do not panic"),
            (kind, _) => {
                sleep(Duration::from_millis(500)).await;
                Err(Failure::new(kind.unwrap_or(FailureKind::Uncertain), "injected fault"))
            }
        }
    }
}

/// The store as the scaler or one agent reaches it.
pub struct RemoteStore {
    pub world: World,
    pub agent: Option<Machine>,
}

impl RemoteStore {
    async fn call<T: Send + 'static>(
        &self,
        effect: impl FnOnce(&mut BTreeMap<String, Item>) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        if let Some(machine) = &self.agent
            && machine.instance(&mut self.world.lock()).is_none_or(|instance| instance.is_cut_off())
        {
            return Err(Failure::uncertain("cut off"));
        }
        let store = Arc::clone(&self.world.store);
        self.world.call(move |_| Ok(effect(&mut store.items()))).await
    }
}

#[async_trait]
impl Store for RemoteStore {
    async fn get(&self, keys: &[String]) -> Result<Vec<Item>, Failure> {
        let keys = keys.to_vec();
        self.call(move |items| keys.iter().map(|key| items.get(key).cloned().unwrap_or_default()).collect()).await
    }

    async fn update(&self, key: &str, update: &Update) -> Result<Updated, Failure> {
        let (key, mut update, off) = (
            key.to_owned(),
            update.clone(),
            self.world.handshake == Handshake::Off && self.world.scenario.mode.has_agents(),
        );
        for (_, value) in update.set.iter_mut().filter(|(field, _)| off && field == "drain") {
            *value = value.take().map(|drain| drain.replace("asked", "confirmed"));
        }
        let deaf = off && self.agent.is_some();
        self.call(move |items| {
            let item = items.entry(key).or_default();
            let (applied, mut item) = (update.apply(item), item.clone());
            item.retain(|field, _| !(deaf && field == "drain"));
            Updated { applied, item }
        })
        .await
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        let key = key.to_owned();
        self.call(move |items| drop(items.remove(&key))).await
    }
}
