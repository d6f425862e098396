//! A gauge that counts what is stuck now, by labels that include a namespace.

use std::collections::BTreeMap;
use std::time::Instant;

use termtrace_core::model::time::Nanos;

use super::Labels;

/// Namespaces come and go, so this many series that have gone back to 0 are kept, and no more.
const MOST_SERIES: usize = 500;

struct Item {
    labels: Labels,
    age_when_told: Nanos,
    told: Instant,
}

#[derive(Default)]
pub struct StuckGauge {
    /// By sandbox or by UID, while that is stuck. The core bounds the number of those.
    items: BTreeMap<String, Vec<Item>>,
    /// So that a series goes to 0 and does not just vanish.
    ever: BTreeMap<Labels, f64>,
}

impl StuckGauge {
    /// Replaces what is counted for `key`. Each of `stuck` has its labels and its age.
    pub fn set(&mut self, key: &str, stuck: Vec<(Labels, Nanos)>) {
        self.items.remove(key);
        for (labels, age_when_told) in stuck {
            if self.ever.len() == MOST_SERIES && !self.ever.contains_key(&labels) {
                self.ever.clear();
            }
            self.ever.insert(labels.clone(), 0.0);
            let item = Item { labels, age_when_told, told: Instant::now() };
            self.items.entry(key.into()).or_default().push(item);
        }
    }

    pub fn counts(&self) -> Vec<(Labels, f64)> {
        let mut counts = self.ever.clone();
        for item in self.items.values().flatten() {
            *counts.entry(item.labels.clone()).or_default() += 1.0;
        }
        if counts.is_empty() { vec![(Labels::new(), 0.0)] } else { counts.into_iter().collect() }
    }

    pub fn oldest_seconds(&self) -> f64 {
        let age = |item: &Item| item.age_when_told as f64 / 1e9 + item.told.elapsed().as_secs_f64();
        self.items.values().flatten().map(age).fold(0.0, f64::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_goes_to_zero_and_only_such_series_are_ever_dropped() {
        let labels = |number: usize| vec![("namespace", number.to_string().into())];
        let mut gauge = StuckGauge::default();
        gauge.set("lasting", vec![(labels(0), 0)]);
        for number in 1..=3 * MOST_SERIES {
            gauge.set("passing", vec![(labels(number), 0)]);
            gauge.set("passing", Vec::new());
            let counts = gauge.counts();
            assert!(counts.len() <= MOST_SERIES + 1);
            assert!(counts.contains(&(labels(0), 1.0)) && counts.contains(&(labels(number), 0.0)));
        }
    }
}
