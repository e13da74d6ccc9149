//! The workers' image, which is pulled when the engine lacks it.

use std::sync::Arc;
use std::time::Duration;

use headcount_core::Failure;
use http::{Method, StatusCode};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::Engine;

const PULL_TIMEOUT: Duration = Duration::from_secs(1800);
/// How long a tick waits for a pull, which then goes on without it.
const PULL_WAIT: Duration = Duration::from_secs(6);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Progress {
    error_detail: Option<ErrorDetail>,
}

#[derive(Deserialize)]
struct ErrorDetail {
    message: String,
}

impl Engine {
    pub async fn has_image(&self, image: &str) -> Result<bool, Failure> {
        let path: Vec<&str> = ["images"].into_iter().chain(image.split('/')).chain(["json"]).collect();
        match self.call(Method::GET, &path).send().await? {
            reply if reply.status == StatusCode::NOT_FOUND => Ok(false),
            reply => reply.ok().map(|_| true),
        }
    }

    /// `pulling` is held for as long as a pull lasts, by whichever pool began it.
    pub async fn fetch_image(&self, image: &str, pulling: &Arc<Mutex<()>>) -> Result<(), Failure> {
        if self.has_image(image).await? {
            return Ok(());
        }
        let image = image.to_owned();
        let under_way = Failure::not_yet(format!("the image {image} is being pulled"));
        let Ok(turn) = Arc::clone(pulling).try_lock_owned() else { return Err(under_way) };
        let engine = self.clone();
        let pull = tokio::spawn(async move {
            let _turn = turn;
            pull(&engine, &image).await
        });
        tokio::time::timeout(PULL_WAIT, pull).await.map_err(|_| under_way)?.map_err(Failure::refused)?
    }
}

async fn pull(engine: &Engine, image: &str) -> Result<(), Failure> {
    // With no tag, every tag would be pulled.
    let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
    let reference = if has_tag { image.to_owned() } else { format!("{image}:latest") };
    let call = engine.call(Method::POST, &["images", "create"]).query("fromImage", &reference);
    let reply = call.within(PULL_TIMEOUT).send().await?.ok()?;
    // A pull that fails after it has begun says so only in its lines of progress.
    let mut lines = serde_json::Deserializer::from_slice(&reply.body).into_iter::<Progress>().map_while(Result::ok);
    match lines.find_map(|line| line.error_detail.map(|error| reply.redactor.quote(&error.message))) {
        Some(why) => Err(Failure::refused(format!("the image {image} cannot be pulled: {why}"))),
        None => Ok(()),
    }
}
