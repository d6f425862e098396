//! OpenTelemetry's base-2 exponential histogram, for values that are not negative.
//!
//! The SDK's own can be filled only through its meters, which attach no exemplars.

use std::collections::BTreeMap;
use std::ops::Range;

/// The specification's defaults.
const FINEST_SCALE: i32 = 20;
const MOST_BUCKETS: usize = 160;

/// Bucket `i` holds the values above `base^i` and up to `base^(i+1)`, where `base` is `2^(2^-scale)`.
#[derive(Clone, Debug, Default)]
pub struct Exponential {
    /// How often neighbouring buckets have been merged, each time lowering the scale by one.
    merges: i32,
    counts: BTreeMap<i32, u64>,
    zero_count: u64,
    range: Option<(f64, f64)>,
}

impl Exponential {
    pub fn record(&mut self, value: f64) {
        let (least, most) = self.range.unwrap_or((value, value));
        self.range = Some((least.min(value), most.max(value)));
        if value == 0.0 {
            self.zero_count += 1;
            return;
        }
        // The logarithm of a power of two is exact, so such a value ends its bucket, as it must.
        let finest_index = (value.log2() * f64::from(1 << FINEST_SCALE)).ceil() as i32 - 1;
        *self.counts.entry(finest_index >> self.merges).or_default() += 1;
        while self.indexes().len() > MOST_BUCKETS {
            self.merges += 1;
            for (index, count) in std::mem::take(&mut self.counts) {
                *self.counts.entry(index >> 1).or_default() += count;
            }
        }
    }

    pub fn scale(&self) -> i32 {
        FINEST_SCALE - self.merges
    }

    pub fn zero_count(&self) -> u64 {
        self.zero_count
    }

    /// The least and the greatest value.
    pub fn range(&self) -> Option<(f64, f64)> {
        self.range
    }

    /// The index of the first bucket, and the counts from there on.
    pub fn buckets(&self) -> (i32, Vec<u64>) {
        let count = |index| self.counts.get(&index).copied().unwrap_or(0);
        (self.indexes().start, self.indexes().map(count).collect())
    }

    fn indexes(&self) -> Range<i32> {
        match (self.counts.first_key_value(), self.counts.last_key_value()) {
            (Some((first, _)), Some((last, _))) => *first..last + 1,
            _ => 0..0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts by the specification's bounds, with no logarithm.
    fn count_in(values: &[f64], index: i32, scale: i32) -> u64 {
        let bound = |index: i32| (f64::from(index) * 2f64.powi(-scale)).exp2();
        let is_inside = |value: &&f64| bound(index) < **value && **value <= bound(index + 1);
        values.iter().filter(is_inside).count() as u64
    }

    #[test]
    fn any_durations_are_in_their_buckets_at_the_finest_scale_that_fits() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let least = random.u64(..) >> random.u32(1..64);
            let most = least + (random.u64(..) >> random.u32(1..64));
            let (mut histogram, mut values) = (Exponential::default(), Vec::new());
            for _ in 0..random.usize(1..60) {
                let value = match random.u8(..40) {
                    0 => 0.0,
                    1 => 2f64.powi(random.i32(-20..12)),
                    _ => random.u64(least..=most) as f64 / 1e9,
                };
                histogram.record(value);
                values.push(value);
            }

            let (scale, (offset, counts)) = (histogram.scale(), histogram.buckets());
            for (index, count) in (offset..).zip(&counts) {
                assert_eq!(*count, count_in(&values, index, scale), "seed {seed}");
            }
            let zeros = values.iter().filter(|value| **value == 0.0).count() as u64;
            assert_eq!(histogram.zero_count(), zeros);
            assert_eq!(counts.iter().sum::<u64>() + zeros, values.len() as u64, "seed {seed}");
            values.sort_by(f64::total_cmp);
            assert_eq!(histogram.range(), Some((values[0], values[values.len() - 1])));

            assert!(counts.len() <= 160 && scale <= 20, "seed {seed}");
            if scale < 20 {
                let finer = 2 * offset..2 * (offset + counts.len() as i32);
                let used: Vec<i32> =
                    finer.filter(|index| count_in(&values, *index, scale + 1) > 0).collect();
                assert!(used[used.len() - 1] - used[0] >= 160, "seed {seed}: a finer scale fits");
            }
        }
    }
}
