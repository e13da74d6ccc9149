//! What a seed picks: the workers, the platform that they run on, and the configuration.

use fastrand::Rng;
use headcount_config::simulated::Config;

/// A Monday. The periods below change during the storm that follows.
pub const START: &str = "2027-01-04T12:00:00Z";

/// The pool's `workers`, and which agent they have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Run,
    Guard,
    Unknown,
    Interruptible,
    SelfProtecting,
    Sidekiq,
    Celery,
    Rq,
    Graceful,
    Proxy,
}

impl Mode {
    pub const ALL: [Self; 10] = [
        Self::Run,
        Self::Guard,
        Self::Unknown,
        Self::Interruptible,
        Self::SelfProtecting,
        Self::Sidekiq,
        Self::Celery,
        Self::Rq,
        Self::Graceful,
        Self::Proxy,
    ];

    /// Seeds take the modes in turn.
    pub fn of(seed: u64) -> Self {
        Self::ALL[seed as usize % Self::ALL.len()]
    }

    pub fn has_agents(self) -> bool {
        matches!(self, Self::Run | Self::Guard | Self::Proxy)
    }

    pub fn is_framework(self) -> bool {
        matches!(self, Self::Sidekiq | Self::Celery | Self::Rq)
    }

    fn setting(self) -> &'static str {
        match self {
            Self::Run | Self::Guard | Self::Proxy => "agent",
            Self::Unknown => "unknown",
            Self::Interruptible => "interruptible",
            Self::SelfProtecting => "self-protecting",
            Self::Sidekiq => "sidekiq",
            Self::Celery => "celery",
            Self::Rq => "rq",
            Self::Graceful => "graceful",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Platform {
    /// An Auto Scaling group: named victims, protection, a drain hook and a warm pool.
    Group,
    /// A Kubernetes Deployment: named victims and no protection.
    Deployment,
    /// Dynos or a StatefulSet: the last worker goes first, and ids come back.
    Numbered,
    /// A Swarm service: it picks any victim.
    Service,
}

#[derive(Debug, Clone)]
pub struct Scenario {
    pub mode: Mode,
    pub platform: Platform,
    /// The workers delete a message before they run it, as stock Celery does.
    pub acknowledges_first: bool,
    /// As in Redis, only a live worker recovers an abandoned job or begins a delayed one.
    pub broker_needs_worker: bool,
    /// The broker counts the jobs that have ended.
    pub broker_has_counter: bool,
    /// The framework's processes give host names that the fleet does not know.
    pub hosts_differ: bool,
    /// Clocks are set back or jump ahead, and agents' clocks are off by up to an hour.
    pub wild_clocks: bool,
    /// The platform refuses any size above this.
    pub largest_size: u32,
    /// A second daemon, with its own state and an empty queue, names the same fleet.
    pub has_rival: bool,
    pub text: String,
    pub config: Config,
}

const RULES: [&str; 8] = [
    "'queue-size'",
    "'queue-size', items_per_instance = 2",
    "'item-age', max_age = '30s', resize_by = 2, calm_time = '1m'",
    "'steps', steps = { 1 = 1, 10 = 3 }",
    "'ratios', ratios = { 1 = 1, 4 = 3, 12 = 6 }",
    "'add-remove', length = 2",
    "'wait-target', wait = '30s'",
    "'wait-target', wait = '2m'",
];

const SHARED: &str = "
[budgets.all]
max = 6

[node_groups.most]
exclude = [{ zone = 'c' }]

[profiles.capped]
node_group = 'most'
periods = [
    { start = '12:00', end = '12:07', max_cluster_threads = 5 },
    { start = '12:07', end = '12:12', max_cluster_threads = 2, max_node_threads = 1 },
    { start = '12:16', end = '12:00', max_cluster_threads = 3 },
]
";

impl Scenario {
    pub fn new(seed: u64, rng: &mut Rng) -> Self {
        let mode = Mode::of(seed);
        let platform = match rng.u8(..6) {
            _ if mode == Mode::SelfProtecting => Platform::Group,
            0 => Platform::Deployment,
            1 => Platform::Numbered,
            2 => Platform::Service,
            _ => Platform::Group,
        };
        // Elsewhere the docs tell users that such workers lose jobs. On a group, `unknown` has the CPU veto.
        let may_acknowledge_first = matches!(mode, Mode::Guard | Mode::Proxy | Mode::SelfProtecting | Mode::Celery)
            || (mode == Mode::Unknown && platform == Platform::Group);
        let pool = |name: &str, queues: &str, rng: &mut Rng| pool(name, queues, mode, platform, rng);
        let has_profile = mode.has_agents() && platform == Platform::Group && rng.u8(..3) == 0;
        let pools = if has_profile && mode != Mode::Run {
            // A guard runs its worker only while the profile allows all its slots.
            pool("a", "{ kind = 'custom', name = 'a', profile = 'capped' }", rng).replace("slots = 3", "slots = 1")
        } else if has_profile {
            pool("a", "{ kind = 'custom', name = 'a', profile = 'capped' }, { kind = 'custom', name = 'b' }", rng)
        } else if rng.u8(..4) == 0 {
            let in_budget = |name: &str| {
                let pool = pool(name, &format!("{{ kind = 'custom', name = '{name}' }}"), rng);
                format!("{pool}budget = 'all'\npriority = {}\n", rng.u8(..2))
            };
            ["a", "b"].map(in_budget).concat()
        } else {
            pool("a", "{ kind = 'custom', name = 'a' }", rng)
        };
        let interval = ["10s", "10s", "60s"][rng.usize(..3)];
        let text = format!("interval = '{interval}'\n{pools}{SHARED}");
        Self {
            mode,
            platform,
            acknowledges_first: may_acknowledge_first && rng.bool(),
            broker_needs_worker: !matches!(mode, Mode::Run | Mode::Proxy) && rng.u8(..3) == 0,
            broker_has_counter: rng.bool(),
            hosts_differ: mode == Mode::Sidekiq && rng.u8(..8) == 0,
            // A profile's periods are only as sharp as the clocks.
            wild_clocks: !has_profile && rng.u8(..4) == 0,
            largest_size: if platform == Platform::Numbered && rng.bool() { 4 } else { u32::MAX },
            has_rival: matches!(platform, Platform::Group | Platform::Deployment) && rng.u8(..20) == 0,
            config: parse(&text),
            text,
        }
    }

    /// Whether the scaler is told who is busy, and who has come up.
    pub fn has_reports(&self) -> bool {
        self.mode.has_agents() || (self.mode.is_framework() && !self.hosts_differ)
    }

    /// The same fleets, with queues that are always empty.
    pub fn rivals_config(&self) -> Config {
        parse(
            &self.text.replace("queues = [{ kind = 'custom', name = '", "queues = [{ kind = 'custom', name = 'empty-"),
        )
    }
}

fn pool(name: &str, queues: &str, mode: Mode, platform: Platform, rng: &mut Rng) -> String {
    let rule = RULES[rng.usize(..RULES.len())];
    let min = rng.u8(..3);
    let slots = [1, 1, 3][rng.usize(..3)];
    let by_the_hour = platform == Platform::Group && mode != Mode::SelfProtecting && rng.u8(..8) == 0;
    let release = if by_the_hour { "minute-55" } else { "when-idle" };
    let fleet = match platform {
        Platform::Group => format!("kind = 'simulated', name = '{name}'"),
        _ => format!("kind = 'simulated', name = '{name}', abilities = {{}}"),
    };
    let workers = mode.setting();
    format!(
        "[pools.{name}]\nfleet = {{ {fleet} }}\nqueues = [{queues}]\nrule = {{ kind = {rule} }}\n\
         min = {min}\nmax = 6\nslots = {slots}\nworkers = '{workers}'\nrelease = '{release}'\nidle_time = '20s'\n\
         boot_deadline = '4m'\n"
    )
}

fn parse(text: &str) -> Config {
    Config::parse(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}
