//! `spile_request`, and its packed form.

use std::ffi::{c_char, c_void};

use smallvec::SmallVec;

use crate::ffi::pointer::{array, required};
use crate::ffi::status::{Failure, SPILE_ERROR_ARGUMENT, SPILE_ERROR_STALE};
use crate::http::{Adjustment, Header, Policy, Request, Stale, Version};
use crate::store::Pending;

/// Longer than any server would accept, so a length past it is a mistake.
pub(super) const MAX_FIELD_LEN: usize = 1 << 30;
const MAX_HEADERS: usize = 1 << 20;
const MALFORMED: Failure = Failure::Status(SPILE_ERROR_ARGUMENT);

/// The server has already percent-decoded the path and removed its query, as WSGI servers do.
pub const SPILE_REQUEST_PATH_DECODED: u32 = 1;
/// `cost` holds even if it is 0.
pub const SPILE_REQUEST_HAS_COST: u32 = 2;
/// Treat every rule as a dry run.
pub const SPILE_REQUEST_DRY_RUN: u32 = 4;

/// Bytes that need no NUL. `data` may be NULL if `len` is 0.
#[repr(C)]
pub struct spile_bytes {
    /// The first of them.
    pub data: *const c_char,
    /// How many there are.
    pub len: usize,
}

impl spile_bytes {
    #[inline(always)]
    pub(super) unsafe fn get<'a>(&self) -> Result<&'a [u8], Failure> {
        array(self.data.cast(), self.len, MAX_FIELD_LEN)
    }
}

/// One line of a request's headers.
#[repr(C)]
pub struct spile_header {
    /// In any letter case.
    pub name: spile_bytes,
    /// Spaces around it are ignored.
    pub value: spile_bytes,
}

/// An HTTP request. An empty field is an absent one.
///
/// Calls that end in _packed take the same as one buffer with no pointers, for languages that
/// cannot cheaply pass those. Its numbers are in the machine's byte order, with no padding and at
/// any alignment:
///
/// `uint64_t cost; uint32_t flags, needs_version, n, lengths[n];`
///
/// The n fields follow back to back: method, path, query, peer, user, plan, and then the name and
/// the value of each header.
#[repr(C)]
pub struct spile_request {
    /// Such as "GET".
    pub method: spile_bytes,
    /// The request target as the client sent it, with or without its query.
    pub path: spile_bytes,
    /// The query, without the "?", for a host that keeps it apart from the path.
    pub query: spile_bytes,
    /// The other end of the connection as text, with or without a port. A Unix socket is empty,
    /// "@", "unix:" or a path.
    pub peer: spile_bytes,
    /// Who the host has authenticated.
    pub user: spile_bytes,
    /// The client's plan. A plan that a limit does not list gets the limit itself.
    pub plan: spile_bytes,
    /// Every header, or just those in spile_needs, with each line of a repeated one in the order
    /// sent. "host" is the host that the server routes by.
    pub headers: *const spile_header,
    /// How many there are.
    pub header_count: usize,
    /// If it is not 0, it replaces the cost of the route or the default.
    pub cost: u64,
    /// SPILE_REQUEST values, ORed.
    pub flags: u32,
    /// 0 if every header is passed, and otherwise the `version` of the spile_needs that the host
    /// went by. If a reload has changed that, a decision fails with SPILE_ERROR_STALE and takes
    /// nothing: ask for the needs again, and repeat the call. So does a charge, if the request's own
    /// limits read something new.
    pub needs_version: u32,
    /// Zero.
    pub reserved: [u64; 2],
}

/// A request as the caller gave it.
#[derive(Clone, Copy)]
pub(super) enum Given {
    Pointers(*const spile_request),
    Packed(*const c_void, usize),
}

type Headers<'a> = SmallVec<Header<'a>, 64>;

impl Given {
    /// Lends out the request, and the version of the policy that it was gathered for.
    #[inline(always)]
    pub unsafe fn with_version<T>(
        self,
        policy: &Policy,
        body: impl FnOnce(&Request, Version) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.with(|request, needs_version| {
            body(
                request,
                policy
                    .version_for(needs_version)
                    .ok_or(Failure::Status(SPILE_ERROR_STALE))?,
            )
        })
    }

