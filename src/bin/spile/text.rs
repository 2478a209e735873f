//! Output for people: tables, numbers and durations.

use std::io::{self, Write};
use std::time::Duration;

use crate::Result;

/// Writes to standard output, and says whether anyone is still reading it.
pub fn print(text: &str) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(format!("cannot write the output: {error}").into()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<bool> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Escapes whatever a terminal would act on or hide, since clients choose much of what is shown.
pub fn printable(text: &str) -> String {
    // Escaping a whole word, unlike a letter, leaves combining marks alone.
    const PLAIN: [char; 3] = ['"', '\'', '\\'];
    let mut shown = String::new();
    for piece in text.split_inclusive(PLAIN) {
        let word = piece.trim_end_matches(PLAIN);
        shown.extend(word.escape_debug());
        shown += &piece[word.len()..];
    }
    shown
}

/// `1,234,567`
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 line`, `1,000 lines`
pub fn count_of(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        count(number),
        if number == 1 { "" } else { "s" }
    )
}

/// `1m 30s`, rounded up so that a wait of that long is enough.
pub fn duration(duration: Duration) -> String {
    let unit_ms = if duration.as_secs() < 60 { 1 } else { 1000 };
    let ms = duration.as_nanos().div_ceil(unit_ms * 1_000_000) * unit_ms;
    format!("{:#}", jiff::SignedDuration::from_millis(ms as i64))
}

pub fn dry_run_mark(is_dry_run: bool) -> &'static str {
    if is_dry_run { " (dry run)" } else { "" }
}

/// A line for each name, number and remark.
pub fn figures<'a>(rows: impl IntoIterator<Item = (&'a str, u64, String)>) -> String {
    let rows = rows
        .into_iter()
        .map(|(name, number, remark)| vec![name.into(), count(number), remark]);
    align(
        &[Align::Left, Align::Right, Align::Left],
        &rows.collect::<Vec<_>>(),
    )
}

/// Columns as wide as their contents, with control characters escaped.
pub struct Table {
    alignments: Vec<Align>,
    rows: Vec<Vec<String>>,
}

#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

impl Table {
    pub fn new(columns: &[(&str, Align)]) -> Self {
        let (titles, alignments): (Vec<&str>, _) = columns.iter().copied().unzip();
        let mut table = Self {
            alignments,
            rows: Vec::new(),
        };
        table.row(titles);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let cells = cells.into_iter().map(|cell| printable(cell.as_ref()));
        self.rows.push(cells.collect());
    }

    /// Nothing at all for a table without rows.
    pub fn render(&self) -> String {
        if self.rows.len() == 1 {
            return String::new();
        }
        align(&self.alignments, &self.rows)
    }
}

fn align(alignments: &[Align], rows: &[Vec<String>]) -> String {
    let width_of = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..alignments.len()).filter_map(width_of).collect();
    let mut text = String::new();
    for row in rows {
        let columns = row.iter().zip(&widths).zip(alignments);
        let cells = columns.map(|((cell, &width), alignment)| match alignment {
            Align::Left => format!("{cell:<width$}"),
            Align::Right => format!("{cell:>width$}"),
        });
        text += cells.collect::<Vec<_>>().join("  ").trim_end();
        text.push('\n');
    }
    text
}

/// Joins those parts that are not empty, with a blank line between.
pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    let parts: Vec<String> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join("\n")
}
