//! Access logs, as `spile replay` reads them: bytes to lines, lines to requests, and requests into
//! time order.

mod details;
mod entry;
mod lines;
mod time;
mod timeline;

pub use details::{Details, unescape};
pub use entry::{Client, Entry, LineParser};
pub use lines::{Line, MAX_LINE_BYTES, for_each_line};
pub use timeline::{Timeline, TimelineBuilder};
