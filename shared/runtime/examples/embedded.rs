//! Headcount as a background task of your own program: two RabbitMQ queues scale two process types of a Heroku app.
//!
//! Set `RABBIT_PASSWORD` and `HEROKU_API_KEY`, and put your own server and app in `embedded.toml`.

use headcount_runtime::{Config, Connector, Daemon};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = Config::parse(include_str!("embedded.toml"))?;
    let headcount = Daemon::start(Connector::new(), &config).await?;

    // Your program's own work goes here.
    tokio::signal::ctrl_c().await?;

    headcount.stop().await;
    Ok(())
}
