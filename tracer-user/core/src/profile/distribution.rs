//! Durations in little room, which can be merged and still give percentiles.
//!
//! A sparse one is written here since a profile keeps two for each of thousands of workloads, and
//! hdrhistogram's would each take tens of kilobytes.

use std::collections::BTreeMap;

use crate::model::time::Nanos;
use crate::wire::Milliseconds;

/// Durations that agree in this many leading bits share a bucket, and so differ by under 1%.
const LEADING_BITS: u32 = 8;

/// It has 128 buckets at most for each doubling of the durations.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// The longest duration in each bucket, and their number.
    buckets: BTreeMap<Nanos, (Nanos, u64)>,
}

impl Distribution {
    pub fn add(&mut self, duration: Nanos, count: u64) {
        let dropped_bits = (Nanos::BITS - duration.leading_zeros()).saturating_sub(LEADING_BITS);
        let bucket = self.buckets.entry(duration >> dropped_bits << dropped_bits).or_default();
        *bucket = (bucket.0.max(duration), bucket.1.saturating_add(count));
    }

    /// The least duration that this share of all do not exceed. `None` if there is none.
    pub fn percentile(&self, percent: u8) -> Option<Milliseconds> {
        let all: u128 = self.buckets.values().map(|(_, count)| u128::from(*count)).sum();
        let mut seen = 0;
        for &(nanos, count) in self.buckets.values() {
            seen += u128::from(count);
            if seen * 100 >= all * u128::from(percent) {
                return Some(Milliseconds { nanos });
            }
        }
        None
    }

    pub fn counts(&self) -> Vec<(Milliseconds, u64)> {
        self.buckets.values().map(|&(nanos, count)| (Milliseconds { nanos }, count)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_percentile_is_within_a_hundredth_of_the_true_one() {
        let mut random = fastrand::Rng::with_seed(13);
        for _ in 0..200 {
            let duration = |random: &mut fastrand::Rng| random.u64(..) >> random.u32(20..64);
            let mut all: Vec<Nanos> =
                (0..random.usize(1..500)).map(|_| duration(&mut random)).collect();
            let mut distribution = Distribution::default();
            all.iter().for_each(|duration| distribution.add(*duration, 1));
            all.sort_unstable();
            for percent in [50, 90, 99, 100] {
                let exact = all[(all.len() * usize::from(percent)).div_ceil(100) - 1];
                let given = distribution.percentile(percent).unwrap().nanos;
                assert!((exact..=exact + exact / 100).contains(&given), "{exact} {given}");
            }
        }
        assert_eq!(Distribution::default().percentile(50), None);
    }
}
