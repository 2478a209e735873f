//! A quick, seeded run of the fuzzer's checks on mutations of its seeds.

#[path = "../../fuzz/parsers.rs"]
mod parsers;

use fastrand::Rng;

const ROUNDS: usize = 20_000;
const SYNTAX: &[u8] = b"0123456789/.%:[]\"',;=+-*{}\\ \n\0\xff";

fn mutate(input: &mut Vec<u8>, donor: &[u8], random: &mut Rng) {
    let start = random.usize(..=input.len());
    let end = (start + random.usize(..3)).min(input.len());
    let replacement = match random.u8(..8) {
        0 => vec![],
        1 => vec![random.u8(..)],
        2 => vec![b'9'; random.usize(..45)],
        3 => input[start..end].to_ascii_uppercase(),
        4 => donor
            .iter()
            .skip(random.usize(..donor.len()))
            .take(random.usize(..24))
            .copied()
            .collect(),
        _ => vec![SYNTAX[random.usize(..SYNTAX.len())]],
    };
    input.splice(start..end, replacement);
}

#[test]
fn every_parser_holds_up() {
    for parser in parsers::ALL {
        assert!(
            (parser.check)(parser.seeds[0].as_bytes()),
            "{}",
            parser.name
        );
        let mut random = Rng::with_seed(6);
        let mut accepted = 0;
        for _ in 0..ROUNDS {
            let [seed, donor] =
                [(); 2].map(|()| parser.seeds[random.usize(..parser.seeds.len())].as_bytes());
            let mut input = seed.to_vec();
            for _ in 0..random.usize(1..4) {
                mutate(&mut input, donor, &mut random);
            }
            let outcome = std::panic::catch_unwind(|| (parser.check)(&input));
            accepted += usize::from(
                outcome.unwrap_or_else(|_| panic!("{}: {}", parser.name, input.escape_ascii())),
            );
        }
        assert!(
            accepted > ROUNDS / 100,
            "{} accepted only {accepted}",
            parser.name
        );
    }
}
