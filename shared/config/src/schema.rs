//! The JSON Schema of the file, with the settings of each kind.

use schemars::SchemaGenerator;
use serde_json::{Value, json};

use crate::Config;
use crate::file::{File, QueueShare};
use crate::kinds::{Kind, Kinds, Support};

impl<K: Kinds> Config<K> {
    /// The JSON Schema of the file.
    pub fn schema() -> Value {
        let mut generator = SchemaGenerator::default();
        let fleets = variants(&K::fleets(), &mut generator);
        let queues = variants(&K::queues(), &mut generator);
        let share = <QueueShare as schemars::JsonSchema>::json_schema(&mut generator).to_value();
        let mut schema = generator.into_root_schema_for::<File>().to_value();
        schema["$defs"]["FleetConfig"] = json!({ "description": "What a pool resizes.", "oneOf": fleets });
        schema["$defs"]["QueueConfig"] = json!({
            "description": "A queue that a pool serves.",
            "type": "object",
            "properties": share["properties"],
            "oneOf": queues.into_iter().map(without_closed_keys).collect::<Vec<_>>(),
        });
        schema
    }
}

fn variants<T: ?Sized>(kinds: &[Kind<T>], generator: &mut SchemaGenerator) -> Vec<Value> {
    let mut variants = Vec::new();
    for kind in kinds {
        let Support::Built { schema, .. } = kind.support else { continue };
        let mut variant = schema(generator).to_value();
        variant["properties"]["kind"] = json!({ "type": "string", "const": kind.name });
        let mut required = vec![json!("kind")];
        required.extend(variant["required"].as_array().cloned().unwrap_or_default());
        variant["required"] = required.into();
        variants.push(variant);
    }
    variants
}

/// A queue's table also has the keys that every kind shares.
fn without_closed_keys(mut variant: Value) -> Value {
    if let Some(variant) = variant.as_object_mut() {
        variant.remove("additionalProperties");
    }
    variant
}
