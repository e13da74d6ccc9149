//! Settings that are wrong are refused with their fix, and no password is quoted.

use anyhow::Result;
use headcount_config::Secret;
use headcount_runtime::{Config, ExposeSecret, LocalSecrets, Secrets};
use headcount_testbed::Scratch;

use crate::support::*;

#[test]
fn wrong_queue_settings_are_refused() {
    let rabbit = r#"kind = "rabbitmq", name = "jobs", password = "env:P""#;
    for (settings, words) in [
        (&*format!(r#"{rabbit}, url = "http://guest:hunter2@host""#), "url: the URL holds a user or a password"),
        (&format!(r#"{rabbit}, url = "guest:hunter2/x@host""#), "holds a user or a password"),
        (&format!(r#"{rabbit}, url = "host:15672""#), "has no scheme"),
        (&format!(r#"{rabbit}, url = "amqp://host:5672""#), "write it as in https://HOST:15672"),
        (&format!(r#"{rabbit}, url = "http://host", vhost = "..""#), "is no name"),
        (r#"kind = "rabbitmq", url = "http://host", name = "jobs", password = "hunter2""#, "env:NAME"),
        (r#"kind = "nsq", topic = "a", channel = "b""#, "it has no address"),
        (r#"kind = "nsq", topic = "a", channel = "b", nsqd = ["http://a:hunter2@host"]"#, "holds a user"),
        (r#"kind = "azure", name = "a", url = "https://host/a?sig=hunter2""#, "has a query"),
        (r#"kind = "azure", name = "a""#, "either connection_string or url"),
        (r#"kind = "redis", name = "a", layout = "list", url = "redis://:hunter2@host""#, "holds a user"),
        (r#"kind = "redis", name = "a", layout = "list", url = "redis://host/jobs""#, "names no database"),
        (r#"kind = "redis", name = "a", layout = "Stream", url = "redis://host""#, "group is missing"),
        (r#"kind = "redis", name = "a", url = "redis://host""#, r#""celery""#),
        (r#"kind = "redis", name = "a", layout = "rq", url = "redis://host", insecure_skip_verify = true"#, "not TLS"),
        (r#"kind = "command", command = "count --password hunter2""#, "list its words"),
        (r#"kind = "command", command = []"#, "list its words"),
    ] {
        assert_refused(pool_with_queue(settings), words);
    }
}

#[test]
fn wrong_fleet_settings_are_refused() {
    for (settings, words) in [
        (r#"kind = "heroku", app = "shop/../x", process = "worker", api_key = "env:K""#, "is no such name"),
        (r#"kind = "kubernetes", deployment = "a", statefulset = "a""#, "either deployment or statefulset"),
        (r#"kind = "kubernetes", deployment = "a", token = "env:T""#, "add url"),
        (r#"kind = "docker", image = "a", host = "ssh://host""#, "unix:///var/run/docker.sock"),
        (r#"kind = "docker", image = "a", client_cert = "-----BEGIN KEY----- hunter2""#, "the path of a PEM file"),
        (r#"kind = "marathon", url = "http://host", app = "/a/../b""#, "is no name"),
        (r#"kind = "processes", command = "a", name = "../b""#, "is no such name"),
        (r#"kind = "processes", command = "a", stop_signal = "KILL""#, "expected one of `"),
        (r#"kind = "processes", command = "a", secrets = { A = "hunter2" }"#, "env:NAME"),
    ] {
        assert_refused(pool_with_fleet(settings), words);
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = result.map_or_else(|error| error.to_string(), |_| "accepted".to_owned());
    assert_says(&message, words);
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn only_what_is_on_this_machine_is_local() -> Result<()> {
    for (settings, local) in [
        (r#"kind = "processes", command = "a", stop_signal = "SIGINT""#, true),
        (r#"kind = "docker", image = "a""#, true),
        (r#"kind = "swarm", service = "a", host = "unix:///run/engine.sock""#, true),
        (r#"kind = "swarm", service = "a", host = "tcp://manager:2376""#, false),
        (r#"kind = "marathon", url = "http://127.0.0.1:8080", app = "/shop/worker""#, false),
    ] {
        assert_eq!(pool_with_fleet(settings)?.fleet.abilities.is_local, local, "{settings}");
    }
    Ok(())
}

#[test]
fn one_fleet_is_known_under_every_spelling() -> Result<()> {
    let canonical = |kind: &str, more: &str| {
        anyhow::Ok(
            crate::support::config_with_fleet(&format!("kind = {kind}, {more}"))?.backends["jobs"].fleet.canonical(),
        )
    };
    // A kind with the settings that its rows share, two spellings of one fleet, and another fleet.
    for [kind, first, same, other] in [
        ["'asg'", "name = 'video'", "name = ' video '", "name = 'Video'"],
        ["'spot-fleet'", "id = 'sfr-a'", "id = 'SFR-A '", "id = 'sfr-b'"],
        [
            "'ecs'",
            "service = 'a'",
            "service = 'a', cluster = 'arn:aws:ecs:us-east-1:1:cluster/default'",
            "service = 'a', cluster = 'b'",
        ],
        ["'ecs', cluster = 'c'", "service = 'a'", "service = 'arn:aws:ecs:us-east-1:1:service/c/a'", "service = 'b'"],
        ["'heroku', api_key = 'env:K', process = 'w'", "app = 'shop'", "app = 'Shop'", "app = 'shop2'"],
        [
            "'kubernetes', deployment = 'a'",
            "kubeconfig = 'k'",
            "kubeconfig = './x/../k', namespace = 'default'",
            "kubeconfig = '../k'",
        ],
        ["'kubernetes', deployment = 'a'", "url = 'https://k'", "url = 'https://K.:443/'", "url = 'https://k:6443'"],
        ["'docker', image = 'i'", "name = 'a'", "name = 'a', host = 'unix:///var/run/docker.sock'", "name = 'A'"],
        ["'swarm'", "service = 'a', host = 'tcp://M:2376'", "service = 'A', host = 'https://m:2376'", "service = 'a'"],
        [
            "'marathon'",
            "app = 'a/b', url = 'http://localhost'",
            "app = '/a/b/', url = 'http://127.0.0.1:80'",
            "app = 'a', url = 'http://localhost'",
        ],
    ] {
        assert_eq!(canonical(kind, first)?, canonical(kind, same)?);
        assert_ne!(canonical(kind, first)?, canonical(kind, other)?);
    }
    Ok(())
}

#[test]
fn an_sqs_address_with_credentials_is_refused_and_never_quoted() {
    for address in [
        "sqs://AKIAKEY:hunter2@",
        "sqs://AKIAKEY:ab/hunter2@localhost:9324/jobs",
        "sqs://AKIAKEY:hunter2",
        "AKIAKEY:hunter2",
        "https://AKIAKEY:hunter2@sqs.eu-west-1.amazonaws.com/111122223333/jobs",
        "https://AKIAKEY:12/hunter2@sqs.eu-west-1.amazonaws.com/111122223333/jobs",
        "https://sqs.eu-west-1.amazonaws.com/111122223333/jobs?X-Amz-Credential=AKIAKEY/hunter2",
    ] {
        let queue = format!("{{ kind = 'sqs', url = '{address}', weight = 0 }}");
        let file = format!(
            "[pools.a]\nworkers = 'agent'\nfleet = {{ kind = 'asg', name = 'a' }}\nqueues = [{queue}, {queue}]\n\
                 audit_queue = '{address}'"
        );
        let error = Config::parse(&file).unwrap_err().to_string();
        assert!(error.contains("leave the credentials"), "{error}");
        assert!(!error.contains("hunter2") && !error.contains("AKIAKEY"), "{error}");
    }
}

#[tokio::test]
async fn a_secret_is_the_same_however_its_file_was_saved() -> Result<()> {
    let folder = Scratch::new()?;
    let utf16: Vec<u8> = "\u{feff}pässword \r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in ["pässword ".as_bytes(), "pässword \n".as_bytes(), "\u{feff}pässword \r\n".as_bytes(), &utf16] {
        let secret = Secret::File(folder.write("secret", saved)?);
        assert_eq!(LocalSecrets.reveal(&secret).await?.expose_secret(), "pässword ");
    }
    Ok(())
}
