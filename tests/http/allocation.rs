//! A decision allocates nothing.

use spile::ffi::policy::decide::spile_policy_decide_packed;

use crate::allocator::ALLOCATIONS;
use crate::c_support::{call, open, pack};

const EVERYTHING: &str = "
trusted_proxies = ['10.0.0.0/8']
exempt = ['192.0.2.10']
[default]
rate = '20/day'
key = ['header:Authorization', 'cookie:id', 'query:k', 'user+ip']
plans.pro.rate = '30/day'
also = [{ rate = '999/day', key = 'ip' }]
[[route]]
path = '/Orders/{id}/**'
hosts = ['*.example.com']
methods = ['GET']
rate = '20/day'
[[always]]
rate = '5/day'
dry_run = true
";

#[test]
fn whether_it_allows_or_denies() {
    let token = "t".repeat(4000);
    let requests: [&[&str]; 6] = [
        &["GET", "/", "", "[2001:db8::1]:1", "ann", "pro"],
        &[
            "GET",
            "/",
            "",
            "10.0.0.1:1",
            "",
            "",
            "X-Forwarded-For",
            "1.1.1.1, 10.0.0.2",
            "Authorization",
            &token,
        ],
        &["GET", "/?k=%61+b", "", "1.1.1.2", "", ""],
        &[
            "HEAD",
            "//orders/%31/../2",
            "",
            "1.1.1.3",
            "",
            "",
            "Host",
            "A.example.com:1",
            "Cookie",
            "a=b; id=c",
        ],
        &["GET", "/", "", "", "", ""],
        &["GET", "/", "", "192.0.2.10", "", ""],
    ];
    let requests = requests.map(|fields| pack(0, 0, 0, fields));
    for style in ["x-ratelimit", "ietf"] {
        let policy = open(&format!("headers = '{style}'{EVERYTHING}"));
        let allowed = |request: &&Vec<u8>| {
            // SAFETY: the policy, the request and the verdict are all valid.
            call(|verdict| unsafe {
                spile_policy_decide_packed(
                    policy.0,
                    request.as_ptr().cast(),
                    request.len(),
                    verdict,
                )
            })
            .1
            .allowed
        };
        // A thread's first decision registers it as a reader of policies.
        allowed(&&requests[5]);
        let before = ALLOCATIONS.get();
        let granted = requests
            .iter()
            .cycle()
            .take(6 * 500)
            .filter(allowed)
            .count();
        assert_eq!(
            (ALLOCATIONS.get() - before, granted),
            (0, 30 + 4 * 20 + 500)
        );
        drop(std::hint::black_box(Box::new(0)));
        assert_eq!(ALLOCATIONS.get() - before, 1);
    }
}
