//! Reads the body of a collector's answer.

use prost::Message;
use serde_json::Value;

/// The answer to an export of spans or of metrics, whose fields have the same numbers.
///
/// OpenTelemetry's own types refuse a text that is not UTF-8, and a count that JSON has in quotes,
/// which is how the Collector writes it.
#[derive(Clone, PartialEq, Message)]
pub struct Reply {
    #[prost(message, optional, tag = "1")]
    pub partial_success: Option<PartialSuccess>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PartialSuccess {
    #[prost(int64, tag = "1")]
    pub rejected: i64,
    #[prost(bytes = "vec", tag = "2")]
    pub message: Vec<u8>,
}

/// The part of `google.rpc.Status` that explains a refusal over HTTP.
#[derive(Clone, PartialEq, Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Reply {
    /// A body that cannot be read tells of no rejection. The content type is not asked, since
    /// some servers answer in another encoding than they declare.
    pub fn read(body: &[u8]) -> Self {
        let Ok(json) = serde_json::from_slice::<Value>(body) else {
            return Self::decode(body).unwrap_or_default();
        };
        let partial = field(&json, &["partialSuccess", "partial_success"]);
        let count = field(
            partial,
            &["rejectedSpans", "rejected_spans", "rejectedDataPoints", "rejected_data_points"],
        );
        let rejected = count.as_i64().or_else(|| count.as_str()?.parse().ok()).unwrap_or(0);
        let message = field(partial, &["errorMessage", "error_message"]).as_str().unwrap_or("");
        Self { partial_success: Some(PartialSuccess { rejected, message: message.into() }) }
    }
}

/// The collector's reason for an HTTP error. It is empty for any other body, such as a web page.
pub fn reason_for_refusal(body: &[u8]) -> String {
    match serde_json::from_slice::<Value>(body) {
        Ok(json) => json["message"].as_str().unwrap_or_default().into(),
        Err(_) => Status::decode(body).unwrap_or_default().message,
    }
}

fn field<'a>(object: &'a Value, names: &[&str]) -> &'a Value {
    names.iter().find_map(|name| object.get(name)).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::collector::{metrics, trace};

    use super::*;

    fn read(body: &[u8]) -> (i64, String) {
        let partial = Reply::read(body).partial_success.unwrap_or_default();
        (partial.rejected, String::from_utf8(partial.message).unwrap())
    }

    #[test]
    fn a_partial_success_is_read_in_each_encoding() {
        let spans = trace::v1::ExportTraceServiceResponse {
            partial_success: Some(trace::v1::ExportTracePartialSuccess {
                rejected_spans: 3,
                error_message: "old".into(),
            }),
        };
        let points = metrics::v1::ExportMetricsServiceResponse {
            partial_success: Some(metrics::v1::ExportMetricsPartialSuccess {
                rejected_data_points: 3,
                error_message: "old".into(),
            }),
        };
        for body in [
            spans.encode_to_vec(),
            points.encode_to_vec(),
            serde_json::to_vec(&spans).unwrap(),
            serde_json::to_vec(&points).unwrap(),
            br#"{"partialSuccess":{"rejectedSpans":"3","errorMessage":"old"}}"#.into(),
            br#"{"partial_success":{"rejected_data_points":3,"error_message":"old"}}"#.into(),
        ] {
            assert_eq!(read(&body), (3, "old".into()), "{}", body.escape_ascii());
        }
    }

    #[test]
    fn any_other_body_is_a_whole_success() {
        for body in ["", "\n\0", "{}", r#"{"partialSuccess":{}}"#, "OK", "<html>", "[1]", "null"] {
            assert_eq!(read(body.as_bytes()), (0, String::new()), "{body}");
            assert_eq!(reason_for_refusal(body.as_bytes()), "", "{body}");
        }
    }
}
