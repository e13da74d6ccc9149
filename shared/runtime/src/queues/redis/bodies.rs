//! Reads jobs' bodies, in pages, within a budget for each reading.
//!
//! A body can be larger than a whole connection may take, which closes it. So a reading takes its counts first.

use headcount_core::Failure;
use redis::{FromRedisValue, Pipeline};

use super::server::{CONNECTION_BYTES, Session};

/// The rest of the connection's bytes are for a page that turns out larger than those before it.
const BUDGET: usize = CONNECTION_BYTES / 2;
const MAX_ENTRIES: usize = 10_000;
const MAX_PAGE_SIZE: usize = 500;
const PAGE_GROWTH: usize = 4;

/// Why a count is only a lower bound.
pub fn too_many(what: &str) -> String {
    format!("{what} are too many or too large to look through in full")
}

/// Asks for bodies. `None` if the budget is spent, or the reply is too large.
pub async fn query<T: FromRedisValue>(session: &mut Session, commands: &Pipeline) -> Result<Option<T>, Failure> {
    if session.received() >= BUDGET {
        return Ok(None);
    }
    match session.query(commands).await {
        Err(_) if session.received() >= CONNECTION_BYTES => Ok(None),
        result => result.map(Some),
    }
}

/// Sizes the pages of one list, set or stream. They start small, as nothing tells how large an entry is.
pub struct Pager {
    /// How many entries to ask for next.
    pub size: usize,
    asked: usize,
}

impl Pager {
    pub fn new() -> Self {
        Self { size: 1, asked: 0 }
    }

    /// As [`query`], for a command that asks for [`Self::size`] entries.
    pub async fn next<T: FromRedisValue>(
        &mut self,
        session: &mut Session,
        command: &Pipeline,
    ) -> Result<Option<T>, Failure> {
        if self.asked >= MAX_ENTRIES {
            return Ok(None);
        }
        let before = session.received();
        let page: Option<(T,)> = query(session, command).await?;
        let entry_bytes = (session.received() - before).div_ceil(self.size).max(1);
        let affordable = BUDGET.saturating_sub(session.received()) / entry_bytes;
        self.asked += self.size;
        self.size = (self.size * PAGE_GROWTH).min(affordable).clamp(1, MAX_PAGE_SIZE);
        Ok(page.map(|(page,)| page))
    }
}
