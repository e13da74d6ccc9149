//! A fleet that refuses a size gets the largest that it takes, in a run of the `headcount` binary.

use anyhow::Result;
use headcount_tests::fakes::Fake;
use headcount_tests::fakes::heroku::{self, Heroku};
use headcount_tests::fakes::marathon::{self, Marathon};

use crate::site::Site;
use crate::support::*;

#[test]
fn heroku_gets_as_many_performance_dynos_as_it_allows() -> Result<()> {
    let fake = Fake::start(Heroku::new(&["worker"]))?;
    fake.with(|heroku| heroku.size = "Performance-M");
    let (app, url) = (heroku::APP, fake.url());
    let fleet = format!(
        "kind = 'heroku', app = '{app}', process = 'worker', api_key = 'env:HEROKU_API_KEY', api_url = '{url}'"
    );
    assert_says(&Site::needing(20, &fleet, "")?.tick()?, "may have 10 dynos");
    assert_eq!(fake.with(|heroku| heroku.formation["worker"]), 10);
    Ok(())
}

#[test]
fn marathon_gets_as_many_instances_as_it_allows() -> Result<()> {
    let fake = Fake::start(Marathon::default())?;
    fake.with(|marathon| marathon.limit = Some(7));
    let fleet = format!("kind = 'marathon', url = '{}', app = '{}', token = 'file:token'", fake.url(), marathon::APP);
    let site = Site::needing(20, &fleet, "")?;
    site.folder.write("token", marathon::TOKEN)?;
    // Each size that it takes is a deployment, which the next may have to wait for.
    for _ in 0..7 {
        site.tick()?;
    }
    assert_eq!(fake.with(|marathon| marathon.instances), 7);
    Ok(())
}

fn command_fleet(set: &str) -> Result<(String, String)> {
    let site = Site::needing(20, &format!("kind = 'command', get = ['cat', 'size'], set = ['sh', '-c', {set:?}]"), "")?;
    let size = site.folder.write("size", "2")?;
    let said = site.tick()?;
    Ok((std::fs::read_to_string(size)?.trim().to_owned(), said))
}

#[test]
fn a_program_that_fails_and_changes_nothing_has_refused_the_size() -> Result<()> {
    let (size, said) = command_fleet("[ $0 -le 13 ] || { echo over quota >&2; exit 1; }; echo $0 > size")?;
    assert_eq!(size, "13");
    assert_says(&said, "over quota");
    Ok(())
}

#[test]
fn a_program_that_fails_halfway_is_not_asked_for_a_smaller_size() -> Result<()> {
    assert_eq!(command_fleet("[ $0 -le 13 ] || { echo 9 > size; exit 1; }; echo $0 > size")?.0, "9");
    Ok(())
}

#[test]
fn a_program_may_say_not_yet() -> Result<()> {
    let (size, said) = command_fleet("[ $0 -le 13 ] || exit 75; echo $0 > size")?;
    assert_eq!(size, "2");
    assert_says(&said, "did not resize");
    Ok(())
}
