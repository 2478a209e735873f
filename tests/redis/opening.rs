//! URLs, passwords and certificates.

use std::ffi::CString;
use std::fs;
use std::time::Duration;

use spile::{Error, ErrorKind, Limiter};

use crate::host::in_a_child;
use crate::servers::{Certificates, Cluster, Program, SentinelSet, Server};
use crate::{builder, open, slow, wait_for_service};

#[track_caller]
fn works(url: &str) {
    let limiter = open(url, 5);
    let decision = limiter.check(url, 2);
    assert_eq!((decision.remaining(), limiter.last_error()), (3, None));
}

#[track_caller]
fn fails(url: &str, cause: &str) -> Error {
    let error = builder(url, slow(5)).build().unwrap_err();
    assert!(error.to_string().contains(cause), "{url}: {error}");
    assert!(!format!("{error:?}").contains("hunter"), "{error}");
    error
}

#[test]
fn a_bad_url_is_explained_without_being_quoted() {
    for (url, cause) in [
        (":hunter2@127.0.0.1", "no scheme"),
        ("http://:hunter2@127.0.0.1", "the scheme must be"),
        ("redis://:hunter/2@127.0.0.1", "%2F"),
        ("redis://:hunter#2@127.0.0.1", "%23"),
        ("rediss://127.0.0.1/#insecure", "%23"),
        ("redis://ann:hunter2", "a port must be"),
        ("redis://hunter2@127.0.0.1", "needs a password"),
        ("redis://", "a host must be"),
        ("redis://::1", "in brackets"),
        ("redis://127.0.0.1:65536", "a port must be"),
        ("redis://127.0.0.1:1,127.0.0.1:2", "several hosts"),
        ("redis://127.0.0.1:1/hunter2", "must be a number"),
        ("redis://127.0.0.1:1/0/1", "nothing but options"),
        ("redis://127.0.0.1:1?password=hunter2", "unknown option"),
        ("redis://127.0.0.1:1?prefix", "name=value"),
        ("redis://127.0.0.1:1?prefix=%FF", "UTF-8"),
        (
            &format!("redis://127.0.0.1:1?prefix={}", "x".repeat(257)),
            "longer than 256",
        ),
        ("redis://127.0.0.1:1?ca_file=ca.pem", "needs TLS"),
        ("rediss://127.0.0.1:1?cert_file=cert.pem", "go together"),
        (
            "rediss://127.0.0.1:1?ca_file=missing.pem",
            "cannot read missing.pem",
        ),
        ("rediss://127.0.0.1:1?ca_file=Cargo.toml", "not a PEM file"),
        ("redis+cluster://127.0.0.1:1/1", "only database 0"),
        ("redis+sentinel://127.0.0.1:1", "master's name"),
        ("redis+unix://redis.sock", "full path"),
    ] {
        assert_eq!(fails(url, cause).kind(), ErrorKind::Option);
    }
}

#[test]
fn a_timeout_must_be_in_range() {
    for timeout in [Duration::ZERO, Duration::MAX] {
        let error = Limiter::builder(slow(1))
            .timeout(timeout)
            .build()
            .unwrap_err();
        assert!(error.to_string().contains("at most an hour"), "{error}");
    }
}

#[test]
fn a_url_works_as_people_type_it() {
    let server = Server::start();
    works(&format!(" REDIS://localhost:{}/\r\n", server.port));
    works(&format!("valkey://{}/15", server.address()));
    works(&format!("redis+unix://{}?db=1", server.socket().display()));
    fails(&format!("{}/16", server.url()), "out of range");
}

#[test]
fn passwords_and_users() {
    let manual = include_str!("../../docs/redis.md");
    let least_rights = manual
        .lines()
        .find(|line| line.starts_with("ACL SETUSER"))
        .unwrap();
    for program in Program::ALL {
        let server = Server::start_with(program, "");
        let at = |login: &str| format!("redis://{login}@{}", server.address());
        server.run(least_rights);
        server.run("ACL SETUSER reader on >hunter2 ~* +@all -set");
        fails(&at(":hunter2"), "password was not accepted");
        server.run("CONFIG SET requirepass hunter/2");

        works(&at(":hunter%2F2"));
        works(&format!("{}/1", at("gateway:secret")));
        assert_eq!(fails(&server.url(), "NOAUTH").kind(), ErrorKind::Store);
        fails(&at(":hunter3"), "WRONGPASS");
        fails(&at("nobody:hunter2"), "WRONGPASS");
        fails(&at("reader:hunter2"), "NOPERM");
        fails(&format!("{}?prefix=other:", at("gateway:secret")), "NOPERM");
    }
}

#[test]
fn a_server_that_quotes_the_password_is_not_quoted() {
    let server = Server::start_with(Program::Redis, "rename-command AUTH \"\"");
    fails(
        &format!("redis://:hunter2@{}", server.address()),
        "password was not accepted",
    );
}

