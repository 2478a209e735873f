//! The most limited clients.

use spile::metrics::{ClientLabel, Metrics};

use crate::{builder, request, small_limiter};

#[test]
fn a_few_denials_are_all_tallied() {
    let limiter = small_limiter();
    for (client, requests) in [("alice", 5), ("bob", 12), ("carol", 2)] {
        (0..requests).for_each(|_| _ = request(&limiter, "api", client));
    }
    limiter.record_dry_run(limiter.rule("api"), |label| label.show(b"bob"));
    let clients = Metrics::of(&[&limiter]).clients;
    let shown = clients.iter().map(|client| {
        (
            &*client.client,
            &*client.rule,
            client.dry_run,
            client.limited,
        )
    });
    let expected = [
        ("bob", "api", false, 10),
        ("alice", "api", false, 3),
        ("bob", "api", true, 1),
    ];
    assert_eq!(Vec::from_iter(shown), expected);
}

#[test]
fn the_worst_clients_stand_out_of_a_flood_of_one_off_clients() {
    let limiter = small_limiter();
    let rule = limiter.rule("api");
    let mut described = 0;
    // A strict rotation, which sampling at a fixed stride would misread.
    for number in 0..4_000_000_u32 {
        limiter.record_limited(rule, |label| {
            described += 1;
            match number % 8 {
                0..4 => label.show(b"first"),
                4 => label.show(b"second"),
                _ => label.show(number.to_string().as_bytes()),
            }
        });
    }
    assert!(described < 200_000, "{described} were sampled");
    let metrics = Metrics::of(&[&limiter]);
    assert_eq!(metrics.limited, 4_000_000);
    for (client, (name, truth)) in metrics
        .clients
        .iter()
        .zip([("first", 2_000_000), ("second", 500_000)])
    {
        assert_eq!(client.client, name);
        assert!(client.limited.abs_diff(truth) < truth / 5, "{client:?}");
    }
    assert_eq!(metrics.clients[2].limited, 1);
}

#[test]
fn a_secret_is_masked_before_it_is_stored() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("table");
    let limiter = builder().store(&store).capacity(10).build().unwrap();
    for secret in [
        "live_first-hidden-part-of-it_1234",
        "live_other-hidden-part-of-it_1234",
    ] {
        limiter.record_limited(limiter.rule("api"), |label| label.mask(secret.as_bytes()));
    }
    let shown = Metrics::of(&[&limiter])
        .clients
        .into_iter()
        .map(|client| client.client);
    assert_eq!(Vec::from_iter(shown), ["live…1234", "live…1234"]);
    let bytes = std::fs::read(store).unwrap();
    let holds = |text: &str| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
    assert!(holds("live…1234") && !holds("hidden"));
}

#[test]
fn a_short_secret_shows_less_and_a_label_is_always_short_text() {
    let label = |add: fn(&mut ClientLabel, &[u8]), bytes: &[u8]| {
        let mut label = ClientLabel::default();
        add(&mut label, bytes);
        label.as_str().to_owned()
    };
    assert_eq!(label(ClientLabel::mask, b""), "…");
    assert_eq!(label(ClientLabel::mask, b"hunter2"), "…");
    assert_eq!(label(ClientLabel::mask, b"0123456789abcdef"), "01…ef");
    assert_eq!(label(ClientLabel::show, b"a\xffb"), "a\u{fffd}b");
    assert_eq!(
        label(ClientLabel::show, "é".repeat(5000).as_bytes()),
        "é".repeat(50) + "…"
    );
}
