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
    let title = profile.title();
    for step in &profile.steps {
        let place = match &step.container {
            Some(container) => format!("{} ({container})", step.name),
            None => step.name.clone(),
        };
        for (duration, wait) in step.parts().filter(|(duration, _)| *duration > 0) {
            let mut frames = vec![&*title, &*place];
            if let Some(wait) = wait {
                frames.extend(wait.chain.iter().map(|link| link.name.as_str()));
                frames.push(&wait.summary);
            }
            stacks.push(Stack { frames: frames.into_iter().map(printable).collect(), duration });
        }
    }
    stacks
}
