//! What the file format asks of a kind of queue or fleet.

use std::any::Any;
use std::fmt::Debug;

use headcount_core::spec::{FleetAbilities, Problem, Problems, QueueAbilities};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use toml::Table;

use crate::wording;

/// The kinds that a file may name.
pub trait Kinds: Debug + Clone + 'static {
    type Queue: QueueSettings + ?Sized;
    type Fleet: FleetSettings + ?Sized;

    fn queues() -> Vec<Kind<Self::Queue>>;

    fn fleets() -> Vec<Kind<Self::Fleet>>;

    /// Checks a pool's `audit_queue`, beside the queues that hold its jobs.
    fn check_audit_queue(_address: &str, _job_queues: &[Box<Self::Queue>], _problems: &mut Problems) {}
}

/// A queue's table in the file, less `kind`, `profile` and `weight`.
pub trait QueueSettings: Comparable + Debug + Send + Sync {
    /// Its short name, as it stands in reasons and as agents know it.
    fn name(&self) -> &str;

    /// The server that holds it. A daemon's owner name is made from this, so the text must never change.
    fn server(&self) -> String {
        String::new()
    }

    fn abilities(&self) -> QueueAbilities {
        QueueAbilities::default()
    }

    fn check(&self, problems: &mut Problems);
}

/// A fleet's table in the file, less `kind`.
pub trait FleetSettings: Comparable + Debug + Send + Sync {
    /// Names the fleet as it is spelt in the settings. Its state is stored under this, so the text must never change.
    fn identity(&self) -> String;

    /// One text for all the ways in which the fleet can be spelt. It is only compared, and neither shown nor stored.
    fn canonical(&self) -> String {
        self.identity()
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities::default()
    }

    /// Lets a fleet that exists only through Headcount take its pool's name.
    fn name_after(&mut self, _pool: &str) {}

    fn check(&self, problems: &mut Problems);
}

/// Equality between settings that may be of different kinds.
pub trait Comparable {
    fn as_any(&self) -> &dyn Any;

    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: PartialEq + Any> Comparable for T {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// The settings by which one pool's back ends are reached.
#[derive(Debug)]
pub struct Backends<K: Kinds> {
    pub fleet: Box<K::Fleet>,
    /// In the order of the pool's `queues`.
    pub queues: Vec<Box<K::Queue>>,
    pub audit_queue: Option<String>,
}

/// One value of `kind`, whose settings are read into a `T`.
pub struct Kind<T: ?Sized> {
    pub(crate) name: &'static str,
    pub(crate) support: Support<T>,
}

pub(crate) enum Support<T: ?Sized> {
    Built { read: fn(Table) -> Result<Box<T>, Problem>, schema: fn(&mut SchemaGenerator) -> Schema },
    Lacking { feature: &'static str },
}

impl<T: ?Sized> Kind<T> {
    /// A kind whose settings are an `S`. Their doc comments describe it in the schema and the manual.
    pub fn of<S: DeserializeOwned + JsonSchema + Into<Box<T>>>(name: &'static str) -> Self {
        let read = |table| wording::read_table::<S>(table).map(Into::into);
        Self { name, support: Support::Built { read, schema: S::json_schema } }
    }

    /// A kind that was left out of this build.
    pub fn lacking(name: &'static str, feature: &'static str) -> Self {
        Self { name, support: Support::Lacking { feature } }
    }
}

/// For a program that has its own way to add a feature.
pub fn is_about_lacking_kind(problem: &Problem) -> bool {
    problem.settings == ["kind"]
}

/// Takes `kind` out of a table, and finds it among the names.
pub(crate) fn take_kind(table: &mut Table, names: &[&str]) -> Result<usize, Problem> {
    let Some(toml::Value::String(kind)) = table.remove("kind") else {
        let fix = format!("add it, as in kind = {:?}", names.first().unwrap_or(&""));
        return Err(Problem::new(&[], "`kind` is missing", fix));
    };
    let kind = kind.trim().to_lowercase().replace(['_', ' '], "-");
    names.iter().position(|name| *name == kind).ok_or_else(|| wording::unknown("kind", &kind, names))
}

/// Reads a table as the kind that it names. Returns that name too.
pub(crate) fn read<T: ?Sized>(mut table: Table, kinds: &[Kind<T>]) -> Result<(&'static str, Box<T>), Problem> {
    let names: Vec<&str> = kinds.iter().map(|kind| kind.name).collect();
    let Kind { name, support } = &kinds[take_kind(&mut table, &names)?];
    match support {
        Support::Built { read, .. } => Ok((name, read(table)?)),
        Support::Lacking { feature } => {
            let problem = format!("kind {name:?} needs the {feature:?} feature, which this build lacks");
            Err(Problem::new(&["kind"], problem, "build it with that feature"))
        }
    }
}
