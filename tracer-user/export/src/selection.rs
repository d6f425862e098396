//! The pods that a run was asked about.

use termtrace_core::model::identity::PodName;
use termtrace_core::wire::recording::RunSettings;
use wildmatch::WildMatch;

pub struct Selection {
    namespace: Option<String>,
    pod: Option<WildMatch>,
}

impl Selection {
    pub fn of(settings: &RunSettings) -> Self {
        let pod = settings.pod.as_deref().map(WildMatch::new);
        Self { namespace: settings.namespace.clone(), pod }
    }

    pub fn has(&self, pod: &PodName) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
            && self.pod.as_ref().is_none_or(|glob| glob.matches(&pod.name))
    }
}
