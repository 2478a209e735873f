//! What can happen between a host and its server.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::servers::Server;
use crate::{builder, open, slow, wait_for_service};

/// Happens to a reply in place of its delivery.
type Mishap = fn(&[u8], &mut TcpStream) -> io::Result<()>;

/// Relays to a server, and has a mishap with the script's next reply when it is told to.
struct Relay {
    url: String,
    is_armed: Arc<AtomicBool>,
}

impl Relay {
    fn to(server: &Server, mishap: Mishap) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            url: format!("redis://{}", listener.local_addr().unwrap()),
            is_armed: Arc::default(),
        };
        let (address, is_armed) = (server.address(), relay.is_armed.clone());
        thread::spawn(move || -> io::Result<()> {
            loop {
                let (mut host, mut server) = (listener.accept()?.0, TcpStream::connect(&address)?);
                let (mut from_host, mut to_server) = (host.try_clone()?, server.try_clone()?);
                thread::spawn(move || io::copy(&mut from_host, &mut to_server));
                let (is_armed, mut buffer) = (is_armed.clone(), [0; 4096]);
                thread::spawn(move || -> io::Result<()> {
                    while let count @ 1.. = server.read(&mut buffer)? {
                        if buffer[0] == b'$' && is_armed.swap(false, Relaxed) {
                            mishap(&buffer[..count], &mut host)?;
                        } else {
                            host.write_all(&buffer[..count])?;
                        }
                    }
                    Ok(())
                });
            }
        });
        relay
    }

    fn arm(&self) {
        self.is_armed.store(true, Relaxed);
    }
}

#[test]
fn a_reply_that_trickles_in_does_not_put_off_the_deadline() {
    const TIMEOUT: Duration = Duration::from_millis(500);
    let server = Server::start();
    let relay = Relay::to(&server, |reply, host| {
        reply.iter().try_for_each(|&byte| {
            thread::sleep(TIMEOUT / 5);
            host.write_all(&[byte])
        })
    });
    let limiter = builder(&relay.url, slow(5))
        .timeout(TIMEOUT)
        .build()
        .unwrap();
    // Several times, since a call is not always made on its caller's thread.
    for _ in 0..3 {
        wait_for_service(&limiter);
        relay.arm();
        assert!(limiter.check("key", 1).degraded());
    }
}

#[test]
fn a_check_whose_reply_is_lost_is_charged_once() {
    let mishaps: [(Mishap, &str); 3] = [
        (|_, host| host.shutdown(Shutdown::Both), "end of file"),
        (
            |_, host| host.write_all(b"HTTP/1.1 400 Bad Request\r\n"),
            "does not speak the Redis protocol",
        ),
        (
            |_, host| {
                host.write_all(b"$999999999999\r\n")?;
                io::copy(&mut io::repeat(b'x'), host).map(drop)
            },
            "over 16 MiB",
        ),
    ];
    let server = Server::start();
    for (mishap, cause) in mishaps {
        let relay = Relay::to(&server, mishap);
        let limiter = open(&relay.url, 5);
        relay.arm();
        assert!(limiter.check(cause, 1).degraded());
        let error = limiter.last_error().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
        wait_for_service(&limiter);
        assert_eq!(limiter.peek(cause, 0).remaining(), 4);
    }
}
