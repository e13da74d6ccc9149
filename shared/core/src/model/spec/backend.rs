//! All that is known of a pool's queues and fleet before they are read. Each back end's own module states it.

use serde::Deserialize;

use super::workers::WorkerMode;

#[derive(Debug, Clone)]
pub struct FleetSpec {
    /// As written in the file.
    pub kind: &'static str,
    /// Names the fleet, with its kind. Its state is stored under this.
    pub identity: String,
    pub abilities: FleetAbilities,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FleetAbilities {
    /// Lowering its size ends no worker by itself.
    pub keeps_excess: bool,
    /// A released worker's id never comes back.
    pub has_unique_ids: bool,
    /// Its workers may be billed by the hour, so a pool may release them at minute 55.
    pub may_bill_hourly: bool,
    /// A pool that names no release gets minute 55.
    pub defaults_to_minute_55: bool,
    /// A pool rounds its growth to the fleet's zones, unless it says otherwise.
    pub defaults_to_whole_zones: bool,
    /// A released worker is asked to stop, and then given as long as it needs.
    pub lets_jobs_finish: bool,
    /// Its size is just the workers that it has, and so falls when one dies.
    pub has_no_set_size: bool,
    /// Its workers can protect themselves from scale-in.
    pub has_protection: bool,
    /// Headcount changes settings of it that last until it is handed back.
    pub has_lasting_settings: bool,
    /// Its own advice covers its size limits, by the names that they have there.
    pub advises_on_limits: bool,
    /// It lives on the scaler's own machine.
    pub is_local: bool,
    /// What a person removes to free it from an owner that is gone, as in "the fleet's headcount:owner tag".
    #[serde(skip)]
    pub owner_mark: Option<&'static str>,
}

impl FleetAbilities {
    /// Those of a cloud's fleet of virtual machines.
    pub fn of_instances() -> Self {
        Self {
            keeps_excess: true,
            has_unique_ids: true,
            may_bill_hourly: true,
            defaults_to_minute_55: true,
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone)]
pub struct QueueSpec {
    /// Its short name, as it stands in reasons and as agents know it.
    pub name: String,
    /// As written in the file.
    pub kind: &'static str,
    /// Names the queue and the server that holds it.
    pub identity: String,
    pub abilities: QueueAbilities,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QueueAbilities {
    /// The frameworks whose workers can be asked through it.
    pub frameworks: &'static [WorkerMode],
    /// Its settings say that its workers are those of the first of these, so a pool need not.
    pub names_framework: bool,
    /// Messages can be received from it, to read their ages.
    pub can_be_sampled: bool,
    /// It may call itself missing to a caller that lacks the permission to read it.
    pub hides_denial: bool,
    /// Its readings are on the stack's or the daemon's bill.
    pub has_billed_readings: bool,
    /// It lives on the scaler's own machine.
    pub is_local: bool,
}
