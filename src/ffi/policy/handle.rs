//! `spile_policy`: opening it, changing it and looking at it.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::request::MAX_FIELD_LEN;
use crate::ffi::limiter::spile_limiter;
use crate::ffi::options::{SPILE_CLOCK_PRECISE, clock_of};
use crate::ffi::pointer::{array, c_bytes, choice, output, read_sized, required, text};
use crate::ffi::status::{Failure, SPILE_ERROR_NULL, guard, guard_with, spile_error, spile_status};
use crate::http::{self, Options, Policy, Restriction, Rules};
use crate::{Error, ErrorKind};

/// Rules for HTTP requests, and the store that keeps their buckets. Open one with
/// spile_policy_load, and call spile_policy_decide for each request. It survives a fork.
pub struct spile_policy(());

impl spile_policy {
    #[inline(always)]
    pub(crate) unsafe fn get<'a>(policy: *const Self) -> Result<&'a Policy, Failure> {
        required(policy.cast())
    }
}

/// The policy's own `enabled` holds.
pub const SPILE_POLICY_AS_WRITTEN: u32 = 0;
/// Limit requests, whatever the policy's `enabled` says.
pub const SPILE_POLICY_ENABLED: u32 = 1;
/// Let every request pass. The store is "memory" unless the options give one.
pub const SPILE_POLICY_DISABLED: u32 = 2;

/// The text of a policy file.
pub const SPILE_FORMAT_TOML: u32 = 0;
/// The same fields as a JSON object, for a policy that is built in code.
pub const SPILE_FORMAT_JSON: u32 = 1;

/// The host has not been told where to get a request's user.
pub const SPILE_RESTRICT_NO_USER: u32 = 0;
/// The host's store says only yes or no, to one limit of cost 1 at a time.
pub const SPILE_RESTRICT_SINGLE_LIMITS: u32 = 1;
/// The host runs as several processes, so the "memory" store would multiply each limit.
pub const SPILE_RESTRICT_SHARED_STORE: u32 = 2;

/// The most different headers that a policy reads.
pub const SPILE_MAX_NEEDED_HEADERS: usize = 32;
/// Room for the longest name in a policy, and a NUL.
pub const SPILE_NAME_SIZE: usize = 129;
const _: () = assert!(SPILE_MAX_NEEDED_HEADERS == http::MAX_NEEDED_HEADERS);
const _: () = assert!(SPILE_NAME_SIZE == http::MAX_NAME_BYTES + 1);

/// How to open a policy. What is set here overrides what the policy says, after a reload too.
#[repr(C)]
pub struct spile_policy_options {
    /// sizeof(spile_policy_options).
    pub size: usize,
    /// Another store.
    pub store: *const c_char,
    /// A policy that this one replaces, as when a server reloads its configuration. If the store is
    /// the same, spent tokens carry over, and it is not opened again unless its settings changed.
    /// The two can then be freed in any order.
    pub inherit: *const spile_policy,
    /// Another capacity.
    pub capacity: u64,
    /// A SPILE_POLICY value.
    pub enabled: u32,
    /// SPILE_CLOCK_COARSE or SPILE_CLOCK_MANUAL. With the manual clock, the store is "memory" unless
    /// `store` is set.
    pub clock: u32,
    /// Nonzero picks up changes to the file within two seconds. No thread is started: a decision
    /// looks at the file, at most twice a second. A bad file leaves a warning and the old policy.
    pub watch: u32,
    /// Zero.
    pub reserved: u32,
}

/// What a policy reads from a request, besides its method, path and peer.
#[repr(C)]
pub struct spile_needs {
    /// Pass this with each request, to hear if a reload changes anything below. Never 0.
    pub version: u32,
    /// How many headers the policy reads.
    pub header_count: u32,
    /// Some limit is keyed by `user`.
    pub user: bool,
    /// Some limit has plans.
    pub plan: bool,
    /// Some limit is keyed by a query parameter.
    pub query: bool,
    /// Zero.
    pub reserved: [u8; 5],
    /// The headers' names, in lower case and NUL-terminated. "host", "cookie" and the forwarded
    /// header are among them if they matter.
    pub headers: [[c_char; SPILE_NAME_SIZE]; SPILE_MAX_NEEDED_HEADERS],
}

unsafe fn open(
    options: *const spile_policy_options,
    policy: *mut *mut spile_policy,
    error: *mut spile_error,
    open: impl FnOnce(Options, Option<&Policy>) -> Result<Policy, Failure>,
) -> spile_status {
    guard_with(error, || {
        let policy = output(policy, std::ptr::null_mut())?;
        let given = if options.is_null() {
            std::mem::zeroed()
        } else {
            read_sized(options)?
        };
        if given.reserved != 0 {
            return Err(Failure::argument("the options' reserved field is not zero"));
        }
        let options = Options {
            store: text(given.store, "store")?.map(String::from),
            enabled: choice("enabled", given.enabled, &[None, Some(true), Some(false)])?,
            clock: (given.clock != SPILE_CLOCK_PRECISE)
                .then(|| clock_of(given.clock))
                .transpose()?,
            capacity: (given.capacity != 0).then_some(given.capacity),
            watch: given.watch != 0,
            ..Options::default()
        };
        *policy = Box::into_raw(Box::new(open(
            options,
            given.inherit.cast::<Policy>().as_ref(),
        )?))
        .cast();
        Ok(())
    })
}

