//! Heroku's Platform API, within the rate limit that all of an account's apps share.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use headcount_core::{Failure, FailureKind, Timestamp};
use headcount_store::lock;
use http::{Method, StatusCode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::Instant;
use url::Url;

use super::HerokuFleet;
use crate::context::Context;
use crate::fleets::check_listed;
use crate::web::{Call, Reply, Route, Web, below};

/// An account regains 75 calls a minute. An app's reading takes two, so one reading in this time leaves 15 for writes.
const READING_INTERVAL: Duration = Duration::from_secs(2);
/// Time enough to regain the calls for a few ticks.
const RATE_LIMIT_BACKOFF: Duration = Duration::from_secs(20);
const MAX_PAGES: usize = 20;

#[derive(Deserialize)]
pub struct Formation {
    #[serde(rename = "type")]
    pub process: String,
    pub quantity: u32,
    #[serde(default)]
    pub size: String,
}

#[derive(Deserialize)]
pub struct Dyno {
    pub id: Option<String>,
    #[serde(rename = "type")]
    pub process: String,
    pub name: String,
    pub state: String,
    pub created_at: Option<Timestamp>,
}

/// One reading of an app, which serves the pools of all its process types.
pub struct App {
    pub formations: Vec<Formation>,
    pub dynos: Vec<Dyno>,
}

#[derive(Default)]
struct Account {
    apps: BTreeSet<String>,
    backoff_until: Option<Instant>,
}

struct Reading {
    at: Instant,
    app: Result<Arc<App>, Failure>,
}

pub struct Api {
    pub settings: HerokuFleet,
    web: Web,
    app_url: Url,
    account: Arc<Mutex<Account>>,
    last: Arc<tokio::sync::Mutex<Option<Reading>>>,
}

impl Api {
    pub fn new(settings: &HerokuFleet, context: &Context) -> Self {
        let heroku = || Url::parse("https://api.heroku.com").expect("a constant");
        let base = settings.api_url.as_ref().map_or_else(heroku, |address| address.url().clone());
        let account_key = format!("{base} {}", settings.api_key);
        let account: Arc<Mutex<Account>> = context.shared(account_key.clone());
        lock(&account).apps.insert(settings.app.clone());
        Self {
            settings: settings.clone(),
            web: Web::new("Heroku", Route::trusting(&settings.ca_file), context),
            app_url: below(&base, ["apps", &settings.app]),
            account,
            last: context.shared(format!("{account_key} {}", settings.app)),
        }
    }

    /// How long a reading of the app is reused.
    pub fn reading_ttl(&self) -> Duration {
        READING_INTERVAL * lock(&self.account).apps.len() as u32
    }

    pub async fn app(&self) -> Result<Arc<App>, Failure> {
        let mut last = self.last.lock().await;
        if let Some(reading) = last.as_ref().filter(|reading| reading.at.elapsed() < self.reading_ttl()) {
            return reading.app.clone();
        }
        let at = Instant::now();
        let lists = futures::try_join!(self.list("formation"), self.list("dynos"));
        let app = lists.map(|(formations, dynos)| Arc::new(App { formations, dynos }));
        *last = Some(Reading { at, app: app.clone() });
        app
    }

    /// The process type's quantity at this moment.
    pub async fn quantity(&self) -> Result<u32, Failure> {
        let call = self.call(Method::GET, &["formation", &self.settings.process]);
        Ok(self.send(call).await?.json::<Formation>()?.quantity)
    }

    pub async fn set_quantity(&self, quantity: u32) -> Result<(), Failure> {
        let call = self.call(Method::PATCH, &["formation", &self.settings.process]);
        self.write(call.json(&json!({ "quantity": quantity }))).await
    }

    pub async fn restart(&self, dyno: &str) -> Result<(), Failure> {
        self.write(self.call(Method::DELETE, &["dynos", dyno])).await
    }

    pub async fn forget_reading(&self) {
        *self.last.lock().await = None;
    }

    async fn write(&self, call: Call<'_>) -> Result<(), Failure> {
        let result = self.send(call).await.map(drop);
        if result.as_ref().err().is_none_or(Failure::may_have_taken_effect) {
            self.forget_reading().await;
        }
        result
    }

    async fn list<T: DeserializeOwned>(&self, what: &str) -> Result<Vec<T>, Failure> {
        let mut all = Vec::new();
        let mut range = "id ..; max=1000".to_owned();
        for _ in 0..MAX_PAGES {
            let reply = self.send(self.call(Method::GET, &[what]).header("range", &range)).await?;
            all.extend(reply.json::<Vec<T>>()?);
            check_listed("Heroku", all.len())?;
            match reply.header("next-range") {
                _ if reply.status != StatusCode::PARTIAL_CONTENT => return Ok(all),
                Some(next) => next.clone_into(&mut range),
                None => break,
            }
        }
        Err(Failure::uncertain(format!("Heroku's list of the {what} of {} has no end", self.settings.app)))
    }

    fn call(&self, method: Method, path: &[&str]) -> Call<'_> {
        let call = self.web.call(method, below(&self.app_url, path.iter().copied()));
        call.header("accept", "application/vnd.heroku+json; version=3")
    }

    async fn send(&self, call: Call<'_>) -> Result<Reply, Failure> {
        if lock(&self.account).backoff_until.is_some_and(|until| Instant::now() < until) {
            return Err(Failure::new(
                FailureKind::Throttled,
                "the Heroku account is over its rate limit, so calls wait",
            ));
        }
        let key = self.web.context.reveal(&self.settings.api_key).await?;
        let reply = call.authorized("Bearer ", key.expose_secret()).send().await?;
        if reply.status == StatusCode::TOO_MANY_REQUESTS {
            lock(&self.account).backoff_until = Some(Instant::now() + RATE_LIMIT_BACKOFF);
        }
        reply.ok()
    }
}
