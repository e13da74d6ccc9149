//! Every decision of sixty seeds, as a snapshot. A change that should not move a plan must leave it as it is.
//!
//! `bench-faults --seed N` on both commits shows where a seed parts ways. `INSTA_UPDATE=always` records it anew.

use std::fmt::Write;
use std::hash::Hasher;

use fnv::FnvHasher;
use headcount_faults::{Handshake, run};

#[test]
fn the_seeds_get_the_recorded_plans() {
    let mut table = String::from("seed  decisions  actions  released  digest            workers\n");
    for seed in 0..60 {
        let found = run(seed, Handshake::On, false);
        assert_eq!(found.violations, []);
        let mut digest = FnvHasher::default();
        for decision in &found.decisions {
            digest.write(decision.to_string().as_bytes());
            digest.write(&serde_json::to_vec(&decision.summary).unwrap());
        }
        let decisions = found.decisions.len();
        let actions: usize = found.decisions.iter().map(|decision| decision.outcomes.len()).sum();
        let released: u32 = found.decisions.iter().map(|decision| decision.released()).sum();
        let (mode, platform) = found.seeds.keys().next().unwrap();
        let digest = digest.finish();
        writeln!(
            table,
            "{seed:4}  {decisions:9}  {actions:7}  {released:8}  {digest:016x}  {mode:?} on a {platform:?}"
        )
        .unwrap();
    }
    insta::assert_snapshot!(table);
}
