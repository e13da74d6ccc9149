//! The agent's one loop: hear from the machine, the store and the work, then steer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use headcount_protocol::time::since;
use headcount_store::Clock;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::host::SPOT_NOTICE;
use crate::link::{Link, Situation};
use crate::{Host, HostState, Intake, Lifecycle, Membership, Orders, Work};

const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// Jobs are handed back at the first look within this time of the machine's end.
const EVACUATION_TIME: Duration = Duration::from_secs(20);

pub struct Agent {
    pub clock: Arc<dyn Clock>,
    pub host: Arc<dyn Host>,
    /// `None` runs it on its own.
    pub pool: Option<Membership>,
    /// For the jitter of retries.
    pub seed: u64,
}

impl Agent {
    /// Drives `work` until `shutdown` has come and nothing is left running.
    pub async fn run(self, mut work: impl Work, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { clock, host, mut pool, seed } = self;
        let mut machine = host.look().await;
        let mut looks = pin!(stream::repeat(()).then(|()| async {
            tokio::time::sleep(POLL_INTERVAL).await;
            host.look().await
        }));
        let mut shutdown = pin!(shutdown);
        let mut exiting = false;
        let mut link: Option<Link> = None;
        let mut announced = None;
        let mut countdown = SpotCountdown::default();
        loop {
            let now = clock.now();
            // Time in a warm pool is no part of the boot time, so the first report waits.
            if machine.lifecycle != Lifecycle::Warm {
                link = link.or_else(|| pool.take().map(|pool| Link::new(pool, now, seed)));
            }
            let stopping = stop_cause(machine, exiting);
            let intake = match stopping {
                Some(_) => Intake::Stopping,
                None => link.as_ref().map_or(Intake::Open, Link::intake),
            };
            if announced != Some((intake, stopping)) {
                announced = Some((intake, stopping));
                announce(intake, stopping);
            }
            let evacuate = countdown.left(machine.ends_at, now).is_some_and(|left| left <= EVACUATION_TIME);
            let hurry = exiting || machine.ends_at.is_some();
            let steered = work.steer(&Orders { intake, evacuate, hurry, now, link: link.as_ref() });

            if steered.is_err() || (exiting && work.may_exit()) {
                if let Some(link) = &mut link {
                    link.sign_off(&mut work, now, machine.exempt).await;
                }
                return steered;
            }
            if let Some(link) = &mut link {
                link.steer(&Situation { work: &work, now, exempt: machine.exempt, stopping: stopping.is_some() });
            }

            tokio::select! {
                biased;
                () = &mut shutdown, if !exiting => exiting = true,
                Some(seen) = looks.next() => machine = seen,
                Some(()) = async { link.as_mut()?.progress().await; Some(()) } => {}
                () = work.progress() => {}
            }
        }
    }
}

/// The time to a Spot interruption. The wall clock is read once for each notice, so setting it moves nothing.
#[derive(Default)]
struct SpotCountdown(Option<(Timestamp, Instant)>);

impl SpotCountdown {
    fn left(&mut self, ends_at: Option<Timestamp>, now: Timestamp) -> Option<Duration> {
        self.0.take_if(|(noticed, _)| Some(*noticed) != ends_at);
        let ends_at = ends_at?;
        // No notice is longer, whatever a clock that is behind makes of it.
        let (_, end) = self.0.get_or_insert_with(|| (ends_at, Instant::now() + since(now, ends_at).min(SPOT_NOTICE)));
        Some(end.saturating_duration_since(Instant::now()))
    }
}

fn stop_cause(machine: HostState, exiting: bool) -> Option<&'static str> {
    match machine.lifecycle {
        _ if machine.ends_at.is_some() => Some("a Spot interruption is coming"),
        _ if exiting => Some("the agent was told to stop"),
        Lifecycle::Warm => Some("the instance is in a warm pool"),
        Lifecycle::Out => Some("the instance is leaving service"),
        Lifecycle::InService => None,
    }
}

fn announce(intake: Intake, stopping: Option<&str>) {
    match intake {
        Intake::Undecided => tracing::info!("waiting for this worker's record and its pool's terms"),
        Intake::Open => tracing::info!("taking jobs"),
        Intake::Draining => tracing::info!("taking no more jobs: this worker is draining"),
        Intake::Stopping => tracing::info!("taking no more jobs: {}", stopping.unwrap_or_default()),
    }
}