    pub unsafe fn start_adjustment(
        self,
        policy: &Policy,
        adjustment: Adjustment,
    ) -> Result<Option<Pending>, Failure> {
        self.with(|request, needs_version| {
            policy
                .start_gathered_adjustment(request, needs_version, adjustment)
                .map_err(|Stale| Failure::Status(SPILE_ERROR_STALE))
        })
    }

    /// Lends out the request and its `needs_version`.
    #[inline(always)]
    unsafe fn with<T>(
        self,
        body: impl FnOnce(&Request, u32) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut headers = Headers::new();
        let Parts {
            fields: [method, path, query, peer, user, plan],
            cost,
            flags,
            needs_version,
        } = match self {
            Self::Pointers(request) => follow(required(request)?, &mut headers)?,
            Self::Packed(buffer, len) => {
                unpack(array(buffer.cast(), len, MAX_FIELD_LEN)?, &mut headers).ok_or(MALFORMED)?
            }
        };
        if flags & !(SPILE_REQUEST_PATH_DECODED | SPILE_REQUEST_HAS_COST | SPILE_REQUEST_DRY_RUN)
            != 0
        {
            return Err(MALFORMED);
        }
        let path_is_decoded = flags & SPILE_REQUEST_PATH_DECODED != 0;
        let cost = (cost != 0 || flags & SPILE_REQUEST_HAS_COST != 0).then_some(cost);
        body(
            &Request {
                method,
                path,
                path_is_decoded,
                query,
                peer,
                headers: &headers,
                user,
                plan,
                cost,
                dry_run: flags & SPILE_REQUEST_DRY_RUN != 0,
            },
            needs_version,
        )
    }
}

struct Parts<'a> {
    fields: [&'a [u8]; 6],
    cost: u64,
    flags: u32,
    needs_version: u32,
}

#[inline(always)]
unsafe fn follow<'a>(
    request: &'a spile_request,
    headers: &mut Headers<'a>,
) -> Result<Parts<'a>, Failure> {
    let spile_request {
        method,
        path,
        query,
        peer,
        user,
        plan,
        ..
    } = request;
    if request.reserved != [0; 2] {
        return Err(MALFORMED);
    }
    for header in array(request.headers, request.header_count, MAX_HEADERS)? {
        headers.push(Header {
            name: header.name.get()?,
            value: header.value.get()?,
        });
    }
    Ok(Parts {
        fields: [
            method.get()?,
            path.get()?,
            query.get()?,
            peer.get()?,
            user.get()?,
            plan.get()?,
        ],
        cost: request.cost,
        flags: request.flags,
        needs_version: request.needs_version,
    })
}

#[inline(always)]
fn unpack<'a>(buffer: &'a [u8], headers: &mut Headers<'a>) -> Option<Parts<'a>> {
    let (cost, rest) = buffer.split_first_chunk()?;
    let (flags, rest) = rest.split_first_chunk()?;
    let (needs_version, rest) = rest.split_first_chunk()?;
    let (count, rest) = rest.split_first_chunk()?;
    let (lengths, mut rest) =
        rest.split_at_checked(u32::from_ne_bytes(*count) as usize * size_of::<u32>())?;
    let mut next = |length: &[u8; 4]| rest.split_off(..u32::from_ne_bytes(*length) as usize);
    let ([method, path, query, peer, user, plan], header_lengths) =
        lengths.as_chunks().0.split_first_chunk()?;
    let fields = [
        next(method)?,
        next(path)?,
        next(query)?,
        next(peer)?,
        next(user)?,
        next(plan)?,
    ];
    let (pairs, []) = header_lengths.as_chunks() else {
        return None;
    };
    for [name, value] in pairs {
        headers.push(Header {
            name: next(name)?,
            value: next(value)?,
        });
    }
    rest.is_empty().then_some(Parts {
        fields,
        cost: u64::from_ne_bytes(*cost),
        flags: u32::from_ne_bytes(*flags),
        needs_version: u32::from_ne_bytes(*needs_version),
    })
}
