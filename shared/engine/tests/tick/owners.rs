//! One owner for each fleet.

use std::sync::Arc;

use headcount_config::StateLocation;
use headcount_core::*;
use headcount_store::MemoryStore;

use crate::rig::Rig;

fn rig(owner: Owner) -> Rig {
    let rig = Rig::new(&[("p", 1, "")]);
    rig.site("p").fleet.owner = owner;
    rig
}

fn lose_the_state(rig: &mut Rig) {
    rig.store = Arc::new(MemoryStore::default());
}

async fn is_ours(rig: &Rig) -> bool {
    !rig.tick().await.to_string().contains("the fleet is left alone")
}

#[tokio::test(start_paused = true)]
async fn a_second_daemon_leaves_the_fleet_alone() {
    let own_state = |rig: &mut Rig| rig.config.state = StateLocation::File("other.state".into());
    let own_queue = |rig: &mut Rig| {
        let other = Rig::new(&[("other", 1, "")]).config.pools["other"].queues.clone();
        let pool = rig.config.pools["p"].edited(|pool| pool.queues = other).unwrap();
        rig.config.pools.insert("p".into(), pool);
    };
    for differ in [own_state, own_queue] {
        let mut rig = rig(Owner::Nobody);
        assert!(is_ours(&rig).await);
        let mark = rig.site("p").fleet.owner.clone();
        differ(&mut rig);
        assert!(is_ours(&rig).await, "the first daemon keeps its name through an edit");
        lose_the_state(&mut rig);
        assert!(!is_ours(&rig).await && !is_ours(&rig).await);
        assert_eq!(rig.site("p").fleet.owner, mark);
    }
}

#[tokio::test(start_paused = true)]
async fn a_daemon_that_loses_its_state_keeps_its_fleet() {
    let mut rig = rig(Owner::Nobody);
    rig.tick().await;
    lose_the_state(&mut rig);
    assert!(rig.site("p").fleet.owner.name().is_some());
    assert!(is_ours(&rig).await);
}

#[tokio::test(start_paused = true)]
async fn a_fleet_that_format_1_marked_stays_with_the_daemon_that_adopted_it() {
    let mut rig = rig(Owner::Named("daemon".into()));
    assert!(!is_ours(&rig).await && !is_ours(&rig).await);

    let store = Arc::new(MemoryStore::default());
    *store.items() = serde_json::from_str(include_str!("formats/1.json")).unwrap();
    rig.store = store;
    assert!(is_ours(&rig).await && is_ours(&rig).await);
    assert_eq!(rig.site("p").fleet.owner.name(), Some("daemon"));
}
