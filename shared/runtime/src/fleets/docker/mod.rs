//! A Docker engine, and the two kinds of fleet that it can hold.
//!
//! It uses no client library. `bollard` reads a reply of any size, and its typed service spec would drop the fields
//! that it does not know from a Swarm update.

mod containers;
mod image;
mod settings;
mod swarm;

use headcount_config::{Address, Pem};
use headcount_core::Failure;
use http::Method;
use url::Url;

pub use containers::Containers;
pub use swarm::Swarm;

use crate::Context;
use crate::failures::short;
use crate::reply::below;
use crate::web::{Call, Route, Web};
pub use settings::{DockerFleet, SwarmFleet};

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const TLS_PORT: u16 = 2376;

/// An engine's API below one path: its root, or that of one version.
#[derive(Clone)]
struct Engine {
    web: Web,
    base: Url,
}

impl Engine {
    fn new(
        host: &Option<Address>,
        ca: &Option<Pem>,
        client_cert: &Option<Pem>,
        context: &Context,
    ) -> Result<Self, Failure> {
        let host = match (host, std::env::var("DOCKER_HOST")) {
            (Some(host), _) => Ok(host.clone()),
            (None, Ok(host)) if !host.is_empty() => Address::try_from(host),
            (None, _) => Address::try_from(DEFAULT_HOST.to_owned()),
        };
        let host = host.map_err(|problem| Failure::refused(format!("DOCKER_HOST: {problem}")))?;
        let mut route = Route { client_cert: client_cert.clone(), ..Route::trusting(ca) };
        let base = match host.url().scheme() {
            "unix" => {
                route.socket = host.url().to_file_path().ok().or_else(|| Some(host.url().path().into()));
                "http://localhost".to_owned()
            }
            "tcp" => {
                let tls = ca.is_some() || client_cert.is_some() || host.url().port() == Some(TLS_PORT);
                host.to_string().replacen("tcp", if tls { "https" } else { "http" }, 1)
            }
            "http" | "https" => host.to_string(),
            _ => return Err(Failure::refused(format!("Docker cannot be reached as {host}; use unix:// or tcp://"))),
        };
        Ok(Self { web: Web::new("Docker", route, context), base: Url::parse(&base).map_err(Failure::refused)? })
    }

    /// The engine's own version of the API. An older one could leave fields out of a spec that is sent back.
    async fn current(&self) -> Result<Self, Failure> {
        let reply =
            self.call(Method::GET, &["_ping"]).send().await.and_then(|reply| reply.ok()).map_err(Failure::unsent)?;
        let unversioned = || Failure::refused(format!("{} names no API version, so it is no engine", reply.source));
        let version = format!("v{}", short(reply.header("api-version").ok_or_else(unversioned)?));
        Ok(Self { web: self.web.clone(), base: below(&self.base, [version.as_str()]) })
    }

    fn call(&self, method: Method, path: &[&str]) -> Call<'_> {
        self.web.call(method, below(&self.base, path.iter().copied()))
    }
}
