//! Job times from a queue's metrics, by Little's law: the time spent in flight, over the jobs that ended.

use std::time::Duration;

use headcount_aws::account::Traffic;
use headcount_core::time::MINUTE;

/// A stretch with less than this is too thin for a figure of its own. The in-flight count is one sample a minute, and
/// jobs that straddle the stretch's ends are counted on one side only.
const ENOUGH: Totals = Totals { minutes: 60.0, in_flight: 60.0, deleted: 100.0, received: 0.0 };
/// So that those which straddle its ends are few, a stretch lasts this many job times.
const JOB_TIMES_PER_STRETCH: f64 = 20.0;

#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    minutes: f64,
    /// In job-minutes.
    in_flight: f64,
    pub deleted: f64,
    pub received: f64,
}

impl Totals {
    pub fn of(periods: &[Traffic], each: Duration) -> Self {
        periods.iter().fold(Self::default(), |totals, period| totals.and(period, each))
    }

    fn and(self, period: &Traffic, length: Duration) -> Self {
        let minutes = length.div_duration_f64(MINUTE);
        Self {
            minutes: self.minutes + minutes,
            in_flight: self.in_flight + period.in_flight * minutes,
            deleted: self.deleted + period.deleted,
            received: self.received + period.received,
        }
    }

    /// The mean, retries included. `None` if no job was ever seen in flight, or none ended.
    pub fn job_seconds(&self) -> Option<f64> {
        (self.in_flight > 0.0 && self.deleted > 0.0).then(|| 60.0 * self.in_flight / self.deleted)
    }

    fn is_enough(&self) -> bool {
        let long_enough = |seconds| 60.0 * self.minutes >= JOB_TIMES_PER_STRETCH * seconds;
        self.minutes >= ENOUGH.minutes
            && self.in_flight >= ENOUGH.in_flight
            && self.deleted >= ENOUGH.deleted
            && self.job_seconds().is_some_and(long_enough)
    }
}

/// The mean job time for each of the minutes, so that a change over the day or the week is kept.
pub fn job_seconds(minutes: &[Traffic]) -> Option<Vec<f64>> {
    let mut ends = Vec::new();
    let mut stretch = Totals::default();
    for (index, minute) in minutes.iter().enumerate() {
        stretch = stretch.and(minute, MINUTE);
        if stretch.is_enough() {
            ends.push(index + 1);
            stretch = Totals::default();
        }
    }
    // What is left over joins the last stretch.
    ends.pop();
    ends.push(minutes.len());
    let mut times = Vec::with_capacity(minutes.len());
    for end in ends {
        times.resize(end, Totals::of(&minutes[times.len()..end], MINUTE).job_seconds()?);
    }
    Some(times)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steady(minutes: usize, jobs: f64, in_flight: f64) -> Vec<Traffic> {
        vec![Traffic { sent: jobs, received: jobs, deleted: jobs, in_flight }; minutes]
    }

    #[test]
    fn a_change_of_job_time_is_kept() {
        let times = job_seconds(&[steady(120, 10.0, 5.0), steady(130, 10.0, 20.0)].concat()).unwrap();
        assert_eq!((times.len(), times[0], times[119], times[120], times[249]), (250, 30.0, 30.0, 120.0, 120.0));
    }

    #[test]
    fn rare_long_jobs_are_not_cut_up() {
        let two_hour_job = [steady(119, 0.0, 1.0), steady(1, 1.0, 1.0), steady(300, 0.0, 0.0)].concat();
        assert!(job_seconds(&two_hour_job.repeat(3)).unwrap().iter().all(|&time| time == 7200.0));
    }

    #[test]
    fn jobs_never_seen_in_flight_have_no_time() {
        assert_eq!(job_seconds(&steady(600, 10.0, 0.0)), None);
    }
}
