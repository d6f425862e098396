//! One connection: pairs each reply, which names no method, with its request.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use tracer_ebpf::framer::{REQUEST, RESPONSE};

use super::message::{self, decode};
use super::reassembly::{Frame, Reassembly};
use super::{Counters, Piece};
use crate::model::Pid;
use crate::model::identity::short;
use crate::model::observation::{
    Call, CallId, Event, Method, Observation, Reply, RpcError, Service,
};
use crate::model::time::Nanos;

const EVENTS_SERVICE: &str = "containerd.services.events.ttrpc.v1.Events";
/// A stopped shim collects a few unanswered calls a minute. The oldest makes room.
pub const MOST_UNANSWERED: usize = 128;
/// Replies that wait for their request, which a preempted sender can report late.
pub const MOST_EARLY: usize = 4;
/// Hooks and shells that run at once in a container. The oldest makes room.
const MOST_EXECS: usize = 8;

struct Asked {
    method: Method,
    container: String,
}

struct Answer {
    at: Nanos,
    shim: Pid,
    frame: Frame,
}

#[derive(Default)]
pub struct Connection {
    directions: [Reassembly; 2],
    /// By stream. `None` for a call that is of no interest, whose reply is dropped unread.
    unanswered: BTreeMap<u32, Option<Asked>>,
    early: VecDeque<Answer>,
    /// Stream ids only grow, so a reply below this has no request still to come.
    newest_stream: u32,
    /// containerd opens a connection for each container.
    container: Option<String>,
    /// The execs whose start was passed on.
    execs: VecDeque<String>,
    pub last_used: Nanos,
}

impl Connection {
    pub fn unanswered(&self) -> usize {
        self.unanswered.values().flatten().filter(|asked| asked.method != Method::Wait).count()
    }

    #[cfg(test)]
    pub fn held_bytes(&self) -> usize {
        let partial = self.directions.iter().map(Reassembly::held_bytes);
        let early = self.early.iter().map(|answer| answer.frame.body.len());
        let asked = self.unanswered.values().flatten().map(|asked| asked.container.len());
        partial.chain(early).chain(asked).sum()
    }

    pub fn push(&mut self, piece: Piece, counters: &mut Counters, out: &mut Vec<Observation>) {
        self.last_used = piece.at;
        let Some(frame) = self.directions[usize::from(piece.from_server)].push(&piece, counters)
        else {
            return;
        };
        match frame.kind {
            REQUEST => self.request(&piece, frame, counters, out),
            RESPONSE => {
                let answer = Answer { at: piece.at, shim: piece.sender, frame };
                self.response(piece.connection, answer, counters, out);
            }
            _ => {}
        }
    }

    fn request(
        &mut self,
        piece: &Piece,
        frame: Frame,
        counters: &mut Counters,
        out: &mut Vec<Observation>,
    ) {
        let id = CallId(piece.connection, frame.stream);
        let event = read_request(id, frame).unwrap_or_else(|Malformed| {
            counters.malformed += 1;
            None
        });
        let event = event.filter(|event| self.follow_execs(event));
        let asked = match &event {
            Some(Event::Call(call)) => {
                Some(Asked { method: call.method, container: call.container.clone() })
            }
            _ => None,
        };
        if let Some(asked) = &asked {
            self.container = Some(asked.container.clone());
        }
        out.extend(event.map(|event| Observation { at: piece.at, event }));

        self.newest_stream = self.newest_stream.max(id.1);
        self.unanswered.insert(id.1, asked);
        if self.unanswered.len() > MOST_UNANSWERED {
            self.unanswered.pop_first();
            counters.evicted += 1;
        }
        for answer in std::mem::take(&mut self.early) {
            self.response(id.0, answer, counters, out);
        }
    }

    /// False for the end of a probe, which is of no interest.
    fn follow_execs(&mut self, event: &Event) -> bool {
        match event {
            Event::ExecStarted { exec, .. } => {
                self.execs.truncate(MOST_EXECS - 1);
                self.execs.push_front(exec.clone());
                true
            }
            Event::ExecEnded { exec, .. } => self
                .execs
                .iter()
                .position(|known| known == exec)
                .and_then(|at| self.execs.remove(at))
                .is_some(),
            _ => true,
        }
    }

    fn response(
        &mut self,
        connection: u32,
        answer: Answer,
        counters: &mut Counters,
        out: &mut Vec<Observation>,
    ) {
        let (at, id) = (answer.at, CallId(connection, answer.frame.stream));
        let reply = match self.unanswered.remove(&id.1) {
            Some(None) => None,
            Some(Some(asked)) => {
                read_reply(id, asked, answer).map_err(|Malformed| counters.malformed += 1).ok()
            }
            None if id.1 > self.newest_stream => {
                if self.early.len() == MOST_EARLY {
                    self.early.pop_front();
                }
                self.early.push_back(answer);
                None
            }
            None => self.container.clone().and_then(|container| infer_wait(id, container, answer)),
        };
        out.extend(reply.map(|reply| Observation { at, event: Event::Reply(reply) }));
    }
}

struct Malformed;

