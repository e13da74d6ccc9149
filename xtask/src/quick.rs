//! `cargo xtask test quick`: the tests that need no server and no AWS SDK.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use headcount_testbed::{NOWHERE, Run, SafeEnv, cargo};

const PACKAGES: [&str; 8] = [
    "--package=headcount-protocol",
    "--package=headcount-store",
    "--package=headcount-core",
    "--package=headcount-config",
    "--package=headcount-engine",
    "--package=headcount-agent-loop",
    "--package=headcount-simulator",
    "--package=headcount-faults",
];

pub fn run() -> Result<()> {
    ensure_no_aws_sdk()?;
    let mut test = cargo();
    test.safe_env(NOWHERE).args(["test", "--locked", "--no-fail-fast", "--tests"]).args(PACKAGES);
    // The sixty fault seeds of the snapshot stand in for these six hundred.
    test.args(["--", "--skip", "no_seed_breaks_a_promise"]).run()
}

fn ensure_no_aws_sdk() -> Result<()> {
    let mut found = crates_in_tree(&PACKAGES)?;
    found.retain(|name| name.starts_with("aws-"));
    ensure!(found.is_empty(), "the quick tests would compile {found:?}; `cargo tree --invert NAME` shows why");
    Ok(())
}

/// The names that `cargo tree` lists, given these arguments.
fn crates_in_tree(arguments: &[&str]) -> Result<BTreeSet<String>> {
    let tree = cargo().args(["tree", "--locked", "--prefix=none"]).args(arguments).read()?;
    Ok(tree.lines().filter_map(|line| line.split_whitespace().next()).map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_tests_compile_no_aws_sdk() {
        ensure_no_aws_sdk().unwrap();
    }

    #[test]
    fn with_the_whole_workspaces_features_only_the_scalers_programs_wait_for_ec2() {
        let waiting = crates_in_tree(&["--workspace", "--all-features", "--invert=aws-sdk-ec2"]).unwrap();
        assert!(waiting.contains("headcount-ec2"), "{waiting:?}");
        for name in ["headcount-agent", "headcount-aws", "headcount-simulator", "headcount-faults"] {
            assert!(!waiting.contains(name), "{name} depends on aws-sdk-ec2");
        }
    }

    #[test]
    fn the_agents_loop_links_only_the_protocol_and_the_store() {
        let mut ours = crates_in_tree(&["--package=headcount-agent-loop", "--edges=normal"]).unwrap();
        ours.retain(|name| name.starts_with("headcount"));
        assert_eq!(Vec::from_iter(ours), ["headcount-agent-loop", "headcount-protocol", "headcount-store"]);
    }
}
