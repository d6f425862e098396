//! Spans that wait for the collector.

use std::collections::VecDeque;

use opentelemetry_proto::tonic::trace::v1::Span;

/// A teardown has about 30 spans of 1 KiB or so.
pub const MOST_SPANS: usize = 8192;
const MOST_IN_A_REQUEST: usize = 512;

/// Whole reports are queued and dropped, so that no trace arrives with holes.
#[derive(Default)]
pub struct Queue {
    troubled: VecDeque<Vec<Span>>,
    clean: VecDeque<Vec<Span>>,
    pub len: usize,
}

impl Queue {
    /// Says how many spans made room: the oldest of clean teardowns go first.
    pub fn push(&mut self, spans: Vec<Span>, is_clean: bool) -> usize {
        self.len += spans.len();
        if is_clean { &mut self.clean } else { &mut self.troubled }.push_back(spans);
        let before = self.len;
        while self.len > MOST_SPANS {
            self.len -= self
                .clean
                .pop_front()
                .or_else(|| self.troubled.pop_front())
                .map_or(self.len, |spans| spans.len());
        }
        before - self.len
    }

    pub fn take_request(&mut self) -> Vec<Span> {
        let mut spans = Vec::new();
        while spans.len() < MOST_IN_A_REQUEST
            && let Some(more) = self.troubled.pop_front().or_else(|| self.clean.pop_front())
        {
            spans.extend(more);
        }
        self.len -= spans.len();
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_clean_teardowns_and_sends_the_troubled_first() {
        let spans = |name: &str| vec![Span { name: name.into(), ..Default::default() }; 32];
        let mut queue = Queue::default();
        let mut dropped = 0;
        for round in 0..1000 {
            dropped += queue.push(spans(if round == 5 { "stuck" } else { "clean" }), round != 5);
        }
        assert_eq!((queue.len, dropped), (MOST_SPANS, 32_000 - MOST_SPANS));
        assert_eq!(queue.take_request()[0].name, "stuck");
    }
}
