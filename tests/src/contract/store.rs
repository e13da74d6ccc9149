//! What every store must do.

use std::time::Duration;

use futures::future::join_all;
use headcount_store::{Item, Store, Update, Updated};
use jiff::Timestamp;

pub type Fields<'a> = &'a [(&'a str, Option<&'a str>)];

pub fn update(expect: Fields, set: Fields) -> Update {
    let owned =
        |fields: Fields| fields.iter().map(|&(name, value)| (name.to_owned(), value.map(str::to_owned))).collect();
    Update { expect: owned(expect), set: owned(set), expires: None }
}

pub fn item(fields: &[(&str, &str)]) -> Item {
    fields.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub async fn contract(store: &dyn Store) {
    let get = async |key: &str| store.get(&[key.to_owned()]).await.unwrap().remove(0);
    let write =
        async |key: &str, expect: Fields<'_>, set: Fields<'_>| store.update(key, &update(expect, set)).await.unwrap();
    let (won, lost) = (|item| Updated { applied: true, item }, |item| Updated { applied: false, item });

    assert_eq!(store.get(&[]).await, Ok(Vec::new()));
    assert_eq!(get("a").await, Item::new());
    assert_eq!(write("a", &[("x", Some("1"))], &[("x", Some("2"))]).await, lost(Item::new()));
    assert_eq!(
        write("a", &[("x", None)], &[("x", Some("1")), ("y", Some(""))]).await,
        won(item(&[("x", "1"), ("y", "")]))
    );
    assert_eq!(write("a", &[("x", Some("1")), ("y", None)], &[("x", Some("2"))]).await, lost(get("a").await));
    assert_eq!(write("a", &[("x", Some("1"))], &[("x", Some("2")), ("y", None)]).await, won(item(&[("x", "2")])));
    assert_eq!(write("a", &[], &[("x", None)]).await, won(Item::new()));

    let (key, name, value) = ("pool#asg it's \"é\"/1", "state size.#:", "a = :v0; DROP\n\u{1F980}");
    write(key, &[], &[(name, Some(value))]).await;
    assert_eq!(get(key).await, item(&[(name, value)]));
    for _ in 0..2 {
        store.delete(key).await.unwrap();
        assert_eq!(get(key).await, Item::new());
    }

    let expiring =
        Update { expires: Some(Timestamp::now() + Duration::from_secs(3600)), ..update(&[], &[("x", Some("1"))]) };
    assert_eq!(store.update("kept", &expiring).await.unwrap(), won(item(&[("x", "1")])));

    let keys = Vec::from_iter((0..250).map(|index| format!("k{index}")));
    let written = [0, 99, 100, 249];
    for index in written {
        write(&keys[index], &[], &[("key", Some(&keys[index]))]).await;
    }
    let expected =
        (0..250).map(|index| if written.contains(&index) { item(&[("key", &keys[index])]) } else { Item::new() });
    assert_eq!(store.get(&keys).await.unwrap(), Vec::from_iter(expected));

    let race = join_all(
        keys[..8].iter().map(async |name| write("lease", &[("holder", None)], &[("holder", Some(name))]).await),
    )
    .await;
    assert_eq!(race.iter().filter(|updated| updated.applied).count(), 1);
    assert!(race.iter().all(|updated| updated.item == race[0].item));
}
