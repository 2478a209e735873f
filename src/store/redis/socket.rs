//! A socket whose reads and writes share one deadline.
//!
//! A socket's own timeouts start again with every read, so a reply that trickles in would outlast
//! them. A signal handler would also fail the read, and a closed peer raise SIGPIPE in the host.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::ptr;
use std::time::{Duration, Instant};

use socket2::{Domain, SockAddr, Type};

use super::url::Address;
use crate::store::fork::between_forks;
use crate::store::process::spawn_and_join;

/// Time for the kernel to try twice. Its later tries are many seconds apart, and a server that has
/// come back would wait for them.
const LONGEST_CONNECT: Duration = Duration::from_secs(2);
/// Above the longest true reply: that of a Cluster in which no two neighbouring slots share a master.
const MAX_REPLY_BYTES: usize = 16 << 20;

pub(super) struct Socket {
    inner: socket2::Socket,
    /// What has already come is still read after this.
    pub(super) deadline: Instant,
    read_since_write: usize,
}

impl Socket {
    /// Each of a name's addresses gets `timeout`, and the lookup as long as it takes.
    pub(super) fn connect(address: &Address, timeout: Duration) -> io::Result<Self> {
        let timeout = timeout.min(LONGEST_CONNECT);
        let inner = match address {
            Address::Tcp(host, port) => connect_to_first(look_up(host, *port)?, timeout)?.into(),
            Address::Unix(path) => {
                let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
                socket.connect_timeout(&SockAddr::unix(path)?, timeout)?;
                socket
            }
        };
        inner.set_nonblocking(true)?;
        Ok(Self {
            inner,
            deadline: Instant::now(),
            read_since_write: 0,
        })
    }

    fn wait_until(&self, events: libc::c_short) -> io::Result<()> {
        let mut watched = libc::pollfd {
            fd: self.inner.as_raw_fd(),
            events,
            revents: 0,
        };
        loop {
            let left = self.deadline.saturating_duration_since(Instant::now());
            let left = libc::timespec {
                tv_sec: left.as_secs() as _,
                tv_nsec: left.subsec_nanos().into(),
            };
            // SAFETY: the first two pointers are to locals, and the mask may be null.
            match unsafe { libc::ppoll(&mut watched, 1, &left, ptr::null()) } {
                0 => return Err(ErrorKind::TimedOut.into()),
                1 => return Ok(()),
                _ => match io::Error::last_os_error() {
                    error if error.kind() == ErrorKind::Interrupted => {}
                    error => return Err(error),
                },
            }
        }
    }
}

/// A child that inherited a lock of glibc's resolver would never connect. A thread that has looked
/// up a name takes one again as it ends, so forks are kept from all of its life.
fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.parse() {
        return Ok(vec![SocketAddr::new(address, port)]);
    }
    let name = (host.to_owned(), port);
    let found = between_forks(|| spawn_and_join(move || name.to_socket_addrs()))??;
    Ok(found.collect())
}

fn connect_to_first(
    addresses: impl IntoIterator<Item = SocketAddr>,
    timeout: Duration,
) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name has no address");
    for address in addresses {
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.read_since_write > MAX_REPLY_BYTES {
            return Err(io::Error::other("its reply is over 16 MiB"));
        }
        loop {
            self.wait_until(libc::POLLIN)?;
            match self.inner.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result.inspect(|count| self.read_since_write += count),
            }
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.read_since_write = 0;
        loop {
            match self.inner.send_with_flags(bytes, libc::MSG_NOSIGNAL) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.wait_until(libc::POLLOUT)?
                }
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// A thread whose state names a server takes the resolver's lock as it ends.
    #[cfg(target_env = "gnu")]
    #[test]
    fn a_lookup_leaves_no_resolver_state_to_later_threads() {
        unsafe extern "C" {
            /// `retrans`, `retry`, the two halves of `options`, and `nscount`.
            fn __res_state() -> *const [i32; 5];
        }
        for _ in 0..20 {
            assert!(look_up("localhost", 1).unwrap()[0].ip().is_loopback());
            // SAFETY: every thread has such a state.
            let servers = crate::store::process::spawn(|| unsafe { (*__res_state())[4] });
            assert_eq!(servers.unwrap().recv(), Ok(0));
        }
    }

    #[test]
    fn an_address_that_never_answers_does_not_hide_the_next() {
        let [silent, live] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = [&silent, &live].map(|listener| listener.local_addr().unwrap());
        // The kernel ignores newcomers while a listener's backlog is full.
        socket2::SockRef::from(&silent).listen(0).unwrap();
        let _fills_the_backlog = TcpStream::connect(addresses[0]).unwrap();

        let stream = connect_to_first(addresses, LONGEST_CONNECT).unwrap();
        assert_eq!(stream.peer_addr().unwrap(), addresses[1]);
    }
}
