//! A view of a table file follows it only on pages that the view has not copied. A copied page can
//! hold anything within 64 KiB, so there must be none, whatever the page size here.

use std::fs;
use std::path::Path;

use spile::http::{Options, Rules};
use spile::{Access, Limit, Limiter};

/// How much of each mapping of `path` is a private copy.
fn copied(path: &Path) -> Vec<String> {
    let maps = fs::read_to_string("/proc/self/smaps").unwrap();
    let mappings = maps.split(path.to_str().unwrap()).skip(1);
    mappings
        .map(|rest| {
            rest.lines()
                .find_map(|line| line.strip_prefix("Anonymous:"))
        })
        .map(|size| size.unwrap().trim().to_owned())
        .collect()
}

#[test]
fn a_view_keeps_no_copy_of_a_page() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap().join("table");
    let limit = Limit::new("1/day".parse().unwrap(), 1).unwrap();
    let builder = || Limiter::builder(limit).store(&path).capacity(10);
    assert!(builder().build().unwrap().allow("alice"));

    let limiter = builder().access(Access::Look).build().unwrap();
    assert_eq!(limiter.stats().live, 1);
    assert_eq!(copied(&path), ["0 kB"]);

    let options = Options {
        store: path.to_str().map(String::from),
        capacity: Some(10),
        access: Access::Look,
        ..Options::default()
    };
    let _policy = options
        .open(Rules::from_toml("[default]\nrate = '1/day'").unwrap())
        .unwrap();
    assert_eq!(copied(&path), ["0 kB", "0 kB"]);
}
