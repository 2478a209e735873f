//! The log reader's parts: lines, entries and the timeline.

use spile::log::{Client, Details, LineParser, TimelineBuilder, for_each_line, unescape};

const TIME: &str = "[10/Oct/2000:13:55:36 -0700]";
const TIME_NS: u64 = 971_211_336_000_000_000;
const SECOND: u64 = 1_000_000_000;

fn client_before(head: &str) -> Option<String> {
    let line = format!("{head} {TIME} \"GET / HTTP/1.1\" 200 1");
    let entry = LineParser::default().parse(line.as_bytes())?;
    assert_eq!(entry.time_ns, TIME_NS);
    Some(match entry.client {
        Client::Address(address) => address.to_string(),
        Client::Name(name) => name.into(),
    })
}

#[test]
fn the_client_is_found_behind_any_prefix() {
    for (head, expected) in [
        ("192.0.2.1 - -", "192.0.2.1"),
        ("  192.0.2.1  -  -", "192.0.2.1"),
        ("192.0.2.1:4000 - -", "192.0.2.1"),
        ("[2001:db8::1]:4000 - -", "2001:db8::1"),
        ("192.0.2.1 ident frank", "192.0.2.1"),
        ("192.0.2.1 ident -", "192.0.2.1"),
        ("192.0.2.1 - 198.51.100.7 - [a user]", "192.0.2.1"),
        ("example.com:443 192.0.2.1 - -", "192.0.2.1"),
        ("10.0.0.1:80 192.0.2.1 - -", "192.0.2.1"),
        ("web-1  | 192.0.2.1 - -", "192.0.2.1"),
        ("Oct 10 13:55:36 10.0.0.9 nginx[7]: ::1 - -", "::1"),
        ("dialup-7.example.net - 192.0.2.1", "dialup-7.example.net"),
        ("example.com:80 localhost - -", "localhost"),
        ("unix: - -", "unix:"),
    ] {
        assert_eq!(client_before(head).as_deref(), Some(expected), "{head}");
    }
    for head in ["- - -", "INFO", "192.0.2 - -", "a.log:192.0.2.1 - -", ""] {
        assert_eq!(client_before(head), None, "{head}");
    }
}

#[test]
fn times_are_read_the_same_whatever_came_before() {
    let cases = [
        ("10/Oct/2000:13:55:36 -0700", Some(TIME_NS)),
        ("10/Oct/2000:14:56:37 -0700", Some(TIME_NS + 3661 * SECOND)),
        ("10/Oct/2000:13:55:36 -0800", Some(TIME_NS + 3600 * SECOND)),
        ("11/Oct/2000:02:25:36 +0530", Some(TIME_NS)),
        ("10/OCT/2000:20:55:36 +0000", Some(TIME_NS)),
        ("10/Oct/2000:13:55:36.25 -0700", Some(TIME_NS + SECOND / 4)),
        ("2000-10-10T13:55:36-07:00", Some(TIME_NS)),
        ("2000-10-10T20:55:36.5Z", Some(TIME_NS + SECOND / 2)),
        ("10/Oct/2000:24:55:36 -0700", None),
        ("10/Oct/2000:13:5x:36 -0700", None),
        ("31/Feb/2000:13:55:36 -0700", None),
        ("10/Oct/2000:13:55:36", None),
        ("01/Jan/1970:00:00:00 +0000", None),
        ("10/Oct/9999:13:55:36 -0700", None),
    ];
    for (before, _) in cases {
        for (time, expected) in cases {
            let mut parser = LineParser::default();
            let mut read = |time| {
                let line = format!("192.0.2.1 - - [{time}]");
                parser.parse(line.as_bytes()).map(|entry| entry.time_ns)
            };
            read(before);
            assert_eq!(read(time), expected, "{time} after {before}");
        }
    }
}

#[test]
fn details_survive_escaped_quotes() {
    let line = format!(
        r#"example.com:443 192.0.2.1 - Ann Lee {TIME} "GET /a\"b?c HTTP/2.0" 200 1 "-" "x\\" "::1""#
    );
    let entry = LineParser::default().parse(line.as_bytes()).unwrap();
    let expected = Details {
        peer: b"192.0.2.1",
        host: b"example.com:443",
        user: b"Ann Lee",
        method: b"GET",
        target: br#"/a\"b?c"#,
        referer: b"",
        user_agent: br"x\\",
        forwarded_for: b"::1",
    };
    assert_eq!(entry.details(), expected);
    assert_eq!(*unescape(br#"\x22\"\\x41\t\xZ\"#), *b"\"\"\\x41\t\\xZ\\");
}

#[test]
fn what_is_not_http_has_no_details() {
    for rest in [r#""\x16\x03 \x01" 400 0"#, r#""-" 408 0"#, r#""\"#, ""] {
        let line = format!("192.0.2.1 - - {TIME} {rest}");
        let entry = LineParser::default().parse(line.as_bytes()).unwrap();
        assert_eq!(
            entry.details(),
            Details {
                peer: b"192.0.2.1",
                ..Details::default()
            },
            "{rest}"
        );
    }
}

#[test]
fn lines_are_numbered_alike_with_every_ending() {
    for ending in ["\n", "\r\n", "\r"] {
        // Long enough for lines, and their endings, to straddle the reader's buffers.
        let text = ["one", "", " ", "four"].join(ending) + ending;
        let mut lines = Vec::new();
        for_each_line(text.repeat(50_000).as_bytes(), |line| {
            lines.push((line.number, line.text.to_vec()));
            Ok(())
        })
        .unwrap();
        let expected =
            (0..50_000).flat_map(|n| [(4 * n + 1, b"one".to_vec()), (4 * n + 4, b"four".to_vec())]);
        assert!(lines.into_iter().eq(expected), "{ending:?}");
    }
}

#[test]
fn a_timeline_of_many_runs_is_a_stable_sort() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut records: Vec<(u64, Vec<u8>)> = (0..100_000_u32)
        .map(|index| {
            let payload = index.to_le_bytes().repeat(random.usize(..80));
            (TIME_NS + random.u64(..5000) * SECOND, payload)
        })
        .collect();
    let mut builder = TimelineBuilder::default();
    for (time_ns, payload) in &records {
        builder.push(*time_ns, payload).unwrap();
    }
    let timeline = builder.finish();
    records.sort_by_key(|(time_ns, _)| *time_ns);
    for _ in 0..2 {
        let mut played = Vec::new();
        let visit = |time_ns, payload: &[u8]| played.push((time_ns, payload.to_vec()));
        timeline.play(visit).unwrap();
        assert!(played == records);
    }
}
