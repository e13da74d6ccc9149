//! The licence texts of the crates that the shipped binaries contain.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use headcount_testbed::{Run, cargo};

use crate::packages;

const SHIPPED: [&str; 4] = ["headcount", "headcount-agent", "publisher", "scaler"];

/// A list of the crates, and then each distinct text once.
pub fn third_party() -> Result<String> {
    let mut tree = cargo();
    tree.args(["tree", "--locked", "--edges=normal", "--prefix=none", "--format={p}"]);
    let tree = tree.args(SHIPPED.map(|package| format!("--package={package}"))).read()?;
    let used: BTreeSet<&str> = tree.lines().map(|line| line.split(" (").next().unwrap_or(line)).collect();

    let (mut notices, mut texts) = (String::new(), BTreeMap::<String, Vec<String>>::new());
    for package in packages(&["--filter-platform=host-tuple"])? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        if package["source"].is_null() || !used.contains(name.as_str()) {
            continue;
        }
        notices += &format!("{name}: {}\n", field("license"));
        for entry in Path::new(field("manifest_path")).with_file_name("").read_dir()? {
            let entry = entry?;
            let file = entry.file_name().to_string_lossy().to_uppercase();
            if ["LICEN", "COPYING", "NOTICE"].iter().any(|start| file.starts_with(start)) && entry.path().is_file() {
                let text = String::from_utf8_lossy(&std::fs::read(entry.path())?).trim().to_owned();
                texts.entry(text).or_default().push(name.clone());
            }
        }
    }
    for (text, crates) in texts {
        notices += &format!("\n{}\n{}\n\n{text}\n", "=".repeat(80), crates.join(", "));
    }
    Ok(notices)
}
