//! The configuration in force: replacing it, and handing back the fleets that it no longer steers.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use headcount_core::spec::Pool;
use headcount_core::{Failure, FailureKind};
use headcount_engine::{Connected, GROUPS_AT_ONCE, timed};
use headcount_runtime::Config;
use serde::{Deserialize, Serialize};
use toml::Table;

use crate::source::ConfigFile;
use crate::{Stack, admission};

/// A run that began under the old configuration may take a fleet back until it ends, so a fleet is handed back again
/// after this long.
const LONGEST_RUN_S: i64 = 58;

#[derive(Debug, Clone)]
pub(crate) struct InForce {
    pub toml: Option<String>,
    notes: Option<Notes>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Notes {
    /// Makes every change differ from the last, so that a deploy and the scaler cannot overwrite each other.
    revision: u64,
    file: Option<ConfigFile>,
    leaving: Vec<Leaving>,
}

/// Just what leaving needs, so that deleting a large stack does not outgrow the item.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Leaving {
    pool: String,
    fleet: String,
    since: i64,
    settings: Table,
}

impl InForce {
    pub async fn read(stack: &Stack) -> Result<Self, Failure> {
        let (toml, notes) = timed(stack.stored.read_with_notes()).await?;
        Ok(Self { toml, notes })
    }

    /// The file that the configuration follows.
    pub fn file(&self) -> Option<&ConfigFile> {
        self.notes.as_ref()?.file.as_ref()
    }

    /// Puts `toml` in force if its new queues and fleets pass their checks. `None` steers nothing.
    pub async fn replace(
        &mut self,
        stack: &Stack,
        toml: Option<String>,
        file: Option<ConfigFile>,
    ) -> Result<(), Failure> {
        if toml == self.toml && file.as_ref() == self.file() {
            return Ok(());
        }
        let parse =
            |toml: &Option<String>| toml.as_deref().map(Config::parse_stored).transpose().map_err(Failure::refused);
        let old = parse(&self.toml)?;
        let new = parse(&toml)?;
        if let Some(new) = &new {
            admission::check(&stack.connect(new).await?, new, old.as_ref(), &stack.id).await?;
        }
        let kept: BTreeSet<String> = steered(&new).map(|pool| pool.fleet.identity.clone()).collect();
        let mut notes = Notes { file, ..self.notes.clone().unwrap_or_default() };
        notes.leaving.retain(|leaving| !kept.contains(&leaving.fleet));
        let written: Table = self.toml.as_deref().unwrap_or_default().parse().map_err(Failure::refused)?;
        for pool in steered(&old).filter(|pool| !kept.contains(&pool.fleet.identity)) {
            let setting = |key: &str| Some((key.to_owned(), written["pools"][&pool.name].get(key)?.clone()));
            notes.leaving.push(Leaving {
                pool: pool.name.clone(),
                fleet: pool.fleet.identity.clone(),
                since: stack.clock.now().as_second(),
                settings: ["fleet", "workers"].into_iter().filter_map(setting).collect(),
            });
        }
        self.store(stack, toml, notes).await?;
        tracing::info!(pools = new.map_or(0, |new| new.pools.len()), "a new configuration is in force");
        Ok(())
    }

    /// Undoes what was set on the fleets that are no longer steered. It must be repeated after an error, which is
    /// `NotYet` if all that is left is to wait for workers that the drain hook holds.
    pub async fn hand_back(&mut self, stack: &Stack) -> Result<(), Failure> {
        let Some(notes) = self.notes.clone() else { return Ok(()) };
        let now = stack.clock.now().as_second();
        let leaves = stream::iter(notes.leaving.clone()).map(|leaving| leave(stack, leaving));
        let results: Vec<Result<(), Failure>> = leaves.buffered(GROUPS_AT_ONCE).collect().await;
        let mut leaving = Vec::new();
        for (fleet, result) in notes.leaving.iter().zip(&results) {
            if result.is_err() || now - fleet.since < LONGEST_RUN_S {
                leaving.push(fleet.clone());
            }
        }
        if leaving != notes.leaving {
            self.store(stack, self.toml.clone(), Notes { leaving, ..notes }).await?;
        }
        let failures = results.into_iter().filter_map(Result::err);
        // A real failure comes before a wait.
        failures.min_by_key(|failure| failure.kind == FailureKind::NotYet).map_or(Ok(()), Err)
    }

    async fn store(&mut self, stack: &Stack, toml: Option<String>, mut notes: Notes) -> Result<(), Failure> {
        notes.revision += 1;
        if !timed(stack.stored.swap(self.notes.as_ref(), toml.as_deref(), &notes)).await? {
            return Err(Failure::new(FailureKind::Throttled, "another run changed the configuration first"));
        }
        *self = Self { toml, notes: Some(notes) };
        Ok(())
    }
}

fn steered(config: &Option<Config>) -> impl Iterator<Item = &Pool> {
    config.iter().flat_map(|config| config.pools.values()).filter(|pool| !pool.dry_run)
}

async fn leave(stack: &Stack, Leaving { pool, fleet, settings, .. }: Leaving) -> Result<(), Failure> {
    // A pool must name a queue, but none is read.
    let settings = settings.into_iter().chain(toml::toml! { queues = [{ kind = "sqs", url = "unused" }] });
    let pools = Table::from_iter([(pool, Table::from_iter(settings).into())]);
    let state = format!("dynamodb://{}", stack.table);
    let written = toml::toml! { state = state pools = pools }.to_string();
    let config = Config::parse_stored(&written).map_err(Failure::refused)?;
    let left = async {
        let engine = stack.connect(&config).await?;
        for connected in engine.pools() {
            for outcome in engine.leave(&Connected { queues: Vec::new(), ..connected.clone() }).await? {
                tracing::info!(pool = connected.pool.name, "handing back {fleet}: {outcome}");
            }
        }
        Ok::<_, Failure>(())
    };
    let has_lasting_settings = config.pools.values().any(|pool| pool.fleet.abilities.has_lasting_settings);
    match left.await {
        // On other fleets only the owner's mark lasts, and their permissions and secrets may have gone with the pool.
        Err(failure) if !has_lasting_settings && matches!(failure.kind, FailureKind::Denied | FailureKind::Refused) => {
            tracing::warn!(error = %failure, "{fleet} can no longer be reached, and is left as it is; remove any owner mark by hand");
            Ok(())
        }
        left => left.map_err(|failure| failure.after(format_args!("{fleet} was not handed back: "))),
    }
}
