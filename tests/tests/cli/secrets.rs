//! A secret is used, and shows nowhere.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use headcount_runtime::{Config, Connector, MemoryStore};
use headcount_testbed::{Process, Signal};
use headcount_tests::aws::{Account, sdk_config, shared_moto, unique};

use crate::site::{Ended, Site, pool};

const PASSWORD: &str = "correct-horse-battery";
/// `guest:` and the password, as basic authentication sends them.
const ENCODED: &str = "Z3Vlc3Q6Y29ycmVjdC1ob3JzZS1iYXR0ZXJ5";
const SESSION_TOKEN: &str = "session-token-of-the-role";

/// A pool whose broker wants the password, and one whose broker refuses it, each from Secrets Manager.
async fn pools() -> Result<String> {
    let answer = async |uri: axum::http::Uri, headers: HeaderMap| {
        let known = headers["authorization"].to_str().is_ok_and(|sent| sent.ends_with(ENCODED));
        match known && uri.path().ends_with("/open") {
            true => (StatusCode::OK, r#"{"messages_ready": 30, "messages_unacknowledged": 0}"#),
            false => (StatusCode::UNAUTHORIZED, r#"{"error": "not_authorized"}"#),
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let (address, id) = (listener.local_addr()?, unique("rabbit"));
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    let account = Account::at(shared_moto())?;
    account.aws.secrets_manager_client().create_secret().name(&id).secret_string(PASSWORD).send().await?;
    let on_rabbit = |name: &str| {
        let queue =
            format!("kind = 'rabbitmq', url = 'http://{address}', name = '{name}', password = 'secretsmanager:{id}'");
        pool(name, "").replace(&format!("kind = 'command', name = '{name}', command = ['cat', '{name}.queue']"), &queue)
    };
    Ok(on_rabbit("open") + &on_rabbit("shut"))
}

#[track_caller]
fn assert_clean(text: &str) {
    for secret in [PASSWORD, ENCODED, SESSION_TOKEN] {
        assert!(!text.contains(secret), "{secret} is in:\n{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_command_shows_it_at_any_log_level() -> Result<()> {
    let site = Site::on(shared_moto(), &pools().await?)?;
    site.write("open.size", "0")?;
    site.write("shut.size", "0")?;
    let loud = [
        ("HEADCOUNT_LOG", "trace"),
        ("RUST_LOG", "trace"),
        ("LOG_SENSITIVE_BODIES", "true"),
        ("AWS_SESSION_TOKEN", SESSION_TOKEN),
    ];
    let mut daemon = Process::spawn(site.command("run --listen 127.0.0.1:0")?.envs(loud))?;
    daemon.wait_for_output("resize from 0 to 3")?;
    daemon.wait_for_output("queue shut cannot be read")?;
    site.write("headcount.toml", site.read("headcount.toml") + &format!("password = {PASSWORD}"))?;
    daemon.signal(Signal::SIGHUP)?;
    daemon.wait_for_output("not reloaded")?;
    daemon.terminate()?;
    assert_clean(&daemon.output());

    site.write("headcount.toml", site.read("headcount.toml").replace(&format!("password = {PASSWORD}"), ""))?;
    for line in ["run --once --json", "check", "status --json", "explain shut"] {
        let Ended { out, err, .. } = Ended::of(site.command(line)?.envs(loud))?;
        assert!(out.contains("cannot be read"), "{line}: {out}{err}");
        assert_clean(&(out + &err));
    }
    site.files()?.iter().for_each(|file| assert_clean(&site.read(file)));
    Ok(())
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn nor_does_an_embedding_program_that_traces_everything() -> Result<()> {
    let config = Config::parse(&pools().await?)?;
    let log = Log::default();
    let writer = log.clone();
    let everything =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(move || writer.clone());
    let _guard = tracing::subscriber::set_default(everything.finish());
    let connector = Connector::new().with_aws(headcount_aws::Aws::new(sdk_config(shared_moto())));
    let reports = connector.with_store(Arc::new(MemoryStore::default())).engine(&config).await?.tick().await;
    assert_eq!(reports[0].decision.as_ref().and_then(|decision| decision.summary.waiting), Some(30));
    let log = String::from_utf8(log.0.lock().unwrap().clone())?;
    assert!(log.contains("TRACE"), "the clients' own logs are on");
    assert_clean(&log);
    Ok(())
}
