//! The server's connections, which show a worker that says nothing.

use redis::pipe;

use super::{RedisQueue, Session};

pub struct Client {
    pub name: String,
    /// Its latest command, in lower case.
    pub command: String,
    pub idle_seconds: u64,
}

/// Those in the queue's database. `None` where the server will not list them.
pub async fn list(session: &mut Session, settings: &RedisQueue) -> Option<Vec<Client>> {
    let (lines,): (String,) = session.query(pipe().cmd("CLIENT").arg("LIST")).await.ok()?;
    let database = settings.database().unwrap_or_default().to_string();
    let client = |line: &str| {
        let field = |name: &str| line.split(' ').find_map(|pair| pair.strip_prefix(name));
        field("db=").filter(|number| *number == database)?;
        Some(Client {
            name: field("name=")?.to_owned(),
            command: field("cmd=")?.to_lowercase(),
            idle_seconds: field("idle=")?.parse().ok()?,
        })
    };
    // Our own connection is among them, so a list with none is not to be believed.
    Some(lines.lines().filter_map(client).collect::<Vec<_>>()).filter(|clients| !clients.is_empty())
}
