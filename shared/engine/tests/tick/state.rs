//! What is stored, and what is not.

use std::sync::Arc;
use std::time::Duration;

use headcount_engine::*;
use headcount_protocol::{Report, Tally};
use headcount_store::{AgentBook, FileStore, MemoryStore, Update};

use crate::rig::Rig;

#[tokio::test(start_paused = true)]
async fn a_dry_run_changes_nothing_and_stores_nothing() {
    let (mut rig, store) = (Rig::new(&[("p", 1, "workers = 'agent'")]), Arc::new(MemoryStore::default()));
    rig.store = store.clone();
    rig.waiting("p", 50);
    let report = rig.engine().dry_run().tick().await.remove(0);
    assert_eq!(report.decision.unwrap().what(), "would resize from 1 to 5");
    let site = rig.site("p");
    assert!(site.calls.is_empty() && site.audit.is_empty() && store.items().is_empty());
}

#[tokio::test(start_paused = true)]
async fn state_that_cannot_be_understood_stops_the_pool_and_is_kept() {
    for (field, value, advice) in [("format", "3", "upgrade Headcount"), ("state", "{", "is damaged")] {
        let rig = Rig::new(&[("p", 1, "")]);
        let key = ["pool#custom p".to_owned()];
        rig.store
            .update(&key[0], &Update { set: vec![(field.into(), Some(value.into()))], ..Update::default() })
            .await
            .unwrap();
        rig.waiting("p", 50);
        for _ in 0..2 {
            let report = rig.engine().tick().await.remove(0);
            assert!(report.failed() && report.to_string().contains(advice), "{report}");
        }
        assert_eq!(rig.store.get(&key).await.unwrap()[0][field], value);
        assert_eq!(rig.site("p").calls, [""; 0]);
    }
}

#[tokio::test]
async fn a_file_that_is_not_state_is_named_and_left_as_it_is() {
    let (mut rig, folder) = (Rig::new(&[("p", 1, "")]), tempfile::tempdir().unwrap());
    let path = folder.path().join("notes.txt");
    std::fs::write(&path, "my notes, which are long enough to be taken for a header").unwrap();
    rig.store = Arc::new(FileStore::new(&path));
    assert!(rig.engine().tick().await[0].to_string().contains("notes.txt cannot be used"));
    assert!(std::fs::read_to_string(&path).unwrap().starts_with("my notes"));
}

#[tokio::test(start_paused = true)]
async fn history_gives_the_decision_in_force_at_any_time() {
    let rig = Rig::new(&[("p", 1, "")]);
    let start = rig.clock.now();
    for minute in 0..200 {
        rig.waiting("p", if minute < 3 { 10 } else { 50 });
        rig.tick().await;
    }
    let history = History::new(rig.store.clone(), &rig.config.pools["p"]);
    for (second, what) in [(170, "no change"), (190, "resize from 1 to 5"), (11_000, "no change")] {
        let kept = history.up_to(start + Duration::from_secs(second)).await.unwrap();
        assert_eq!(kept.last().unwrap().what(), what);
        assert!(kept.len() <= 4, "a steady pool is kept only every half hour");
    }
}

#[tokio::test(start_paused = true)]
async fn the_work_of_an_agent_that_is_gone_is_counted_once_and_its_record_deleted() {
    let rig = Rig::new(&[("p", 2, "workers = 'agent'")]);
    let report = Report { at: rig.clock.now(), tally: Tally { completed: 7, ..Tally::default() }, ..Report::default() };
    AgentBook(rig.store.clone()).report("p/w2", &report).await.unwrap();
    rig.tick().await;
    rig.site("p").fleet.workers.pop();
    for _ in 0..13 {
        rig.tick().await;
        let engine = rig.engine();
        let work = engine.peek(engine.pools().next().unwrap()).await.observation.work;
        assert_eq!(work.unwrap().unwrap().completed, 7);
    }
    assert!(rig.store.get(&["p/w2".into()]).await.unwrap()[0].is_empty());
}
