//! A program that `builds` compiles with other CPU flags. It takes a token for each of some keys.

fn main() {
    let path = std::env::args().nth(1).unwrap();
    let limit = spile::Limit::new("1/day".parse().unwrap(), 5).unwrap();
    let limiter = spile::Limiter::builder(limit)
        .store(path)
        .name("api")
        .build()
        .unwrap();
    for length in 0..100 {
        assert_eq!(limiter.check("k".repeat(length), 1).remaining(), 2);
    }
    print!("{}", cfg!(target_feature = "aes"));
}
