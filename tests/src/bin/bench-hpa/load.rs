//! The jobs that every scaler gets: a steady load, a burst, twice that load, and a trickle.

const MEAN_JOB_S: f64 = 10.0;
const LONGEST_JOB_S: f64 = 45.0;
/// Each stretch's seconds, the jobs that come at once as it begins, and its arrivals a minute.
const STRETCHES: [(f64, usize, f64); 3] = [(150.0, 0, 24.0), (120.0, 40, 48.0), (270.0, 0, 4.0)];

pub struct Load {
    /// In order of arrival.
    pub jobs: Vec<Job>,
    pub seconds: f64,
}

pub struct Job {
    pub arrival_s: f64,
    pub duration_s: f64,
}

impl Load {
    /// `scale` shortens every stretch, and the burst with them.
    pub fn generate(seed: u64, scale: f64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut exponential = |mean: f64| -mean * (1.0 - random.f64()).ln();
        let mut arrivals = Vec::new();
        let mut seconds = 0.0;
        for (length, burst, per_minute) in STRETCHES {
            arrivals.extend(std::iter::repeat_n(seconds, (burst as f64 * scale) as usize));
            let mut next = seconds + exponential(60.0 / per_minute);
            seconds += length * scale;
            while next < seconds {
                arrivals.push(next);
                next += exponential(60.0 / per_minute);
            }
        }
        let job = |arrival_s| Job { arrival_s, duration_s: exponential(MEAN_JOB_S).min(LONGEST_JOB_S) };
        Self { jobs: arrivals.into_iter().map(job).collect(), seconds }
    }

    /// In slot-seconds.
    pub fn work(&self) -> f64 {
        self.jobs.iter().map(|job| job.duration_s).sum()
    }
}
