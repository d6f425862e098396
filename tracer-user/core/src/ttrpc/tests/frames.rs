//! Frames as containerd and shims send them. They are built from field numbers, so that a wrong
//! tag in the decoder's own messages shows.

use prost::encoding::encode_varint;

pub const V2: &str = "containerd.task.v2.Task";
pub const V3: &str = "containerd.task.v3.Task";
pub const SANDBOX: &str = "containerd.runtime.sandbox.v1.Sandbox";
pub const ID: &str = "d4f2a1b0d4f2a1b0d4f2a1b0d4f2a1b0d4f2a1b0d4f2a1b0d4f2a1b0d4f2a1b0";
/// Go's write buffer.
pub const GO_BUFFER: usize = 4096;

pub fn number(tag: u8, value: u64) -> Vec<u8> {
    let mut encoded = vec![tag << 3];
    encode_varint(value, &mut encoded);
    encoded
}

pub fn field(tag: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = vec![tag << 3 | 2];
    encode_varint(value.as_ref().len() as u64, &mut encoded);
    encoded.extend(value.as_ref());
    encoded
}

pub fn frame(stream: u32, kind: u8, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes()[..], &stream.to_be_bytes(), &[kind, 0], body].concat()
}

pub fn request_body(service: &str, method: &str, payload: &[Vec<u8>]) -> Vec<u8> {
    [field(1, service), field(2, method), field(3, payload.concat())].concat()
}

pub fn request(stream: u32, service: &str, method: &str, payload: &[Vec<u8>]) -> Vec<u8> {
    frame(stream, 1, &request_body(service, method, payload))
}

/// A request with nothing but the container's id.
pub fn task(stream: u32, method: &str) -> Vec<u8> {
    request(stream, V3, method, &[field(1, ID)])
}

pub fn kill(stream: u32, signal: u64) -> Vec<u8> {
    request(stream, V3, "Kill", &[field(1, ID), number(3, signal)])
}

pub fn create(stream: u32, mounts_len: usize) -> Vec<u8> {
    request(stream, V3, "Create", &[field(1, ID), field(3, "m".repeat(mounts_len))])
}

pub fn exec(stream: u32, service: &str, spec: &[u8]) -> Vec<u8> {
    request(stream, service, "Exec", &[field(1, ID), field(2, "probe"), field(7, spec)])
}

pub fn event(stream: u32, topic: &str, fields: &[Vec<u8>]) -> Vec<u8> {
    let any = [field(1, "containerd.events.Task"), field(2, fields.concat())].concat();
    let envelope = [timestamp(1), field(2, "k8s.io"), field(3, topic), field(4, any)].concat();
    request(stream, "containerd.services.events.ttrpc.v1.Events", "Forward", &[field(1, envelope)])
}

pub fn timestamp(tag: u8) -> Vec<u8> {
    field(tag, [number(1, 1_800_000_000), number(2, 5)].concat())
}

pub fn ok(stream: u32, payload: &[Vec<u8>]) -> Vec<u8> {
    let body = if payload.is_empty() { Vec::new() } else { field(2, payload.concat()) };
    frame(stream, 2, &body)
}

pub fn exited(stream: u32, status: u64) -> Vec<u8> {
    ok(stream, &[number(1, status), timestamp(2)])
}

pub fn failed(stream: u32, code: u64, text: &str) -> Vec<u8> {
    frame(stream, 2, &field(1, [number(1, code), field(2, text)].concat()))
}

/// The writes in which async Rust sends a frame.
pub fn async_rust_writes(frame: &[u8]) -> [&[u8]; 5] {
    [&frame[..4], &frame[4..8], &frame[8..9], &frame[9..10], &frame[10..]]
}

/// Cuts a stream into writes of every scale, from one byte to many frames.
pub fn any_writes<'a>(random: &mut fastrand::Rng, mut stream: &'a [u8]) -> Vec<&'a [u8]> {
    let mut writes = Vec::new();
    while !stream.is_empty() {
        let longest = random.choice([1, 12, 100, 5000]).unwrap();
        writes.extend(stream.split_off(..random.usize(1..=longest).min(stream.len())));
    }
    writes
}
