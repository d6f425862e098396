//! Counters for something that comes and goes, such as a workload, with a bound on their number.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use super::{Count, Labels};

/// A row that has not grown for this long has been scraped, and may give its place to a new one.
const IDLE: Duration = Duration::from_secs(3600);

struct Row<T> {
    values: T,
    since: SystemTime,
    used: Instant,
}

/// It has at most `MOST` rows of their own, and then those for the overflow.
pub struct Bounded<T, const MOST: usize> {
    rows: BTreeMap<Labels, Row<T>>,
    /// Their labels come from fixed sets of names, and they stay.
    overflow: BTreeMap<Labels, Row<T>>,
}

impl<T, const MOST: usize> Default for Bounded<T, MOST> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), overflow: BTreeMap::new() }
    }
}

impl<T: Default, const MOST: usize> Bounded<T, MOST> {
    /// The values under `own` or, if no room can be made for those, the ones under `overflow`.
    pub fn row(&mut self, own: Labels, overflow: Labels, now: Instant) -> &mut T {
        let has_room = own != overflow && (self.rows.contains_key(&own) || self.make_room(now));
        let entry = if has_room { self.rows.entry(own) } else { self.overflow.entry(overflow) };
        let new = || Row { values: T::default(), since: SystemTime::now(), used: now };
        let row = entry.or_insert_with(new);
        row.used = now;
        &mut row.values
    }

    /// A row goes only when its place is needed, since a series that comes back starts again at 0.
    fn make_room(&mut self, now: Instant) -> bool {
        if self.rows.len() < MOST {
            return true;
        }
        let Some((labels, oldest)) = self.rows.iter().min_by_key(|(_, row)| row.used) else {
            return false;
        };
        if now.duration_since(oldest.used) < IDLE {
            return false;
        }
        self.rows.remove(&labels.clone());
        true
    }

    /// One series for each row.
    pub fn counts(&self, value: impl Fn(&T) -> f64) -> Vec<Count> {
        self.split_counts(|values| vec![(Labels::new(), value(values))])
    }

    /// Several series for each row, which `split` gives with their further labels.
    pub fn split_counts(&self, split: impl Fn(&T) -> Vec<(Labels, f64)>) -> Vec<Count> {
        let mut counts = Vec::new();
        for (labels, row) in self.rows.iter().chain(&self.overflow) {
            for (more, value) in split(&row.values) {
                let labels = [labels.clone(), more].concat();
                counts.push(Count { labels, value, since: Some(row.since) });
            }
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_overflows_until_a_row_has_been_idle_for_an_hour() {
        let labels = |name: &'static str| vec![("name", name.into())];
        let (mut table, start) = (Bounded::<f64, 2>::default(), Instant::now());
        for (minute, name, expected) in [
            (0, "web", "web=1"),
            (1, "job-1", "job-1=1 web=1"),
            (59, "job-2", "job-1=1 web=1 =1"),
            (59, "web", "job-1=1 web=2 =1"),
            (59, "", "job-1=1 web=2 =2"),
            (61, "job-3", "job-3=1 web=2 =2"),
            (62, "job-4", "job-3=1 web=2 =3"),
            (900, "web", "job-3=1 web=3 =3"),
        ] {
            let now = start + Duration::from_secs(60 * minute);
            *table.row(labels(name), labels(""), now) += 1.0;
            let counts = table.counts(|value| *value);
            let shown: Vec<String> =
                counts.iter().map(|it| format!("{}={}", it.labels[0].1, it.value)).collect();
            assert_eq!(shown.join(" "), expected, "at minute {minute}");
        }
    }
}
