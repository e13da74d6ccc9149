//! One process type of a Heroku app.

mod api;
mod settings;

use std::sync::Mutex;

use async_trait::async_trait;
use headcount_core::spec::Pool;
use headcount_core::time::Friendly;
use headcount_core::{Failure, FleetReading, Victims, Worker, WorkerState};
use headcount_engine::{Advice, Fleet, FleetExtras};

use super::{in_number_order, worker};
use crate::context::{Context, locked};
use crate::failures::{no_such_worker, short};
use api::{Api, App, Dyno, Formation};
pub use settings::HerokuFleet;

pub struct Heroku {
    api: Api,
    /// The quantity on which the latest decision rests.
    seen: Mutex<Option<u32>>,
}

impl Heroku {
    pub fn new(settings: &HerokuFleet, context: &Context) -> Self {
        Self { api: Api::new(settings, context), seen: Mutex::default() }
    }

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
        *locked(&self.seen) = Some(quantity);
        Ok(())
    }
}

fn as_worker(dyno: &Dyno) -> Worker {
    let state = if dyno.state == "up" { WorkerState::InService } else { WorkerState::Booting };
    // Heroku restarts a dyno that has crashed, but waits longer each time, up to hours.
    let trouble = (dyno.state == "crashed").then(|| "crashed".to_owned());
    Worker { trouble, ..worker(&dyno.name, state, dyno.created_at) }
}

fn allows_one_dyno(formation: &Formation) -> bool {
    ["eco", "basic"].contains(&formation.size.to_lowercase().as_str())
}

#[async_trait]
impl Fleet for Heroku {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let app = self.api.app().await?;
        let formation = self.formation(&app)?;
        *locked(&self.seen) = Some(formation.quantity);
        let dynos: Vec<&Dyno> = app.dynos.iter().filter(|dyno| dyno.process == formation.process).collect();
        let listed = dynos.iter().copied().map(as_worker).collect();
        // Dynos of the Fir generation have no numbers, and so no known order.
        let (victims, workers) = match dynos.iter().all(|dyno| self.number(&dyno.name).is_some()) {
            true => (Victims::Last, in_number_order(&format!("{}.", formation.process), 1, formation.quantity, listed)),
            false => (Victims::Any, listed),
        };
        let max = allows_one_dyno(formation).then_some(1);
        Ok(FleetReading { desired: formation.quantity, max, workers, victims, ..FleetReading::default() })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        // A reading is reused for a while, in which somebody may have added dynos that "growth" would now cut off.
        let now = self.api.quantity().await.map_err(Failure::unsent)?;
        let seen = *locked(&self.seen);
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
