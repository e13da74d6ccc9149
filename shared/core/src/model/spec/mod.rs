//! A pool's settings, checked. No vendor is named here: a queue or a fleet is known by what it is able to do.

mod backend;
mod check;
mod clock;
mod node_group;
mod pool;
mod problem;
mod profile;
mod rule;
mod schedule;
mod settings;
mod values;
mod week;
mod workers;

pub use backend::{FleetAbilities, FleetSpec, QueueAbilities, QueueSpec};
pub use check::{MAX_PERIODS, MAX_QUEUES_PER_POOL, MAX_SLOTS, MAX_WEIGHT, MAX_WORKERS_PER_POOL};
pub use clock::{ClockTime, Days, Zone};
pub(crate) use node_group::Prospect;
pub use node_group::{NodeGroup, Selector};
pub use pool::Pool;
pub use problem::{Problem, Problems, Step};
pub use profile::{Opening, Period, Profile};
pub use rule::*;
pub use schedule::{SizePeriod, SizeSchedule};
pub use settings::{Lane, PoolSettings, Release};
pub use values::{Bands, MAX_REGEXP_BYTES, MAX_SPAN_DAYS, Pattern, Span, number, some_word, word};
pub use week::{Hours, MINUTES_PER_WEEK, hidden_periods, period_at, period_at_minute};
pub use workers::WorkerMode;
