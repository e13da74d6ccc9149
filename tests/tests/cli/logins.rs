//! The AWS CLI's logins, `--profile` and `--region`. One loopback mock stands for SSO's portal and for every service.

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use headcount_testbed::NOWHERE;
use serde_json::json;

use crate::site::{Ended, Site, aws_pool};

const PROFILES: &str = "
[profile process]
credential_process = cat process.json
region = eu-west-2
[profile slow]
credential_process = sh -c 'sleep 7; cat process.json'
[profile broken]
credential_process = sh -c 'echo the vault is locked >&2; exit 3'
[profile sso]
sso_session = work
sso_account_id = 111122223333
sso_role_name = Admin
[sso-session work]
sso_region = us-east-1
sso_start_url = http://127.0.0.1:9/start
[profile console]
login_session = arn:aws:iam::111122223333:user/me
[profile mfa]
role_arn = arn:aws:iam::111122223333:role/admin
source_profile = process
mfa_serial = arn:aws:iam::111122223333:mfa/me
";
/// Named by the SHA-1 of the SSO session's name.
const SSO_CACHE: &str = ".aws/sso/cache/e274eeff768c6396088ec6eb091f4bf4d47ab1e0.json";
/// Named by the SHA-256 of the login session.
const LOGIN_CACHE: &str = ".aws/login/cache/6eeec053fe13079aaf7fd81065ec5ecbdb93674f20700e51842d0c769b240c8a.json";
const SESSION_TOKEN: &str = "token-of-the-session";
const FAR_OFF: &str = "2099-01-01T00:00:00Z";

struct Rig {
    site: Site,
    url: String,
    /// The Authorization header of each call.
    signatures: Arc<Mutex<Vec<String>>>,
}

impl Rig {
    /// Each service refuses, at length and repeating the session's token.
    async fn new() -> Result<Self> {
        let signatures = Arc::<Mutex<Vec<String>>>::default();
        let seen = Arc::clone(&signatures);
        let answer = async move |uri: Uri, headers: HeaderMap| {
            let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
            if uri.path() == "/federation/credentials" && header("x-amz-sso_bearer_token") == "good" {
                let keys = json!({ "accessKeyId": "SSOKEY", "secretAccessKey": "s", "sessionToken": SESSION_TOKEN, "expiration": 4_070_908_800_000_u64 });
                return (StatusCode::OK, json!({ "roleCredentials": keys }).to_string());
            } else if uri.path() == "/federation/credentials" {
                let refusal =
                    json!({ "__type": "UnauthorizedException", "message": "Session token not found or invalid" });
                return (StatusCode::UNAUTHORIZED, refusal.to_string());
            }
            seen.lock().unwrap().push(header("authorization").to_owned());
            let length = if header("authorization").contains("ap-south-1") { 30 << 20 } else { 100_000 };
            let message = format!("{} is refused {}", header("x-amz-security-token"), "x".repeat(length));
            (StatusCode::BAD_REQUEST, json!({ "__type": "Refused", "message": message }).to_string())
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());

        let site = Site::on(&url, &aws_pool("jobs", ""))?;
        for folder in [".aws/sso/cache", ".aws/login/cache"] {
            std::fs::create_dir_all(site.path(folder))?;
        }
        site.write("profiles", PROFILES)?;
        let keys =
            json!({ "Version": 1, "AccessKeyId": "PROCESSKEY", "SecretAccessKey": "s", "SessionToken": SESSION_TOKEN });
        site.write("process.json", keys.to_string())?;
        Ok(Self { site, url, signatures })
    }

    /// With `profile`, that is AWS_PROFILE and the environment has no keys.
    fn run(&self, line: &str, profile: Option<&str>) -> Result<Ended> {
        let mut command = self.site.command(line)?;
        command.env("AWS_CONFIG_FILE", self.site.path("profiles")).env("HOME", self.site.path(""));
        command.env("PATH", format!("{}:/usr/bin:/bin", self.site.path("").display())).env("HTTPS_PROXY", NOWHERE);
        for service in ["SSO", "SSO_OIDC", "SIGNIN", "STS"] {
            command.env(format!("AWS_ENDPOINT_URL_{service}"), &self.url);
        }
        if let Some(profile) = profile {
            command.env("AWS_PROFILE", profile).env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
        }
        Ended::of(&mut command)
    }

