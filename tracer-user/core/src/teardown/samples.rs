//! The samples of one step, and how its time is divided among them.

use std::cmp::Reverse;

use crate::diagnose::holdup::Holdup;
use crate::facts::Container;
use crate::model::report::Wait;
use crate::model::time::{MILLISECOND, Nanos, WallClock};

/// With the back-off, a step would have to last for weeks to change its wait this often.
const MOST_STRETCHES: usize = 64;
/// A sample stands for this much time on either side, or for a third of the step's age if that is
/// more. That bridges the usual pauses, so only a sample that is missing leaves time unsampled.
const LEAST_REACH: Nanos = 1250 * MILLISECOND;

/// How far beyond its own moment a sample is believed, the shortest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Near,
    /// It is a finding, or the result of a close look, and holds until something else is seen.
    Onward,
    /// Nothing can have changed during the step.
    WholeStep,
}

/// Samples in a row that agree.
struct Stretch {
    first: Nanos,
    last: Nanos,
    holdup: Holdup,
    reach: Reach,
}

/// Earliest first.
#[derive(Default)]
pub struct Samples(Vec<Stretch>);

fn reach(step_start: Nanos, at: Nanos) -> Nanos {
    LEAST_REACH.max(at.saturating_sub(step_start) / 3)
}

impl Samples {
    /// Whether the last sample has shown a culprit by itself. One that took a close look to find
    /// may have gone since, which only another close look can show.
    pub fn is_explained(&self) -> bool {
        self.0.last().is_some_and(|it| it.holdup.culprit.is_some() && it.reach != Reach::Onward)
    }

    /// A step can begin anew, as a grace does after somebody's reload signal.
    pub fn is_complete(&self, step_start: Nanos) -> bool {
        self.0.last().is_some_and(|last| last.reach == Reach::WholeStep && last.last >= step_start)
    }

    pub fn add(&mut self, step_start: Nanos, at: Nanos, holdup: Holdup, own_reach: Reach) {
        if let Some(last) = self.0.last_mut().filter(|last| last.last >= step_start) {
            let name = |holdup: &Holdup| holdup.culprit.as_ref().map(|it| it.name.clone());
            let is_near = at <= last.last + 2 * reach(step_start, last.last);
            let is_lasting = last.reach != Reach::Near;
            let shows_nothing = holdup.culprit.is_none() && own_reach == Reach::Near;
            if (is_lasting && shows_nothing) || (is_near && holdup.summary == last.holdup.summary) {
                (last.last, last.reach) = (last.last.max(at), last.reach.max(own_reach));
                return;
            }
            // A finding tells what the samples before it could not, or bears them out.
            if own_reach != Reach::Near && is_near && !is_lasting {
                if last.holdup.culprit.is_none() {
                    (last.holdup, last.last, last.reach) = (holdup, last.last.max(at), own_reach);
                    return;
                }
                if name(&last.holdup) == name(&holdup) && own_reach == Reach::Onward {
                    (last.last, last.reach) = (last.last.max(at), own_reach);
                    return;
                }
            }
        }
        if self.0.len() < MOST_STRETCHES {
            let at = self.0.last().map_or(at, |last| at.max(last.last));
            self.0.push(Stretch { first: at, last: at, holdup, reach: own_reach });
        }
    }

    /// Gives each moment from `start` to `end` to the sample that is nearest, if one is near enough.
    /// The rest goes to `otherwise`.
    pub fn divide(
        &self,
        start: Nanos,
        end: Nanos,
        otherwise: Holdup,
        container: Option<&Container>,
        clock: WallClock,
    ) -> Vec<Wait> {
        let own: Vec<&Stretch> =
            self.0.iter().filter(|it| it.last >= start && it.first <= end).collect();
        let (mut waits, mut cursor) = (Vec::new(), start);
        let mut give = |holdup: &Holdup, until: Nanos| {
            let until = until.min(end);
            if until > cursor {
                entry(&mut waits, holdup).periods.push((clock.time(cursor), until - cursor));
                cursor = until;
            }
        };
        for (index, stretch) in own.iter().enumerate() {
            if stretch.reach != Reach::WholeStep {
                give(&otherwise, stretch.first.saturating_sub(reach(start, stretch.first)));
            }
            let next = own.get(index + 1).map(|next| next.first);
            let until = match stretch.reach {
                Reach::Near => {
                    let halfway = next.map_or(end, |next| next.midpoint(stretch.last));
                    halfway.min(stretch.last + reach(start, stretch.last))
                }
                Reach::Onward | Reach::WholeStep => next.unwrap_or(end),
            };
            give(stretch.holdup.in_hindsight(container), until);
        }
        give(&otherwise, end);
        waits.sort_by_key(|wait| Reverse(wait.duration()));
        waits
    }
}

