//! Reads a policy's text, and says where in it a mistake is.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::mistake::{line_at, suggestion};
use super::{Config, MAX_FILE_BYTES};

/// What is most often added at the end of a file, where TOML reads it as part of the last rule.
const TOP_FIELDS: [&str; 6] = [
    "store",
    "trusted_proxies",
    "exempt",
    "headers",
    "status",
    "body",
];

pub(super) fn read_file(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    // Opening a FIFO would hang without O_NONBLOCK, and reading one again would give an empty policy.
    let opened = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path);
    opened
        .and_then(|file| match file.metadata()?.is_file() {
            true => file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes),
            false => Err(io::Error::other("it is not a regular file")),
        })
        .map_err(|cause| format!("cannot read the policy: {cause}"))?;
    check_size(&bytes)?;
    String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        format!("line {line}: the file is not UTF-8, which TOML requires; save it as UTF-8")
    })
}

fn check_size(text: &[u8]) -> Result<(), String> {
    match text.len() {
        ..=MAX_FILE_BYTES => Ok(()),
        _ => Err(format!("a policy is at most {MAX_FILE_BYTES} bytes")),
    }
}

pub(super) fn parse_toml(text: &str) -> Result<Config, String> {
    check_size(text.as_bytes())?;
    // The error's own `Display` quotes the line, which may hold a password.
    toml::from_str(text).map_err(|error| {
        let message = explain(error.message());
        let Some(span) = error.span() else {
            return message;
        };
        let line = line_at(text.as_bytes(), span.start);
        let hint = text
            .lines()
            .nth(line - 1)
            .map_or("", |line| hint(line, error.message()));
        format!("line {line}: {message}{hint}")
    })
}

pub(super) fn parse_json(text: &str) -> Result<Config, String> {
    check_size(text.as_bytes())?;
    serde_json::from_str(text).map_err(|error| {
        // The text was generated, so a position in it helps nobody.
        let message = error.to_string();
        explain(
            message
                .rsplit_once(" at line ")
                .map_or(&message, |(message, _)| message),
        )
    })
}

/// Rewords what serde says in Rust's terms, and adds the nearest name to an unknown one.
fn explain(message: &str) -> String {
    let unknown = message.strip_prefix("unknown field `");
    let Some((typed, expected)) = unknown.and_then(|rest| rest.rsplit_once("`, expected ")) else {
        return message
            .replace("expected u64", "expected a whole number, 0 or more")
            .replace("expected a sequence", "expected a list");
    };
    let names = expected.split('`').skip(1).step_by(2);
    let advice = match suggestion(typed, names.clone()) {
        _ if matches!(typed, "rate" | "burst" | "key") && expected.contains("`default`") => {
            "it belongs under [default]".into()
        }
        _ if TOP_FIELDS.contains(&typed) && !expected.contains("`default`") => {
            "it belongs at the top, above the first [section]".into()
        }
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!(
            "the fields here are {}",
            names.collect::<Vec<_>>().join(", ")
        ),
    };
    format!("unknown field `{}`; {advice}", typed.escape_debug())
}

/// Advice on the slips that TOML's own message does not explain.
fn hint(line: &str, message: &str) -> &'static str {
    let line = line.trim_start_matches('\u{feff}').trim();
    let value = line.split_once('=').map_or("", |(_, value)| value.trim());
    match line {
        _ if line.contains('\0') => "; the file looks like UTF-16, so save it as UTF-8",
        _ if value.starts_with(['“', '”', '‘', '’']) => {
            "; use straight quotes, not curly ones"
        }
        _ if line.contains('\u{a0}') => "; the line has a non-breaking space",
        _ if line.contains('\r') => "; save the file with LF or CRLF line ends",
        _ if line.starts_with("```") => "; remove the Markdown fence",
        "[route]" => "; write [[route]]",
        "[always]" => "; write [[always]]",
        "[[default]]" => "; write [default]",
        _ if message.starts_with("unknown field") || message.starts_with("invalid type") => "",
        _ if value.contains(['/', ':']) && !value.contains(['"', '\'']) => "; text needs quotes",
        _ => "",
    }
}
