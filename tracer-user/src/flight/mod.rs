//! The flight recorder: a recording for each teardown, kept so that it can be told hours later
//! and taken up again after a restart.

pub mod journal;
pub mod store;

use crate::model::observation::Observation;

/// Interleaves recordings of one boot. Each keeps its own order, which is not quite that of time:
/// an answer is stamped with the start of its reading.
pub fn merge(recordings: impl IntoIterator<Item = Vec<Observation>>) -> Vec<Observation> {
    let mut all = Vec::new();
    for recording in recordings {
        let mut latest = 0;
        all.extend(recording.into_iter().map(|observation| {
            latest = observation.at.max(latest);
            (latest, observation)
        }));
    }
    all.sort_by_key(|(latest, _)| *latest);
    all.into_iter().map(|(_, observation)| observation).collect()
}
