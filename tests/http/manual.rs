//! The examples and tables in the manual. Python's tests run the recipes' code.

use spile::http::{Header, MAX_CLIENT_BYTES, MAX_FILE_BYTES, MAX_PATH_BYTES, Request, Rules};

use crate::common::blocks;
use crate::support::{PEER, admitted, decide_with, get, policy, set_ms};

const POLICY: &str = include_str!("../../docs/policy.md");
const MIGRATING: &str = include_str!("../../docs/migrating.md");
const RECIPES: &str = include_str!("../../docs/recipes.md");

/// The cells of the table in the policy's page whose heading starts with `heading`.
fn table(heading: &str) -> Vec<Vec<&'static str>> {
    let lines = POLICY.lines().skip_while(|line| !line.starts_with(heading));
    let rows = lines.skip(2).take_while(|line| line.starts_with('|'));
    let rows: Vec<_> = rows
        .map(|row| row.split('|').skip(1).map(str::trim).collect())
        .collect();
    assert!(rows.len() > 1, "{heading}");
    rows
}

fn code(cell: &str) -> Vec<&str> {
    cell.split('`').skip(1).step_by(2).collect()
}

#[test]
fn every_policy_is_valid() {
    let policies = [POLICY, MIGRATING, RECIPES]
        .map(|page| blocks(page, "toml"))
        .concat();
    assert!(policies.len() >= 8);
    for toml in policies {
        assert!(!Rules::from_toml(toml).unwrap().rules.is_empty());
    }
}

#[test]
fn the_denial() {
    let policy = policy(blocks(POLICY, "toml")[0]);
    let request = Request::new("POST", "/api/orders", PEER);
    assert_eq!(admitted(&policy, &request), 5);
    let verdict = policy.decide(&request);
    let response = verdict.response();
    let mut sent = format!("HTTP/1.1 {} Too Many Requests\n", response.status());
    for (name, value) in response.headers() {
        sent += &format!("{name}: {value}\n");
    }
    sent += &format!("\n{}\n", String::from_utf8(response.body()).unwrap());
    assert_eq!(sent, blocks(POLICY, "http")[0]);
}

#[test]
fn the_table_of_addresses() {
    let policy = policy(blocks(POLICY, "toml")[0]);
    for row in table("| Peer |") {
        let [peer, forwarded, client] = [0, 1, 2].map(|column| code(row[column])[0]);
        let request = Request::new("GET", "/", peer);
        let verdict = decide_with(&policy, request, &[("X-Forwarded-For", forwarded)]);
        assert_eq!(verdict.address().unwrap().to_string(), client);
    }
}

#[test]
fn the_table_of_paths() {
    for row in table("| `path` | Matches") {
        let policy = policy(&format!(
            "[[route]]\npath = '{}'\nrate = 1",
            code(row[0])[0]
        ));
        for (column, matches) in [(1, true), (2, false)] {
            for path in code(row[column]) {
                assert_eq!(
                    policy.decide(&get(path)).rule().is_some(),
                    matches,
                    "{path}"
                );
            }
        }
    }
}

#[test]
fn the_tables_of_sizes() {
    fn list(count: usize, item: &str) -> String {
        (0..count)
            .map(|index| item.replace('N', &index.to_string()))
            .collect()
    }
    let route = |fields: String| format!("[[route]]\nrate = 1\n{fields}");
    let with =
        |field: &str, count, item| route(format!("path = '/'\n{field} = [{}]", list(count, item)));
    let of_size = |what: &str, size: usize| match what {
        "Bytes in the file" => "#".repeat(size),
        "Routes" => list(size, "[[route]]\npath = '/N'\nrate = 1\n"),
        "Bytes in a route's path" => route(format!("path = '/{}'", "a".repeat(size - 1))),
        "Segments in a route's path" => route(format!("path = '{}'", "/a".repeat(size))),
        "Hosts of a route" => with("hosts", size, "'hN',"),
        "Methods of a route" => with("methods", size, "'MN',"),
        "Limits in an `also`" => with("also", size, "{ rate = 1N },"),
        "Limits in all `always` rules" => list(size, "[[always]]\nrate = 1N\n"),
        "Choices in a key" => with("key", size, "'header:hN',"),
        // The forwarded header is one of them.
        "Different headers read" => list(
            size - 1,
            "[[route]]\npath = '/N'\nrate = 1\nkey = 'header:hN'\n",
        ),
        "Bytes in a name" => route(format!("path = '/'\nname = '{}'", "a".repeat(size))),
        "Bytes in `body`" => format!("body = '{}'", "a".repeat(size)),
        _ => panic!("{what} has no test"),
    };
    let most = |row: &Vec<&str>| row[1].replace(',', "").parse::<usize>().unwrap();
    for row in table("| In a policy |") {
        let [fits, too_large] =
            [0, 1].map(|more| Rules::from_toml(&of_size(row[0], most(&row) + more)));
        assert_eq!(fits.err(), None, "{}", row[0]);
        let error = too_large.expect_err(row[0]).to_string();
        assert!(error.contains(&most(&row).to_string()), "{error}");
    }
    assert_eq!(most(&table("| In a policy |")[0]), MAX_FILE_BYTES);
    let of_requests: Vec<_> = table("| In a request |").iter().map(most).collect();
    assert_eq!(of_requests, [MAX_PATH_BYTES, MAX_CLIENT_BYTES]);
}

#[test]
fn coming_from_bastion() {
    let policy = policy(blocks(MIGRATING, "toml")[0]);
    let with_key = |path, key| {
        admitted(
            &policy,
            &Request {
                headers: &[Header::new("X-API-Key", key)],
                ..get(path)
            },
        )
    };
    assert_eq!(with_key("/search/a", "k1"), 20);
    assert_eq!(with_key("/search/b", "k1"), 0, "one bucket for the route");
    assert_eq!(with_key("/search/a", "k2"), 20, "the default's key");
    assert_eq!(
        [with_key("/export", "k1"), with_key("/export", "k2")],
        [2, 0]
    );
    let from = |peer| admitted(&policy, &Request::new("GET", "/search", peer));
    assert_eq!([from("192.0.2.1:1"), from("192.0.2.1:2")], [20, 0]);
    assert_eq!(with_key("/search", "192.0.2.1"), 20);
}

#[test]
fn coming_from_spring() {
    let policy = policy(blocks(MIGRATING, "toml")[1]);
    let ann = Request {
        user: b"ann",
        ..get("/orders/1")
    };
    assert_eq!(
        [admitted(&policy, &ann), admitted(&policy, &get("/orders"))],
        [10, 10]
    );
    set_ms(&policy, 200);
    assert_eq!(
        admitted(&policy, &ann),
        1,
        "tokens arrive within the second"
    );
}