fn entry<'a>(waits: &'a mut Vec<Wait>, holdup: &Holdup) -> &'a mut Wait {
    let index = waits.iter().position(|wait| wait.summary == holdup.summary).unwrap_or_else(|| {
        let Holdup { summary, cause, culprit, chain, .. } = holdup.clone();
        waits.push(Wait { summary, cause, culprit, chain, periods: Vec::new() });
        waits.len() - 1
    });
    &mut waits[index]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::answer::Culprit;
    use crate::model::time::SECOND;

    /// Each sample has its time in milliseconds and its culprit, with `?` for none.
    fn divided(samples: &[(Nanos, &str, Reach)], end: Nanos) -> Vec<(String, Nanos)> {
        let mut all = Samples::default();
        for &(at, name, reach) in samples {
            let culprit = (name != "?").then(|| Culprit::process(name, 7));
            let holdup = Holdup { summary: name.into(), culprit, ..Holdup::default() };
            all.add(0, at * MILLISECOND, holdup, reach);
        }
        let otherwise = Holdup { summary: "-".into(), ..Holdup::default() };
        let waits = all.divide(0, end * MILLISECOND, otherwise, None, WallClock::default());
        waits.iter().map(|wait| (wait.summary.clone(), wait.duration() / MILLISECOND)).collect()
    }

    #[test]
    fn time_goes_to_the_nearest_sample_and_a_missing_one_leaves_it_unsampled() {
        use Reach::{Near, Onward, WholeStep};
        let check = |samples: &[_], end, expected: &[(&str, Nanos)]| {
            let expected: Vec<_> = expected.iter().map(|(it, ms)| (it.to_string(), *ms)).collect();
            assert_eq!(divided(samples, end), expected);
        };
        check(&[], 900, &[("-", 900)]);
        check(&[(500, "a", Near), (1000, "b", Near)], 2000, &[("b", 1250), ("a", 750)]);
        check(&[(250, "a", Near), (9000, "a", Near)], 9500, &[("a", 5000), ("-", 4500)]);
        check(&[(250, "?", Near), (750, "a", Onward), (999, "?", Near)], 9000, &[("a", 9000)]);
        check(&[(250, "a", Near), (750, "a", Onward)], 9000, &[("a", 9000)]);
        check(&[(250, "a", Near), (500, "?", Near)], 1000, &[("?", 625), ("a", 375)]);
        check(&[(5000, "a", WholeStep)], 30_000, &[("a", 30_000)]);
    }

    #[test]
    fn the_waits_of_any_samples_add_up_to_the_step_and_never_overlap() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..2000 {
            let (start, mut samples) = (random.u64(..5 * SECOND), Samples::default());
            let mut at = 0;
            for _ in 0..random.usize(..100) {
                at += random.u64(..4 * SECOND);
                let name = random.choice(["a", "b", ""]).unwrap();
                let culprit = (!name.is_empty()).then(|| Culprit::process(name, 7));
                let holdup = Holdup { summary: name.into(), culprit, ..Holdup::default() };
                let reach = random.choice([Reach::Near, Reach::Near, Reach::Onward]).unwrap();
                // A finding and a sample can come in either order.
                samples.add(start, at.saturating_sub(random.u64(..SECOND)), holdup, reach);
            }
            let (end, clock) = (start + random.u64(..100 * SECOND), WallClock::default());
            let waits = samples.divide(start, end, Holdup::default(), None, clock);
            let mut periods: Vec<_> = waits.into_iter().flat_map(|wait| wait.periods).collect();
            periods.sort();
            let mut cursor = start;
            for (from, duration) in periods {
                assert_eq!(clock.monotonic(from), cursor);
                cursor += duration;
            }
            assert_eq!(cursor, end);
        }
    }
}