#[test]
fn tls_verifies_the_server() {
    let (ours, strangers) = (Certificates::new(), Certificates::new());
    let ca = ours.path("ca.pem");
    for program in Program::ALL {
        let server = Server::start_with(program, &ours.settings(false));
        let url = format!("rediss://{}", server.address());
        works(&format!("{url}?ca_file={ca}"));
        fails(&url, "UnknownIssuer");
        fails(
            &format!("{url}?ca_file={}", strangers.path("ca.pem")),
            "invalid peer certificate",
        );
        fails(
            &format!("rediss://localhost:{}?ca_file={ca}", server.port),
            "not valid for name",
        );

        let from_windows = ours.path("windows.pem");
        fs::write(
            &from_windows,
            format!(
                "\u{feff}{}",
                fs::read_to_string(&ca).unwrap().replace('\n', "\r\n")
            ),
        )
        .unwrap();
        works(&format!("{url}?ca_file={from_windows}"));
    }
}

#[test]
fn the_systems_certificates_are_needed_only_without_a_ca_file() {
    let certificates = Certificates::new();
    let server = Server::start_with(Program::Redis, &certificates.settings(false));
    let (url, ca) = (
        format!("rediss://{}", server.address()),
        certificates.path("ca.pem"),
    );
    let system_has = |path: &str| {
        let path = CString::new(path).unwrap();
        // SAFETY: the strings end in NUL, and no other thread of the child is using its environment.
        unsafe {
            libc::unsetenv(c"SSL_CERT_DIR".as_ptr());
            libc::setenv(c"SSL_CERT_FILE".as_ptr(), path.as_ptr(), 1);
        }
    };
    in_a_child(|| {
        system_has(&certificates.path("missing.pem"));
        fails(&url, "no certificate to trust");
        works(&format!("{url}?ca_file={ca}"));
    });
    in_a_child(|| {
        system_has(&ca);
        works(&url);
    });
}

#[test]
fn tls_with_a_client_certificate() {
    let (ours, strangers) = (Certificates::new(), Certificates::new());
    let server = Server::start_with(Program::Redis, &ours.settings(true));
    let url = format!(
        "rediss://{}?ca_file={}",
        server.address(),
        ours.path("ca.pem")
    );
    let with = |certificate: &Certificates, key: &Certificates| {
        format!(
            "{url}&cert_file={}&key_file={}",
            certificate.path("cert.pem"),
            key.path("key.pem")
        )
    };
    works(&with(&ours, &ours));
    fails(&with(&ours, &strangers), "KeyMismatch");
    fails(
        &with(&ours, &ours).replace("key.pem", "cert.pem"),
        "unencrypted private key",
    );
    // The server's alert races with our first write.
    for _ in 0..20 {
        fails(&url, "TLS failed");
        fails(&with(&strangers, &strangers), "TLS failed");
    }
}

#[test]
fn a_cluster_with_tls_and_a_password() {
    let certificates = Certificates::new();
    let settings = format!(
        "{}\ncluster-enabled yes\ntls-cluster yes",
        certificates.settings(false)
    );
    let node = Server::start_with(Program::Redis, &settings);
    node.run("CLUSTER ADDSLOTSRANGE 0 16383");
    crate::servers::wait_until("the cluster is up", || {
        node.query::<String>("CLUSTER INFO").contains("state:ok")
    });
    node.run("CONFIG SET requirepass hunter2");
    let url = |password| {
        format!(
            "rediss+cluster://:{password}@{}?ca_file={}",
            node.address(),
            certificates.path("ca.pem")
        )
    };
    works(&url("hunter2"));
    fails(&url("hunter3"), "WRONGPASS");
}

#[test]
fn the_wrong_kind_of_server_is_named() {
    let (server, cluster) = (Server::start(), Cluster::start(Program::Redis));
    fails(&cluster.nodes[0].url(), "use redis+cluster://");
    fails(
        &format!("redis+cluster://{}", server.address()),
        "cluster support disabled",
    );
    fails(
        &format!("redis+sentinel://{}/main", server.address()),
        "unknown command",
    );

    // One node that answers is enough to find the others.
    let mut gone = server;
    gone.kill();
    works(&format!(
        "redis+cluster://{},{}",
        gone.address(),
        cluster.nodes[0].address()
    ));
}

#[test]
fn sentinels_have_their_own_password() {
    let set = SentinelSet::start(Program::Redis);
    fails(
        &set.url().replace("/main", "/other"),
        "no master named \"other\"",
    );
    for sentinel in &set.sentinels {
        sentinel.run("ACL SETUSER default resetpass >hunter2");
    }
    works(&format!("{}/3?sentinel_password=hunter2", set.url()));
    fails(&set.url(), "NOAUTH");
}

#[test]
fn an_outage_does_not_fail_opening() {
    let (mut killed, frozen) = (Server::start(), Server::start());
    killed.kill();
    frozen.stop();
    let limiters = [&killed, &frozen].map(|server| {
        // The error names the server only if connecting ends within twice this.
        let limiter = builder(&server.url(), slow(1))
            .timeout(Duration::from_secs(3))
            .build()
            .unwrap();
        assert!(
            limiter
                .last_error()
                .unwrap()
                .to_string()
                .contains(&server.address())
        );
        let decisions = [limiter.check("key", 1), limiter.check("key", 1)];
        assert_eq!(
            decisions.map(|each| (each.allowed(), each.degraded())),
            [(true, true), (false, true)]
        );
        limiter
    });
    killed.restart();
    frozen.resume();
    limiters.iter().for_each(wait_for_service);
}
