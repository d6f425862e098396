//! Takes up the pods that are on the node and in the API when tracing begins.

use std::time::{Duration, Instant};

use termtrace_core::model::api::UNSEEN_WITHOUT_API;
use termtrace_core::model::observation::{Event, Observation};

use super::{ApiLink, Live, StartWatch};
use crate::clock;
use crate::inspect::workers::{Answer, Quick};
use crate::inspect::{NoRuntime, Survey};

/// Tracing does not wait longer than this for the API's first list.
const API_WAIT: Duration = Duration::from_secs(5);

/// Nor longer than this for the first survey. The pods are then taken up when it comes.
const SURVEY_WAIT: Duration = Duration::from_secs(30);

/// Never ready without an API.
async fn next_of(api: &mut Option<ApiLink>) -> Option<Observation> {
    match api {
        Some(api) => api.observations.recv().await,
        None => std::future::pending().await,
    }
}

impl Live {
    /// Finds the pods that are already there, and says that tracing has begun.
    pub async fn begin(&mut self, watch: Option<StartWatch>) {
        let at = clock::now();
        self.run.check_wall_clock(at);
        let survey = self.first_survey().await;
        if !self.has_runtime {
            log::warn!("{}. Waiting for one. {}", NoRuntime::PROBLEM, NoRuntime::FIX);
        }
        self.api = watch.map(|start| start(survey.pods()));
        self.adopt(at, survey);
        let has_api = self.api.is_some();
        let first_list = async {
            while let Some(Observation { at, event }) = next_of(&mut self.api).await {
                let is_last = matches!(event, Event::ApiAccess { .. });
                self.observe(at, event);
                if is_last {
                    break;
                }
            }
        };
        let is_listed =
            tokio::time::timeout(if has_api { API_WAIT } else { Duration::ZERO }, first_list)
                .await
                .is_ok();
        if has_api && !is_listed {
            log::warn!("the API server has not answered yet; until it does, {UNSEEN_WITHOUT_API}");
        }
        self.observe(at, Event::Ready { ttrpc_hook: self.probes.ttrpc_hook.to_string() });
    }

    /// An empty one if it takes too long, or if it is time to stop.
    async fn first_survey(&mut self) -> Survey {
        self.workers.quick.add(Quick::Survey { all_pods: true });
        let began = Instant::now();
        while began.elapsed() < SURVEY_WAIT {
            let answer = tokio::select! {
                () = self.stop_signals.arrived() => {
                    self.is_told_to_stop = true;
                    return Survey::default();
                }
                answer = self.answers.recv() => answer,
                () = tokio::time::sleep(Duration::from_millis(250)) => None,
            };
            match answer {
                Some(Answer::Survey(_, survey)) => return survey,
                Some(answer) => self.take(answer),
                None => self.workers.supervise(),
            }
        }
        log::warn!("the node's pods could not be listed in time; they are followed once they are");
        Survey::default()
    }
}