fn read_request(id: CallId, frame: Frame) -> Result<Option<Event>, Malformed> {
    let request: message::Request = decode(frame.body, frame.cut).ok_or(Malformed)?;
    if request.service == EVENTS_SERVICE {
        // Only events of no interest, with a container's mounts in them, are long enough to be cut.
        return if frame.cut { Ok(None) } else { read_event(request.payload) };
    }
    let service = Service::ALL.into_iter().find(|service| service.name() == request.service);
    let (Some(service), Some(method)) = (service, method_named(&request.method)) else {
        return Ok(None);
    };
    let target = if matches!(
        method,
        Method::Start | Method::State | Method::Kill | Method::Wait | Method::Delete
    ) {
        decode(request.payload, frame.cut).ok_or(Malformed)?
    } else {
        let message::Id { id } = decode(request.payload, frame.cut).ok_or(Malformed)?;
        message::ProcessRequest { id, ..Default::default() }
    };
    if !target.exec_id.is_empty() {
        let (container, exec) = (target.id, short(&target.exec_id).to_owned());
        return Ok(match method {
            Method::Start if request.timeout_nano == 0 && !frame.cut => {
                Some(Event::ExecStarted { container, exec })
            }
            Method::Delete => Some(Event::ExecEnded { container, exec }),
            _ => None,
        });
    }
    let traceparent = request
        .metadata
        .into_iter()
        .filter_map(|pair| decode::<message::KeyValue>(pair, false))
        .find(|pair| pair.key == "traceparent" && !pair.value.is_empty());
    Ok(Some(Event::Call(Call {
        id,
        service,
        method,
        container: target.id,
        signal: target.signal,
        all: target.all,
        timeout: request.timeout_nano.try_into().unwrap_or(0),
        traceparent: traceparent.map(|pair| text(&pair.value)),
    })))
}

fn method_named(name: &str) -> Option<Method> {
    Some(match name {
        "Create" => Method::Create,
        "Start" => Method::Start,
        "State" => Method::State,
        "Connect" => Method::Connect,
        "Kill" => Method::Kill,
        "Wait" => Method::Wait,
        "Delete" => Method::Delete,
        "Shutdown" => Method::Shutdown,
        "StopSandbox" => Method::StopSandbox,
        "WaitSandbox" => Method::WaitSandbox,
        "ShutdownSandbox" => Method::ShutdownSandbox,
        _ => return None,
    })
}

fn read_event(payload: Bytes) -> Result<Option<Event>, Malformed> {
    let forward: message::ForwardRequest = decode(payload, false).ok_or(Malformed)?;
    let envelope = forward.envelope.ok_or(Malformed)?;
    let body = envelope.event.unwrap_or_default().value;
    Ok(match envelope.topic.as_str() {
        "/tasks/exit" => {
            let exit: message::TaskExit = decode(body, false).ok_or(Malformed)?;
            (exit.id == exit.container_id)
                .then_some(Event::ExitEvent { container: exit.id, status: exit.exit_status })
        }
        "/tasks/oom" => Some(Event::OomEvent {
            container: decode::<message::Id>(body, false).ok_or(Malformed)?.id,
        }),
        _ => None,
    })
}

fn read_reply(id: CallId, asked: Asked, answer: Answer) -> Result<Reply, Malformed> {
    let (Asked { method, container }, cut) = (asked, answer.frame.cut);
    let response: message::Response = decode(answer.frame.body, cut).ok_or(Malformed)?;
    let status: message::Status = decode(response.status, cut).ok_or(Malformed)?;
    let mut reply = Reply {
        id,
        method,
        container,
        shim: answer.shim,
        error: None,
        pid: None,
        exit_status: None,
        answered_for: None,
        inferred: false,
    };
    let launches = matches!(method, Method::Create | Method::Start);
    if status.code != 0 {
        // A failed launch quotes the workload's command or environment.
        let text = if launches { String::new() } else { text(&status.message) };
        reply.error = Some(RpcError { code: status.code, text: text.into() });
    } else if launches {
        reply.pid =
            Some(decode::<message::PidResponse>(response.payload, cut).ok_or(Malformed)?.pid);
    } else if matches!(method, Method::Wait | Method::WaitSandbox) {
        reply.exit_status = Some(
            decode::<message::WaitResponse>(response.payload, cut).ok_or(Malformed)?.exit_status,
        );
    } else if method == Method::State {
        let message::Id { id } = decode(response.payload, cut).ok_or(Malformed)?;
        reply.answered_for = (!id.is_empty() && id != reply.container).then_some(id);
    }
    Ok(reply)
}

/// Only Wait stays open long enough to have been asked before tracing began, and only its reply
/// has a timestamp as its second field. An error is dropped, as it may be an Exec's.
fn infer_wait(id: CallId, container: String, answer: Answer) -> Option<Reply> {
    let response: message::Response = decode(answer.frame.body.clone(), false)?;
    decode::<message::WaitResponse>(response.payload, false)?.exited_at?;
    let reply = read_reply(id, Asked { method: Method::Wait, container }, answer).ok()?;
    reply.error.is_none().then_some(Reply { inferred: true, ..reply })
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().to_owned()
}
