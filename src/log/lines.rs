//! The lines of a log, plain or gzipped, in fixed memory.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

/// Several times the longest line that nginx or Apache writes with default settings.
pub const MAX_LINE_BYTES: usize = 1 << 20;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BUFFER_BYTES: usize = 128 << 10;

/// A line that is not blank, without its ending.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// Counted from 1, blank lines included.
    pub number: u64,
    /// Cut short just past [`MAX_LINE_BYTES`].
    pub text: &'a [u8],
}

/// Calls `visit` with each line of `source`. Lines may end in LF, CRLF or CR.
pub fn for_each_line(
    source: impl Read,
    mut visit: impl FnMut(Line<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, decode(source)?);
    let mut emit = |number, text: &[u8]| match trim(text) {
        [] => Ok(()),
        text => visit(Line { number, text }),
    };
    let mut unfinished = Vec::new();
    let mut number = 1;
    let mut last_ending = b'\n';
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return emit(number, &unfinished);
        }
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', chunk) {
            let mut text = &chunk[start..end];
            if !unfinished.is_empty() {
                append(&mut unfinished, text);
                text = &unfinished;
            }
            emit(number, text)?;
            let completes_crlf = text.is_empty() && (last_ending, chunk[end]) == (b'\r', b'\n');
            number += u64::from(!completes_crlf);
            last_ending = chunk[end];
            unfinished.clear();
            start = end + 1;
        }
        append(&mut unfinished, &chunk[start..]);
        let length = chunk.len();
        reader.consume(length);
    }
}

fn decode<'a>(mut source: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let mut magic = Vec::new();
    (&mut source).take(2).read_to_end(&mut magic)?;
    let is_gzip = magic == GZIP_MAGIC;
    let whole = Cursor::new(magic).chain(source);
    let bytes: Box<dyn Read + 'a> = if is_gzip {
        Box::new(MultiGzDecoder::new(whole))
    } else {
        Box::new(whole)
    };
    Ok(DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .build(bytes))
}

fn append(line: &mut Vec<u8>, more: &[u8]) {
    let more = if line.is_empty() {
        skip_hole(more)
    } else {
        more
    };
    let room = MAX_LINE_BYTES + 1 - line.len();
    line.extend_from_slice(&more[..more.len().min(room)]);
}

/// Byte order marks are dropped from every line, since `cat` leaves them between files.
fn trim(text: &[u8]) -> &[u8] {
    let text = skip_hole(text);
    let text = text.trim_prefix("\u{feff}".as_bytes());
    if text.trim_ascii().is_empty() {
        &[]
    } else {
        text
    }
}

/// A log that was truncated under its writer, as by `copytruncate`, starts with a hole of zeros.
fn skip_hole(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| byte == 0).count()..]
}
