//! The status page, in headless Chromium.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use spile::metrics::respond;

use crate::common::stdout_of;
use crate::{builder, request, small_limiter};

const MARKUP: &str = "<img src=/stolen onerror=document.title='run'></td><script>alert(1)</script>";

/// What a server does with a request's query and Accept header: a content type and a body.
trait Answer: Fn(&str, &str) -> Option<(&'static str, String)> + Send + Sync + 'static {}
impl<F: Fn(&str, &str) -> Option<(&'static str, String)> + Send + Sync + 'static> Answer for F {}

/// The page as it is after five seconds, and every target that the browser asked for.
fn visit(answer: impl Answer) -> (String, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "http://ann:secret@{}/status?token=1",
        listener.local_addr().unwrap()
    );
    let shared = Arc::new((answer, Mutex::new(Vec::new())));
    let server = Arc::clone(&shared);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let server = Arc::clone(&server);
            thread::spawn(move || serve(&stream, &server.0, &server.1));
        }
    });

    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new("timeout");
    chromium.args([
        "300",
        "chromium",
        "--headless",
        "--disable-gpu",
        "--no-first-run",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
    ]);
    chromium.args(["--disable-sync", "--no-proxy-server", "--lang=en-US"]);
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    chromium.arg(format!("--user-data-dir={}", profile.path().display()));
    // SAFETY: the call takes nothing and cannot fail.
    if unsafe { libc::geteuid() } == 0 {
        chromium.arg("--no-sandbox");
    }
    let page = stdout_of(chromium.args(["--virtual-time-budget=5000", "--dump-dom", &url]));
    let targets = shared.1.lock().unwrap().clone();
    (page, targets)
}

fn serve(mut stream: &TcpStream, answer: &impl Answer, targets: &Mutex<Vec<String>>) -> Option<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let target = head.first()?.split(' ').nth(1)?;
    targets.lock().unwrap().push(target.to_owned());
    let query = target.split_once('?').unwrap_or_default().1;
    let response = match answer(
        query,
        head.iter().find_map(|line| line.strip_prefix("Accept: "))?,
    ) {
        Some((content_type, body)) => {
            format!("200 OK\r\nContent-Type: {content_type}\r\n\r\n{body}")
        }
        None => "502 Bad Gateway\r\n\r\n".to_owned(),
    };
    write!(stream, "HTTP/1.0 {response}").ok()
}

/// The markup between `start` and the next `end`.
fn between<'a>(page: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = page
        .split_once(start)
        .unwrap_or_else(|| panic!("no {start} in {page}"));
    rest.split_once(end).unwrap().0
}

#[test]
fn the_page_shows_live_figures_and_markup_stays_text() {
    let limiter = builder().capacity(10).name(MARKUP).build().unwrap();
    (0..8).for_each(|client| _ = request(&limiter, "plain", &client.to_string()));
    (0..9).for_each(|_| _ = request(&limiter, MARKUP, MARKUP));
    let (page, targets) = visit(move |query, accept| {
        let response = respond(&[&limiter], query.as_bytes(), accept.as_bytes());
        limiter.record_dry_run(limiter.rule("plain"), |_| {});
        Some((response.content_type, response.body))
    });

    let text = MARKUP.replace('<', "&lt;").replace('>', "&gt;");
    let table = |id| between(between(&page, id, "</table>"), "<tbody>", "</tbody>");
    let name = format!(r#"<td class="text">{text}</td>"#);
    assert!(
        table("id=\"rules\"").contains(&format!(r#"{name}<td class="">2</td><td class="">7<"#))
    );
    assert!(table("id=\"clients\"").contains(&format!(r#"{name}{name}<td class="">7<"#)));
    assert!(table("id=\"stores\"").contains(&format!(r#"{name}<td class="">9<"#)));
    let warning = format!("The table of \"{text}\" is nearly full");
    assert!(between(&page, "id=\"warnings\"", "</div>").contains(&warning));
    assert!(!page.contains("<img") && page.contains("<title>spile status</title>"));
    assert_eq!(between(&page, "data-total=\"allowed\">", "<"), "10");

    let polls = targets.len() - 1;
    assert!(polls >= 3, "{targets:?}");
    assert_eq!(targets[1..], vec!["/status?token=1&format=json"; polls]);
    let dry_runs: usize = between(&page, "data-total=\"dry_run\">", "<")
        .parse()
        .unwrap();
    assert!((polls - 1..=polls).contains(&dry_runs));
    let heights = |series| {
        let points = between(
            &page,
            &format!("<polyline class=\"{series}\" points=\""),
            "\"",
        );
        let heights = points
            .split(' ')
            .map(|point| point.split_once(',').unwrap().1);
        Vec::from_iter(heights.map(|height| 1.0 - height.parse::<f64>().unwrap()))
    };
    assert_eq!(heights("limited"), vec![0.0; dry_runs - 1]);
    assert!(heights("dry_run").iter().all(|&height| height > 0.0));
}

#[test]
fn the_page_says_when_its_figures_are_old() {
    let limiter = small_limiter();
    let (page, _) = visit(move |query, accept| {
        let response = respond(&[&limiter], query.as_bytes(), accept.as_bytes());
        let is_first_poll = limiter.allow("the page and one poll");
        is_first_poll.then_some((response.content_type, response.body))
    });
    assert!(between(&page, "id=\"warnings\"", "</div>").contains("does not answer (status 502)"));
    assert_eq!(between(&page, "data-total=\"allowed\">", "<"), "–");
}
