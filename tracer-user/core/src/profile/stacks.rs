//! A profile as stacks, which is how pprof, folded files and flame graphs take it.

use crate::model::text::printable;
use crate::model::time::Nanos;
use crate::wire::profile::Profile;

/// The frames go from the workload to its step, along the chain, and end in what was waited for.
#[derive(Clone, Debug, PartialEq)]
pub struct Stack {
    /// Each is printable, and may hold any other character.
    pub frames: Vec<String>,
    pub duration: Nanos,
}

/// They add up to the profile's total.
pub fn stacks(profile: &Profile) -> Vec<Stack> {
    let mut stacks = Vec::new();
    let mut add = |frames: Vec<&str>, duration: Nanos| {
        if duration > 0 {
            stacks.push(Stack { frames: frames.into_iter().map(printable).collect(), duration });
        }
    };
    let title = profile.title();
    for step in &profile.steps {
        let place = match &step.container {
            Some(container) => format!("{} ({container})", step.name),
            None => step.name.clone(),
        };
        let mut rest = step.duration_ms.nanos;
        for wait in &step.waits {
            let mut frames = vec![&*title, &*place];
            frames.extend(wait.chain.iter().map(|link| link.name.as_str()));
            frames.push(&wait.summary);
            add(frames, wait.duration_ms.nanos);
            rest = rest.saturating_sub(wait.duration_ms.nanos);
        }
        add(vec![&title, &place], rest);
    }
    stacks
}
