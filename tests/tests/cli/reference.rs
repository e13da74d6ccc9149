//! Writes the configuration's reference and its JSON Schema from the types, and fails when either is stale.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use headcount_config::*;
use headcount_core::spec::*;
use headcount_runtime::Config;
use headcount_testbed::workspace_root;
use serde_json::Value;

const REWRITE: &str = "REWRITE=1 cargo test --workspace --test cli are_fresh";

/// Each section's title, and the type that it describes.
const SECTIONS: [(&str, &str); 12] = [
    ("Top level", ""),
    ("`[pools.NAME]`", "Pool"),
    ("A pool's `rule`", "Rule"),
    ("A pool's `queues`", "QueueConfig"),
    ("A pool's `fleet`", "FleetConfig"),
    ("A pool's `schedule`", "SizeSchedule"),
    ("A schedule's `periods`", "SizePeriod"),
    ("`[profiles.NAME]`", "Profile"),
    ("A profile's `periods`", "Period"),
    ("`[node_groups.NAME]`", "NodeGroup"),
    ("A node group's `include` and `exclude`", "Selector"),
    ("`[budgets.NAME]`", "Budget"),
];

#[test]
fn the_reference_and_the_schema_are_fresh() -> Result<()> {
    let (schema, docs) = (Config::schema(), workspace_root().join("docs"));
    let marker = format!("<!-- The rest is generated from the types by: {REWRITE} -->\n");
    let page = std::fs::read_to_string(docs.join("configuration.md"))?;
    let (prose, _) = page.split_once(&marker).context("configuration.md has lost its marker")?;
    let page = format!("{prose}{marker}{}", reference(&schema)?);
    for (file, fresh) in [("configuration.md", page), ("headcount.schema.json", format!("{schema:#}\n"))] {
        if std::env::var_os("REWRITE").is_some() {
            std::fs::write(docs.join(file), &fresh)?;
        }
        ensure!(std::fs::read_to_string(docs.join(file))? == fresh, "docs/{file} is stale; run: {REWRITE}");
    }
    Ok(())
}

#[test]
fn the_examples_in_the_manual_are_valid() -> Result<()> {
    for page in ["configuration.md", "library.md"] {
        let text = std::fs::read_to_string(workspace_root().join("docs").join(page))?;
        let examples: Vec<&str> = text.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        let configurations: Vec<&&str> = examples.iter().filter(|example| example.contains("[pools.")).collect();
        ensure!(!configurations.is_empty(), "{page} has no example");
        configurations.into_iter().try_for_each(|example| Config::parse(example).map(drop)).context(page)?;
    }
    Ok(())
}

fn reference(schema: &Value) -> Result<String> {
    let mut page = String::from(
        "\n## Limits\n\nA file that is past one of these is refused.\n\n| what | at most |\n| --- | --- |\n",
    );
    for (what, most) in [
        ("size of the file, in MiB", MAX_FILE_BYTES >> 20),
        ("size of one value, or of a `file:` secret, in MiB", MAX_VALUE_BYTES >> 20),
        ("items in a list", MAX_LIST_ITEMS),
        ("brackets within brackets", MAX_NESTING),
        ("keys under one header", MAX_KEYS_PER_TABLE),
        ("tables and lists, with each dot outside quotes counted as one", MAX_TABLES),
        ("words, marks and spaces", MAX_TOKENS),
        ("pools", MAX_POOLS),
        ("queues in a pool", MAX_QUEUES_PER_POOL),
        ("workers in a pool", MAX_WORKERS_PER_POOL as usize),
        ("slots on a worker", MAX_SLOTS as usize),
        ("periods in a profile or a schedule", MAX_PERIODS),
        ("bytes in a `regexp`", MAX_REGEXP_BYTES),
        ("days in a duration", MAX_SPAN_DAYS as usize),
    ] {
        writeln!(page, "| {what} | {most} |")?;
    }
    for (title, name) in SECTIONS {
        let section = if name.is_empty() { schema } else { &schema["$defs"][name] };
        write!(page, "\n## {title}\n\n{}\n{}", about(section), table(section))?;
        for kind in list(&section["oneOf"]) {
            let word = &kind["properties"]["kind"]["const"];
            write!(page, "\n### `kind = {word}`\n\n{}\n{}", about(kind), table(kind))?;
        }
    }
    page += "\n## Values\n";
    let is_value = |(name, _): &(&String, &Value)| SECTIONS.iter().all(|(_, section)| section != name);
    for (name, value) in schema["$defs"].as_object().context("the schema has no types")?.iter().filter(is_value) {
        write!(page, "\n### {name}\n\n{}\n", about(value))?;
        let meanings = list(&value["oneOf"]).iter().map(|word| format!("- `{}`: {}\n", word["const"], about(word)));
        let words: String = list(&value["enum"]).iter().map(|word| format!("- `{word}`\n")).chain(meanings).collect();
        page.extend((!words.is_empty()).then(|| format!("\n{words}")));
    }
    Ok(page)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn about(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|").replace('*', "\\*")
}

/// Required keys first.
fn table(schema: &Value) -> String {
    let is_required = |key: &str| list(&schema["required"]).iter().any(|required| required == key);
    let mut keys: Vec<_> =
        schema["properties"].as_object().into_iter().flatten().filter(|(key, _)| *key != "kind").collect();
    keys.sort_by_key(|(key, _)| (!is_required(key), *key));
    let row = |(key, setting): (&String, &Value)| {
        let default = match &setting["default"] {
            _ if is_required(key) => "required".to_owned(),
            Value::Null => String::new(),
            value => toml::Value::try_from(value).map_or(String::new(), |value| format!("`{value}`")),
        };
        format!("| `{key}` | {} | {default} | {} |\n", kind_of(setting), about(setting))
    };
    let rows: String = keys.into_iter().map(row).collect();
    if rows.is_empty() {
        rows
    } else {
        format!("\n| key | value | default | meaning |\n| --- | --- | --- | --- |\n{rows}")
    }
}

fn kind_of(setting: &Value) -> String {
    if let Some(name) = setting["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        let title = SECTIONS.iter().find(|(_, section)| *section == name).map_or(name, |(title, _)| title);
        let anchor =
            title.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "");
        return format!("[{}](#{anchor})", name.trim_end_matches("Config"));
    }
    // What may be left out is listed with null after it.
    if let Some(some) = list(&setting["anyOf"]).first() {
        return kind_of(some);
    }
    match list(&setting["type"]).first().unwrap_or(&setting["type"]).as_str().unwrap_or_default() {
        "array" => format!("list of {}", kind_of(&setting["items"])),
        "object" => format!("table of {}", kind_of(&setting["additionalProperties"])),
        "integer" => "whole number".to_owned(),
        "boolean" => "true or false".to_owned(),
        "string" => "text".to_owned(),
        other => other.to_owned(),
    }
}
