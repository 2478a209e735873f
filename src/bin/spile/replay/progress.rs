//! Progress bars. They show only on a terminal, and leave nothing behind.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

pub fn reading(total_bytes: Option<u64>) -> ProgressBar {
    let template = match total_bytes {
        Some(_) => "Reading   [{wide_bar}] {bytes} of {total_bytes}, {eta} left",
        None => "Reading   {bytes}",
    };
    bar(total_bytes, template)
}

pub fn replaying(requests: u64) -> ProgressBar {
    let template = "Replaying [{wide_bar}] {human_pos} of {human_len} requests, {eta} left";
    bar(Some(requests), template)
}

fn bar(length: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    ProgressBar::with_draw_target(length, ProgressDrawTarget::stderr())
        .with_style(style.progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
}