    /// There have been calls since the last look, and all were signed so.
    #[track_caller]
    fn assert_signed(&self, key: &str, region: &str, ended: &Ended) {
        let signatures = std::mem::take(&mut *self.signatures.lock().unwrap());
        let is_right = |it: &String| it.contains(&format!("Credential={key}/")) && it.contains(&format!("/{region}/"));
        assert!(!signatures.is_empty() && signatures.iter().all(is_right), "{signatures:#?} {ended:#?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_profile_signs_in() -> Result<()> {
    let rig = Rig::new().await?;
    rig.site.write(SSO_CACHE, json!({ "accessToken": "good", "expiresAt": FAR_OFF }).to_string())?;
    let keys = json!({ "accessKeyId": "LOGINKEY", "secretAccessKey": "s", "sessionToken": SESSION_TOKEN, "accountId": "111122223333", "expiresAt": FAR_OFF });
    let login = json!({ "accessToken": keys, "refreshToken": "r", "clientId": "c", "dpopKey": "k" });
    rig.site.write(LOGIN_CACHE, login.to_string())?;
    let export = "configure export-credentials --format process --profile mfa";
    rig.site.write("aws", format!("#!/bin/sh\n[ \"$*\" = '{export}' ] && sed s/PROCESSKEY/MFAKEY/ process.json"))?;
    std::fs::set_permissions(rig.site.path("aws"), std::fs::Permissions::from_mode(0o755))?;

    for (profile, key) in [("process", "PROCESSKEY"), ("sso", "SSOKEY"), ("console", "LOGINKEY"), ("mfa", "MFAKEY")] {
        rig.assert_signed(key, "us-east-1", &rig.run("status", Some(profile))?);
        rig.assert_signed(key, "us-east-1", &rig.run(&format!("status --profile {profile}"), None)?);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_may_take_longer_than_a_call() -> Result<()> {
    let rig = Rig::new().await?;
    rig.assert_signed("PROCESSKEY", "us-east-1", &rig.run("status", Some("slow"))?);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn every_command_takes_the_profile_and_the_region() -> Result<()> {
    let rig = Rig::new().await?;
    for line in [
        "init --workers agent --config new.toml",
        "check",
        "status",
        "record",
        "record --queue jobs",
        "explain --stack s",
        "pause --stack s",
        "resume --stack s",
        "uninstall",
        "run --once",
    ] {
        let ended = rig.run(&format!("{line} --profile process --region eu-north-1"), None)?;
        rig.assert_signed("PROCESSKEY", "eu-north-1", &ended);
    }
    rig.run("status --profile proces", None)?.expect(2, &["no AWS profile \"proces\"", "broken, console"]);
    rig.run("status --region example.com/", None)?.expect(2, &["as in eu-west-1"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_that_fails_says_why_in_its_own_words() -> Result<()> {
    let rig = Rig::new().await?;
    let fails = |profile: &str, sayings: &[&str]| {
        let ended = rig.run("check", Some(profile))?;
        ended.expect(1, sayings);
        assert!(!ended.out.contains("set AWS_PROFILE"), "{}", ended.out);
        anyhow::Ok(())
    };
    fails("broken", &["the vault is locked", "credential_process"])?;
    fails("absent", &["no AWS profile \"absent\""])?;
    fails("console", &[".aws/login/cache", "aws login"])?;
    fails("sso", &["cached SSO token", "aws sso login"])?;
    rig.site.write(SSO_CACHE, json!({ "accessToken": "good", "expiresAt": "2020-01-01T00:00:00Z" }).to_string())?;
    fails("sso", &["SSO token has expired", "aws sso login"])?;
    rig.site.write(SSO_CACHE, json!({ "accessToken": "revoked", "expiresAt": FAR_OFF }).to_string())?;
    fails("sso", &["Session token not found or invalid", "aws sso login"])?;
    assert_eq!(rig.signatures.lock().unwrap().len(), 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_is_cut_short_and_holds_no_token() -> Result<()> {
    let rig = Rig::new().await?;
    let ended = rig.run("init --workers agent --config new.toml", Some("process"))?;
    ended.expect(1, &["[hidden] is refused xxx"]);
    assert!(ended.err.len() < 1000 && !ended.err.contains(SESSION_TOKEN), "{}", ended.err);
    // A reply of 30 MB is not read to its end, and so has no message.
    rig.run("init --workers agent --config new.toml --region ap-south-1", Some("process"))?.expect(1, &["(HTTP 400)"]);
    Ok(())
}
