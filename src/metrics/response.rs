//! The answer to a request for the status path.

use serde::Serialize;

use super::Metrics;
use crate::Limiter;

/// It holds no figures, but fetches them as JSON, so no name is ever written into markup.
const PAGE: &str = include_str!("page.html");

const PARAMETERS: [(&str, Format); 3] = [
    ("format=html", Format::Html),
    ("format=json", Format::Json),
    ("format=prometheus", Format::Prometheus),
];
const MEDIA_TYPES: [(&str, Format); 3] = [
    ("text/html", Format::Html),
    ("application/json", Format::Json),
    ("text/plain", Format::Prometheus),
];

/// What to send, with status 200 and `Cache-Control: no-store`.
#[derive(Clone, Debug)]
pub struct Response {
    /// The value of `Content-Type`.
    pub content_type: &'static str,
    /// The page, the JSON or the Prometheus text.
    pub body: String,
}

#[derive(Clone, Copy)]
enum Format {
    Html,
    Json,
    Prometheus,
}

/// Answers a request that has this query and this `Accept` header, either of which may be empty.
///
/// `format=html`, `json` or `prometheus` in the query decides. Without one a browser gets the
/// page, a client that accepts JSON gets that, and any other gets Prometheus text.
pub fn respond(limiters: &[&Limiter], query: &[u8], accept: &[u8]) -> Response {
    let format = first_named(query, b"?&", &PARAMETERS);
    let format = format.or_else(|| first_named(accept, b",;", &MEDIA_TYPES));
    let (content_type, body) = match format.unwrap_or(Format::Prometheus) {
        Format::Html => ("text/html; charset=utf-8", PAGE.to_owned()),
        Format::Json => ("application/json", Metrics::of(limiters).to_json()),
        Format::Prometheus => (
            "text/plain; version=0.0.4; charset=utf-8",
            Metrics::of(limiters).to_prometheus(),
        ),
    };
    Response { content_type, body }
}

/// Weights in `Accept` are not read, since clients list their favourite first.
fn first_named(list: &[u8], separators: &[u8], names: &[(&str, Format)]) -> Option<Format> {
    list.split(|byte| separators.contains(byte))
        .find_map(|word| {
            let is_named = |name: &str| word.trim_ascii().eq_ignore_ascii_case(name.as_bytes());
            names
                .iter()
                .find(|(name, _)| is_named(name))
                .map(|&(_, format)| format)
        })
}

impl Metrics {
    /// As one line of JSON: the struct's fields, and `limited` again as
    /// `gateway.rate_limited_total`.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Document<'a> {
            #[serde(rename = "gateway.rate_limited_total")]
            limited: u64,
            #[serde(flatten)]
            metrics: &'a Metrics,
        }
        let document = Document {
            limited: self.limited,
            metrics: self,
        };
        serde_json::to_string(&document).expect("numbers and text always serialize") + "\n"
    }
}