unsafe fn parser<'a>(
    text: *const c_char,
    len: usize,
    format: u32,
) -> Result<impl Fn() -> Result<Rules, Error> + 'a, Failure> {
    let parsers = [Rules::from_toml, Rules::from_json];
    let parse = choice("format", format, &parsers)?;
    let text = str::from_utf8(array(text.cast(), len, MAX_FIELD_LEN)?)
        .map_err(|_| Error::new(ErrorKind::Policy, "the policy is not UTF-8"))?;
    Ok(move || parse(text))
}

/// Reads a policy file and opens its store, or sets `*policy` to NULL. A file that names no store
/// gets a table of its own, which every process of this user that loads the file shares. `options`
/// may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_load(
    path: *const c_char,
    options: *const spile_policy_options,
    policy: *mut *mut spile_policy,
    error: *mut spile_error,
) -> spile_status {
    open(options, policy, error, |options, previous| {
        let path = c_bytes(path).ok_or(Failure::Status(SPILE_ERROR_NULL))?;
        Ok(options.load_after(Path::new(OsStr::from_bytes(path)), previous)?)
    })
}

/// The same from text in a SPILE_FORMAT. The text or the options must name the store.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_parse(
    text: *const c_char,
    text_len: usize,
    format: u32,
    options: *const spile_policy_options,
    policy: *mut *mut spile_policy,
    error: *mut spile_error,
) -> spile_status {
    open(options, policy, error, |options, previous| {
        Ok(options.open_after(parser(text, text_len, format)?()?, previous)?)
    })
}

/// Frees a policy, which may be NULL. A shared store keeps its buckets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_free(policy: *mut spile_policy) {
    guard(|| {
        if !policy.is_null() {
            drop(Box::from_raw(policy.cast::<Policy>()));
        }
        Ok(())
    });
}

/// Reads the policy's file again while requests run. Buckets survive, and spent tokens carry over
/// to a changed limit. On failure the old policy stays in force. The store is never opened again,
/// so a change to its settings is a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_reload(
    policy: *const spile_policy,
    error: *mut spile_error,
) -> spile_status {
    guard_with(error, || Ok(spile_policy::get(policy)?.reload()?))
}

/// The same from text in a SPILE_FORMAT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_update(
    policy: *const spile_policy,
    text: *const c_char,
    text_len: usize,
    format: u32,
    error: *mut spile_error,
) -> spile_status {
    guard_with(error, || {
        Ok(spile_policy::get(policy)?.update(parser(text, text_len, format)?)?)
    })
}

/// Says what the host cannot do, as a SPILE_RESTRICT value. This fails, naming the cause, if the
/// policy asks for it, and so does any later reload that would.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_restrict(
    policy: *const spile_policy,
    restriction: u32,
    error: *mut spile_error,
) -> spile_status {
    guard_with(error, || {
        let restriction = choice("restriction", restriction, &Restriction::ALL)?;
        Ok(spile_policy::get(policy)?.restrict(restriction)?)
    })
}

/// Says which parts of a request the policy reads, so that the host need gather no others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_needs(
    policy: *const spile_policy,
    needs: *mut spile_needs,
) -> spile_status {
    guard(|| {
        let out = output(needs, std::mem::zeroed())?;
        spile_policy::get(policy)?.with_rules(|Rules { needs, .. }| {
            (out.version, out.header_count) = (needs.version, needs.headers.len() as u32);
            (out.user, out.plan, out.query) = (needs.user, needs.plan, needs.query);
            for (place, name) in out.headers.iter_mut().zip(&needs.headers) {
                place
                    .as_mut_ptr()
                    .copy_from_nonoverlapping(name.as_ptr().cast(), name.len());
            }
        });
        Ok(())
    })
}

/// The limiter behind a policy, for spile_limiter_set_time, _stats, _is_remote and _last_error. It
/// lasts as long as the policy and must not be freed. NULL for a NULL policy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_limiter(policy: *const spile_policy) -> *const spile_limiter {
    spile_policy::get(policy).map_or(std::ptr::null(), |policy| {
        std::ptr::from_ref(policy.limiter()).cast()
    })
}

/// Takes one message for the host's log, or returns false. Call it until it does whenever a verdict
/// has `has_warning`. Signs that clients are not being told apart are given once in each process,
/// and a watched file's mistake once for each version of the file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_policy_take_warning(
    policy: *const spile_policy,
    warning: *mut spile_error,
) -> bool {
    let mut found = false;
    guard(|| {
        if let Some(message) = spile_policy::get(policy)?.take_warning() {
            spile_error::write(warning, &message);
            found = true;
        }
        Ok(())
    });
    found
}
