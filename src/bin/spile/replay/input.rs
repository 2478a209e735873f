//! Reads the logs that were named on the command line.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use serde::Serialize;
use spile::log::{Entry, Line, LineParser, for_each_line};

use super::progress;
use crate::Result;
use crate::text::printable;

const STANDARD_INPUT: &str = "-";
const SHOWN_BYTES: usize = 160;
const EXAMPLE: &str = r#"192.0.2.1 - - [10/Oct/2000:13:55:36 -0700] "GET / HTTP/1.1" 200 2326"#;

/// What was in the logs.
#[derive(Default)]
pub struct Contents {
    pub requests: u64,
    pub skipped: u64,
    pub first_skipped: Option<SkippedLine>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct SkippedLine {
    pub file: String,
    pub line: u64,
    pub text: String,
}

/// Calls `visit` with every request. No paths means standard input.
pub fn read(
    paths: &[PathBuf],
    mut visit: impl FnMut(&Entry<'_>) -> io::Result<()>,
) -> Result<Contents> {
    if paths.is_empty() && io::stdin().is_terminal() {
        return Err("name an access log, or pipe one in".into());
    }
    let mut contents = Contents::default();
    let (paths, total_bytes) = survey(paths, &mut contents.notes)?;
    let bar = progress::reading(total_bytes);
    for path in paths {
        let name = name_of(path);
        let log = read_one(path, &bar, &mut visit).map_err(|error| format!("{name}: {error}"))?;
        match (log.requests, &log.first_skipped) {
            (0, Some(first)) => return Err(not_a_log(first).into()),
            // Rotation leaves empty logs about, and they hide nothing.
            (0, None) => contents.notes.push(format!("{name} is empty")),
            _ => {}
        }
        contents.requests += log.requests;
        contents.skipped += log.skipped;
        contents.first_skipped = contents.first_skipped.or(log.first_skipped);
    }
    if contents.requests == 0 {
        return Err(format!("no requests to replay: {}", contents.notes.join("; ")).into());
    }
    Ok(contents)
}

/// Finds a missing log before any work is done, drops one that is named twice, and adds up their
/// sizes if all are known. Sorting makes the result the same in whatever order they were named.
fn survey<'a>(
    paths: &'a [PathBuf],
    notes: &mut Vec<String>,
) -> Result<(Vec<&'a Path>, Option<u64>)> {
    let mut paths: Vec<&Path> = paths.iter().map(PathBuf::as_path).collect();
    if paths.is_empty() {
        paths.push(Path::new(STANDARD_INPUT));
    }
    paths.sort();
    let mut seen = HashSet::new();
    let mut distinct = Vec::new();
    let mut total_bytes = Some(0);
    for path in paths {
        let metadata = (path != Path::new(STANDARD_INPUT))
            .then(|| fs::metadata(path))
            .transpose();
        let metadata = metadata.map_err(|error| format!("{}: {error}", name_of(path)))?;
        if !seen.insert(metadata.as_ref().map(|file| (file.dev(), file.ino()))) {
            notes.push(format!("{} was named twice and read once", name_of(path)));
            continue;
        }
        let bytes = metadata
            .filter(|file| file.is_file())
            .map(|file| file.len());
        total_bytes = total_bytes.zip(bytes).map(|(total, bytes)| total + bytes);
        distinct.push(path);
    }
    Ok((distinct, total_bytes))
}

fn read_one(
    path: &Path,
    bar: &ProgressBar,
    visit: &mut impl FnMut(&Entry<'_>) -> io::Result<()>,
) -> io::Result<Contents> {
    let source: Box<dyn Read> = if path == Path::new(STANDARD_INPUT) {
        Box::new(io::stdin().lock())
    } else {
        Box::new(File::open(path)?)
    };
    let mut contents = Contents::default();
    let mut parser = LineParser::default();
    for_each_line(bar.wrap_read(source), |line| {
        let Some(entry) = parser.parse(line.text) else {
            contents.skipped += 1;
            contents
                .first_skipped
                .get_or_insert_with(|| SkippedLine::new(path, line));
            return Ok(());
        };
        contents.requests += 1;
        visit(&entry)
    })?;
    Ok(contents)
}

impl SkippedLine {
    fn new(path: &Path, line: Line<'_>) -> Self {
        // A query may hold a secret, and is never why a line cannot be read.
        let start = line.text.iter().take(SHOWN_BYTES);
        let shown = start.take_while(|&&byte| byte != b'?').count();
        let ellipsis = if shown < line.text.len() { "…" } else { "" };
        Self {
            file: name_of(path),
            line: line.number,
            text: String::from_utf8_lossy(&line.text[..shown]).into_owned() + ellipsis,
        }
    }
}

fn name_of(path: &Path) -> String {
    if path == Path::new(STANDARD_INPUT) {
        return "standard input".into();
    }
    printable(&path.to_string_lossy())
}

fn not_a_log(SkippedLine { file, line, text }: &SkippedLine) -> String {
    format!(
        "{file}: no line has a client and a time as in the common or combined log format, \
         plain or gzipped\n  line {line} is: {}\n  expected:  {EXAMPLE}",
        printable(text)
    )
}
