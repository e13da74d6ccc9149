//! One process type of a Heroku app.

mod api;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use headcount_config::{Address, FleetSettings, NameChecks, Pem, Secret};
use headcount_core::spec::{Pool, Problems};
use headcount_core::time::Friendly;
use headcount_core::{Failure, FleetReading, Victims, Worker, WorkerState};
use headcount_engine::{Advice, Fleet, FleetExtras};
use headcount_store::lock;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{in_number_order, worker};
use crate::failures::{no_such_worker, short};
use crate::{Context, FleetBackend};
use api::{Api, App, Dyno, Formation};

/// From SIGTERM to SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// One process type of a Heroku app.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HerokuFleet {
    /// The app's name.
    pub app: String,
    /// The process type, as in the Procfile.
    pub process: String,
    /// A token that may scale the app.
    pub api_key: Secret,
    /// The Platform API's address, in place of "https://api.heroku.com".
    pub api_url: Option<Address>,
    /// A private CA or the server's own certificate, trusted in place of the system's CAs.
    pub ca_file: Option<Pem>,
}

impl FleetSettings for HerokuFleet {
    fn identity(&self) -> String {
        format!("{}/{}", self.app, self.process)
    }

    fn canonical(&self) -> String {
        self.identity().to_lowercase()
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_plain_name("app", &self.app, "-");
        problems.check_plain_name("process", &self.process, "-_");
        if let Some(url) = &self.api_url {
            url.check_http("api_url", "api.heroku.com", problems);
        }
    }
}

#[async_trait]
impl FleetBackend for HerokuFleet {
    async fn connect(&self, _pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        Ok(Arc::new(Heroku { api: Api::new(self, context), seen: Mutex::default() }))
    }
}

struct Heroku {
    api: Api,
    /// The quantity on which the latest decision rests.
    seen: Mutex<Option<u32>>,
}

impl Heroku {
    fn formation<'a>(&self, read: &'a App) -> Result<&'a Formation, Failure> {
        let HerokuFleet { app, process, .. } = &self.api.settings;
        read.formations.iter().find(|formation| formation.process == *process).ok_or_else(|| {
            let known: Vec<&str> = read.formations.iter().map(|formation| formation.process.as_str()).collect();
            let known = short(&format!("{known:?}"));
            Failure::missing(format!("the Heroku app {app} has no process type {process:?}; use one of {known}"))
        })
    }

    fn number(&self, dyno: &str) -> Option<u32> {
        dyno.strip_prefix(&self.api.settings.process)?.strip_prefix('.')?.parse().ok()
    }

    async fn set(&self, quantity: u32) -> Result<(), Failure> {
        self.api.set_quantity(quantity).await?;
        *lock(&self.seen) = Some(quantity);
        Ok(())
    }
}

fn as_worker(dyno: &Dyno) -> Worker {
    let state = if dyno.state == "up" { WorkerState::InService } else { WorkerState::Booting };
    // Heroku restarts a dyno that has crashed, but waits longer each time, up to hours.
    let trouble = (dyno.state == "crashed").then(|| "crashed".to_owned());
    // Sidekiq gives the dyno's name. Its host name is its id, with a prefix in a Private Space.
    let host_names = dyno.id.iter().flat_map(|id| [id.clone(), format!("dyno-{id}")]).collect();
    Worker { trouble, host_names, ..worker(&dyno.name, state, dyno.created_at) }
}

fn allows_one_dyno(formation: &Formation) -> bool {
    ["eco", "basic"].contains(&formation.size.to_lowercase().as_str())
}

#[async_trait]
impl Fleet for Heroku {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let app = self.api.app().await?;
        let formation = self.formation(&app)?;
        *lock(&self.seen) = Some(formation.quantity);
        let dynos: Vec<&Dyno> = app.dynos.iter().filter(|dyno| dyno.process == formation.process).collect();
        let listed = dynos.iter().copied().map(as_worker).collect();
        // Dynos of the Fir generation have no numbers, and so no known order.
        let (victims, workers) = match dynos.iter().all(|dyno| self.number(&dyno.name).is_some()) {
            true => (Victims::Last, in_number_order(&format!("{}.", formation.process), 1, formation.quantity, listed)),
            false => (Victims::Any, listed),
        };
        let max = allows_one_dyno(formation).then_some(1);
        Ok(FleetReading {
            desired: formation.quantity,
            max,
            workers,
            victims,
            grace_period: Some(GRACE_PERIOD),
            ..FleetReading::default()
        })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        // A reading is reused for a while, in which somebody may have added dynos that "growth" would now cut off.
        let now = self.api.quantity().await.map_err(Failure::unsent)?;
        let seen = *lock(&self.seen);
        if to < now && seen.is_some_and(|seen| seen < now) {
            self.api.forget_reading().await;
            return Err(Failure::not_yet(format!("the quantity has been raised to {now} since it was read")));
        }
        self.set(to).await
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        let quantity = self.api.quantity().await.map_err(Failure::unsent)?;
        match self.number(worker).filter(|number| (1..=quantity).contains(number)) {
            None => Err(no_such_worker(worker)),
            Some(_) if !shrink => self.api.restart(worker).await,
            Some(number) if number == quantity => self.set(quantity - 1).await,
            Some(_) => Err(Failure::refused(format!("Heroku would remove dyno {quantity} first, and not {worker}"))),
        }
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        let Ok(app) = self.api.app().await else { return Vec::new() };
        let Ok(formation) = self.formation(&app) else { return Vec::new() };
        let process = &formation.process;
        let life = self.api.reading_ttl();
        let mut advice = Vec::new();
        if allows_one_dyno(formation) && pool.max.0 > 1 {
            advice.push(Advice::warning(
                format!("{process} runs on {} dynos, of which Heroku allows one", formation.size),
                "move it to Standard dynos, or set max = 1",
            ));
        }
        if process == "web" {
            advice.push(Advice::warning("the pool scales the app's web dynos", "name the workers' process type"));
        }
        if let Some(dyno) = app.dynos.iter().find(|dyno| dyno.process == *process && dyno.state == "crashed") {
            advice.push(Advice::warning(format!("{} has crashed", dyno.name), "see `heroku logs`"));
        }
        if life > pool.interval {
            advice.push(Advice::warning(
                format!("to keep within the account's rate limit, the app's dynos are read every {}", Friendly(life)),
                "give some apps a key of another account, or lengthen the interval",
            ));
        }
        advice
    }
}
