//! Every plan of a replay under each rule, as a snapshot. A change that should not move a plan must leave it as it is.
//!
//! `INSTA_UPDATE=always` records it anew.

use std::fmt::Write;
use std::hash::Hasher;

use fnv::FnvHasher;
use headcount_core::Billing;
use headcount_simulator::workload::{KINDS, Workload};
use headcount_simulator::{Setup, pool, replay_watched};

const RULES: [&str; 8] = [
    "'queue-size'",
    "'queue-size', count_running = true, max_wait = '1m'",
    "'item-age', max_age = '1m', resize_by = 2",
    "'steps'",
    "'ratios'",
    "'add-remove', length = 5",
    "'wait-target', wait = '30s'",
    "'wait-target', wait = '5m', job_time = '20s'",
];

#[test]
fn replays_get_the_recorded_plans() {
    let mut table = String::from("launches  paid_s  p95_s  digest            case\n");
    let mut loads = KINDS.iter().cycle();
    for rule in RULES {
        for workers in ["agent", "unknown", "interruptible", "self-protecting"] {
            for (slots, billing) in [(1, Billing::PerSecond), (4, Billing::Hourly), (3, Billing::PerSecond)] {
                let (name, load) = loads.nth(4).unwrap();
                let trace = Workload { span: 5.0 * 3600.0, jobs: 1500.0, ..*load }.generate(3).unwrap();
                let settings = format!("rule = {{ kind = {rule} }}\nworkers = '{workers}'\nslots = {slots}\nmax = 25");
                let pool = pool(settings.parse().unwrap()).unwrap();
                let mut digest = FnvHasher::default();
                let run = replay_watched(&trace, &pool, &Setup { billing, ..Setup::default() }, &mut |decision| {
                    let plan = decision.plan;
                    plan.actions().for_each(|action| digest.write(&serde_json::to_vec(action).unwrap()));
                    plan.reasons.iter().for_each(|reason| digest.write(reason.to_string().as_bytes()));
                    digest.write(&serde_json::to_vec(&plan.summary).unwrap());
                });
                let score = run.unwrap().score();
                let case = format!("{name}: {rule}; {workers}; {slots} slots; {billing:?}");
                let digest = digest.finish();
                writeln!(table, "{:8} {:7.0} {:6.0}  {digest:016x}  {case}", score.launches, score.paid_s, score.p95_s)
                    .unwrap();
            }
        }
    }
    insta::assert_snapshot!(table);
}
