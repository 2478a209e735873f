//! The loops in `benches/c`, which call the shipped shared library from C.

use std::ffi::{CStr, CString, c_char, c_void};

use spile::Limit;
use spile::ffi::decision::spile_decision;

use crate::floors::Bare;
use crate::harness::{PASS, Pass, timed};
use crate::traffic::Traffic;

type Open = unsafe extern "C" fn(*const c_char, u64) -> *mut c_void;
type Loop = unsafe extern "C" fn(*mut c_void, *const Key, usize) -> u64;
type Decide = unsafe extern "C" fn(&Bare, *const u8, usize, &mut spile_decision);
type BareLoop = unsafe extern "C" fn(&Bare, *const Key, usize, Decide) -> u64;
type Close = unsafe extern "C" fn(*mut c_void);

#[repr(C)]
struct Key(*const u8, usize);

struct Limiter(*mut c_void);

impl Drop for Limiter {
    fn drop(&mut self) {
        // SAFETY: the function has this type, and the limiter is open.
        unsafe { function::<Close>(c"spile_bench_close")(self.0) }
    }
}

/// # Safety
/// `F` must be the function's type.
unsafe fn function<F>(name: &CStr) -> F {
    let path = std::env::var("SPILE_BENCH_C").expect("run `make bench`, which builds the C loops");
    let path = CString::new(path).unwrap();
    // SAFETY: both strings end in NUL, and the caller vouches for the type.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "cannot load {path:?}");
        let address = libc::dlsym(library, name.as_ptr());
        assert!(!address.is_null(), "no {name:?} in {path:?}");
        std::mem::transmute_copy(&address)
    }
}

fn keys(all: &[String]) -> Vec<Key> {
    all.iter().map(|key| Key(key.as_ptr(), key.len())).collect()
}

/// A pass in which C calls the bare table.
pub fn bare_pass(traffic: &Traffic) -> Pass<'_> {
    let (table, requests) = (Bare::new(&traffic.clients), keys(&traffic.requests));
    // SAFETY: the function has this type.
    let run = unsafe { function::<BareLoop>(c"spile_bench_bare") };
    Box::new(move || {
        // SAFETY: the keys point into `traffic`.
        timed(PASS, || unsafe {
            run(&table, requests.as_ptr(), requests.len(), Bare::decide) as usize
        })
    })
}

/// A pass through the loop called `name`, on a limiter that has seen every client.
pub fn pass<'a>(name: &CStr, limit: Limit, traffic: &'a Traffic) -> Pass<'a> {
    let rate = CString::new(limit.rate().to_string()).unwrap();
    // SAFETY: the functions have these types.
    let (open, run) = unsafe {
        (
            function::<Open>(c"spile_bench_open"),
            function::<Loop>(name),
        )
    };
    // SAFETY: the rate ends in NUL.
    let limiter = Limiter(unsafe { open(rate.as_ptr(), limit.burst().into()) });
    let count_grants = move |keys: &[Key]| {
        let limiter = &limiter;
        // SAFETY: the limiter is open, and the keys point into `traffic`.
        unsafe { run(limiter.0, keys.as_ptr(), keys.len()) as usize }
    };
    count_grants(&keys(&traffic.clients));
    let requests = keys(&traffic.requests);
    Box::new(move || timed(PASS, || count_grants(&requests)))
}
