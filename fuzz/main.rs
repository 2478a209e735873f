//! Coverage-guided fuzzing of the parser that `SPILE_FUZZ` names. Run it with `make fuzz`.

#![no_main]

mod parsers;

use std::sync::OnceLock;

static CHECK: OnceLock<fn(&[u8]) -> bool> = OnceLock::new();

fn set_up() {
    let name = std::env::var("SPILE_FUZZ").expect("SPILE_FUZZ names a parser");
    let parser = parsers::ALL
        .iter()
        .find(|parser| parser.name == name)
        .expect("there is such a parser");
    let corpus = std::env::args()
        .next_back()
        .expect("the last argument is the corpus");
    for (index, seed) in parser.seeds.iter().enumerate() {
        std::fs::write(format!("{corpus}/seed-{index}"), seed).expect("the corpus is a folder");
    }
    CHECK.get_or_init(|| parser.check);
}

libfuzzer_sys::fuzz_target!(init: set_up(), |input: &[u8]| {
    CHECK.wait()(input);
});
