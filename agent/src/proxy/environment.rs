//! The variables that lead a worker to the proxy.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use super::{Access, Sqs};

const JAVASCRIPT: [&str; 9] = ["node", "nodejs", "npm", "npx", "pnpm", "yarn", "bun", "deno", "tsx"];

pub fn worker_variables(command: &[OsString], sqs: &Sqs, access: &Access) -> Vec<(String, String)> {
    let mut variables = vec![("AWS_ENDPOINT_URL_SQS".to_owned(), access.endpoint())];
    // An HTTP proxy could not reach this one, and would learn its secret.
    if env::vars_os().any(|(name, _)| name.eq_ignore_ascii_case("http_proxy") || name.eq_ignore_ascii_case("all_proxy"))
    {
        let listed = env::var("no_proxy").or_else(|_| env::var("NO_PROXY")).ok().filter(|hosts| !hosts.is_empty());
        let hosts = match listed {
            Some(hosts) if hosts == "*" => hosts,
            Some(hosts) => format!("{hosts},{}", access.address.ip()),
            None => access.address.ip().to_string(),
        };
        variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name.to_owned(), hosts.clone())));
    }
    let program = command.first().and_then(|program| Path::new(program).file_name()?.to_str());
    if program.is_some_and(|program| JAVASCRIPT.contains(&program)) {
        variables.extend(local_queue_urls(sqs, access));
    }
    variables
}

/// Unless its code names an endpoint, the JavaScript SDK calls the host of the queue's URL. Other workers keep the real
/// URL, as some read the region from it.
fn local_queue_urls(sqs: &Sqs, access: &Access) -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| {
        let (name, url) = (name.into_string().ok()?, value.into_string().ok()?);
        let queue = sqs.queues.iter().find(|queue| url.starts_with("http") && queue.is_at(&url))?;
        tracing::info!("the worker's {name} is the queue's URL on the proxy");
        Some((name, access.local_url(&queue.url)))
    })
}
