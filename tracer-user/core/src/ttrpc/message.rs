//! The protobuf messages, with only the fields that termtrace may keep. The rest, such as
//! Create's mounts and State's stdio paths, is skipped unread.

use bytes::{Buf, Bytes};
use prost::Message;
use prost::encoding::{self, DecodeContext, WireType};

#[derive(Message)]
pub struct Request {
    #[prost(string, tag = "1")]
    pub service: String,
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(bytes = "bytes", tag = "3")]
    pub payload: Bytes,
    #[prost(int64, tag = "4")]
    pub timeout_nano: i64,
    /// Each is a [`KeyValue`]. They are decoded singly, so that one that was cut costs only itself.
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pub metadata: Vec<Bytes>,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

#[derive(Message)]
pub struct Response {
    #[prost(bytes = "bytes", tag = "1")]
    pub status: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub payload: Bytes,
}

#[derive(Message)]
pub struct Status {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(bytes = "bytes", tag = "2")]
    pub message: Bytes,
}

/// Any message that starts with a container's or a sandbox's id.
#[derive(Message)]
pub struct Id {
    #[prost(string, tag = "1")]
    pub id: String,
}

/// Kill's request. Those of Start, State, Wait and Delete have its first two fields.
#[derive(Message)]
pub struct ProcessRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub exec_id: String,
    #[prost(uint32, tag = "3")]
    pub signal: u32,
    #[prost(bool, tag = "4")]
    pub all: bool,
}

/// The reply to Create or Start.
#[derive(Message)]
pub struct PidResponse {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
}

#[derive(Message)]
pub struct WaitResponse {
    #[prost(uint32, tag = "1")]
    pub exit_status: u32,
    #[prost(message, optional, tag = "2")]
    pub exited_at: Option<Timestamp>,
}

#[derive(Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

#[derive(Message)]
pub struct ForwardRequest {
    #[prost(message, optional, tag = "1")]
    pub envelope: Option<Envelope>,
}

#[derive(Message)]
pub struct Envelope {
    #[prost(string, tag = "3")]
    pub topic: String,
    #[prost(message, optional, tag = "4")]
    pub event: Option<Any>,
}

#[derive(Message)]
pub struct Any {
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

#[derive(Message)]
pub struct TaskExit {
    #[prost(string, tag = "1")]
    pub container_id: String,
    /// Differs from `container_id` for an exec.
    #[prost(string, tag = "2")]
    pub id: String,
    #[prost(uint32, tag = "4")]
    pub exit_status: u32,
}

/// Decodes a message. If it was `cut`, its last field is taken as far as it goes.
pub fn decode<M: Message + Default>(bytes: Bytes, cut: bool) -> Option<M> {
    M::decode(if cut { close_last_field(bytes) } else { bytes }).ok()
}

/// Rewrites the length of the field that runs past the end, or drops what there is of it.
fn close_last_field(bytes: Bytes) -> Bytes {
    let mut rest = bytes.clone();
    while rest.has_remaining() {
        let whole = bytes.slice(..bytes.len() - rest.len());
        let Ok((tag, wire_type)) = encoding::decode_key(&mut rest) else { return whole };
        let mut value = rest.clone();
        if encoding::skip_field(wire_type, tag, &mut rest, DecodeContext::default()).is_ok() {
            continue;
        }
        if wire_type != WireType::LengthDelimited || encoding::decode_varint(&mut value).is_err() {
            return whole;
        }
        let mut closed = whole.to_vec();
        encoding::bytes::encode(tag, &value, &mut closed);
        return closed.into();
    }
    bytes
}
