// spile: a lock-free token-bucket rate limiter.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Generated from src/ffi by `make header`. Start at spile_limiter_new and spile_limiter_check.
//
// A bucket starts with `burst` tokens, refills continuously at its rate, and never holds more
// than `burst`. A bucket belongs to a limiter's name, a key and a limit.
//
// These conventions hold throughout.
//
// - A call that can fail returns a spile_status: SPILE_OK, or the cause. A denial is an answer,
//   not a failure. When a call fails, each answer that it has a pointer to reads as a denial
//   (but for an array whose count is over SPILE_MAX_BATCH, which is left alone).
// - A call that takes a spile_error also writes a message there when it fails. It may be NULL.
// - A key is a pointer and a length: any bytes, up to SPILE_MAX_KEY_LEN. The pointer may be NULL
//   when the length is 0. Other text is NUL-terminated, unless it comes with a length.
// - No other pointer may be NULL unless its call says so. No pointer is kept after a call returns
//   unless its call says so. What a call writes may not overlap what it reads.
// - Enumerations are plain integers, and a value that is not listed is an error.
// - Zero a struct before filling it in: zero is each field's default. A struct that starts with
//   `size` needs sizeof there, and may gain fields at its end. Others keep their size, and grow
//   only into `reserved`.
// - Threads may share a handle, but may not free it while another is using it.
// - No argument makes a call abort or unwind. A table that does not fit in memory is an error, but
//   if malloc itself fails, the process aborts. A check on a table in memory or in a file does not
//   allocate, lock or block. Do not cancel a thread, or longjmp, out of a call.

#ifndef SPILE_H
#define SPILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The version of the ABI in this header, which is also in the library's SONAME. It changes only
// when a program that was built against an earlier header would stop working.
#define SPILE_ABI_VERSION 1

// As a burst: the rate's count, rounded up, so that "30/min" gives 30.
#define SPILE_DEFAULT_BURST -1

// In `retry_after_ns`: no wait will help. As `max_wait_ns`: wait however long it takes.
#define SPILE_NEVER 18446744073709551615ull

// Take `tokens` if they are there. A denial takes nothing.
#define SPILE_ACTION_CHECK 0

// Say whether a check would pass, and change nothing.
#define SPILE_ACTION_PEEK 1

// Take `tokens` now, into debt, if they will be there within `max_wait_ns`.
#define SPILE_ACTION_RESERVE 2

// Take as many whole tokens as there are, at most `tokens`.
#define SPILE_ACTION_TAKE_UP_TO 3

// Take `tokens` whatever is there, into debt.
#define SPILE_ACTION_CHARGE 4

// Give `tokens` back, never above the burst.
#define SPILE_ACTION_REFUND 5

// Make the bucket full.
#define SPILE_ACTION_RESET 6

// Give back `tokens` that were taken for a request which then did not go ahead, less the refill
// since, which others may have spent. `max_wait_ns` holds what spile_limiter_now_ns said before
// they were taken.
#define SPILE_ACTION_UNDO 7

// The kernel's monotonic clock.
#define SPILE_CLOCK_PRECISE 0

// The same as of the kernel's last tick, 1 to 10 ms ago. It can be cheaper, and any span can
// get up to one tick's worth of tokens more or fewer.
#define SPILE_CLOCK_COARSE 1

// Whatever the last set_time call said, starting at zero.
#define SPILE_CLOCK_MANUAL 2

// Past capacity, forget a bucket that is about to be full, and count it.
#define SPILE_WHEN_FULL_EVICT 0

// Past capacity, deny the newcomer.
#define SPILE_WHEN_FULL_DENY 1

// When a remote store fails, apply the same limit on this host's own table.
#define SPILE_ON_STORE_ERROR_LOCAL 0

// When a remote store fails, allow.
#define SPILE_ON_STORE_ERROR_ALLOW 1

// When a remote store fails, deny.
#define SPILE_ON_STORE_ERROR_DENY 2

// The longest key, in bytes.
#define SPILE_MAX_KEY_LEN 65536

// The most independent operations in one call.
#define SPILE_MAX_BATCH 16777216

// The most buckets in one all-or-nothing call.
#define SPILE_MAX_ALL_OR_NOTHING 64

// In `denied_by`: no bucket denied.
#define SPILE_NONE 18446744073709551615ull

// As spile_direct_allow's result: the request is denied. It is not a spile_status.
#define SPILE_DIRECT_DENIED -1

// The policy's own `enabled` holds.
#define SPILE_POLICY_AS_WRITTEN 0

// Limit requests, whatever the policy's `enabled` says.
#define SPILE_POLICY_ENABLED 1

// Let every request pass. The store is "memory" unless the options give one.
#define SPILE_POLICY_DISABLED 2

// The text of a policy file.
#define SPILE_FORMAT_TOML 0

// The same fields as a JSON object, for a policy that is built in code.
#define SPILE_FORMAT_JSON 1

// The host has not been told where to get a request's user.
#define SPILE_RESTRICT_NO_USER 0

// The host's store says only yes or no, to one limit of cost 1 at a time.
#define SPILE_RESTRICT_SINGLE_LIMITS 1

// The host runs as several processes, so the "memory" store would multiply each limit.
#define SPILE_RESTRICT_SHARED_STORE 2

// The most different headers that a policy reads.
#define SPILE_MAX_NEEDED_HEADERS 32

// Room for the longest name in a policy, and a NUL.
#define SPILE_NAME_SIZE 129

// The server has already percent-decoded the path and removed its query, as WSGI servers do.
#define SPILE_REQUEST_PATH_DECODED 1

// `cost` holds even if it is 0.
#define SPILE_REQUEST_HAS_COST 2

// Treat every rule as a dry run.
#define SPILE_REQUEST_DRY_RUN 4

// Room for a response's headers.
#define SPILE_MAX_RESPONSE_HEADERS 8

// Room for their text, the largest body and a rule's name.
#define SPILE_VERDICT_TEXT_SIZE 5504

// In `remaining`: no enforced limit covers the request, or the store does not say.
#define SPILE_UNKNOWN 18446744073709551615ull

// The most buckets that one request takes from.
#define SPILE_MAX_CHECKS 32

// X-RateLimit-Remaining, -Burst-Capacity, -Replenish-Rate and -Requested-Tokens.
#define SPILE_HEADERS_X_RATELIMIT 0

// The IETF draft's RateLimit and RateLimit-Policy.
#define SPILE_HEADERS_IETF 1

// None but a denial's Content-Type and Retry-After.
#define SPILE_HEADERS_NONE 2

// Room for the text of an address's key, and a NUL.
#define SPILE_ADDRESS_KEY_SIZE 48

// The most limiters in one report.
#define SPILE_MAX_REPORT_LIMITERS 4096

// A token bucket for each key, in fixed memory. After a fork, a limiter in "memory" is a separate
// copy in each process, and any other is still shared.
typedef struct spile_limiter spile_limiter;

// A call that is waiting for a remote store. Finish it or cancel it, once, from any thread. It
// holds on to none of the memory that was passed when it was started.
typedef struct spile_pending spile_pending;

// Rules for HTTP requests, and the store that keeps their buckets. Open one with
// spile_policy_load, and call spile_policy_decide for each request. It survives a fork.
typedef struct spile_policy spile_policy;

// A request between the two steps. It is for one thread at a time.
typedef struct spile_prepared spile_prepared;

// Tells an event loop which of its calls to a remote store can be finished.
//
// A `start` call never blocks. It is either done at once, which it always is on a table, or it
// gives a spile_pending. The call's tag is then reported once, by the limiter's timeout at the
// latest: poll the descriptor from spile_queue_fd, get tags from spile_queue_ready, and finish
// each call. On another thread, that can be before `start` has returned.
//
// One queue serves any number of limiters and policies, and threads may share it. After a fork,
// the child's is empty and has a new descriptor.
typedef struct spile_queue spile_queue;

// SPILE_OK, or one of the SPILE_ERROR values. Their numbers are never reused.
typedef int32_t spile_status;

// A rate and a burst, worked out once. It is a plain value: copy it freely, and never free it.
typedef struct spile_limit {
  // Private.
  uint64_t opaque[4];
} spile_limit;

// Why a call failed.
typedef struct spile_error {
  // UTF-8 and NUL-terminated. It never holds a password or a client's key.
  char message[1024];
} spile_error;

// The terms of a limit, for display.
typedef struct spile_limit_info {
  // Tokens a second.
  double per_second;
  // The most tokens that a bucket holds.
  uint64_t burst;
  // The rate, spelt so that spile_limit_parse reads it, and NUL-terminated.
  char rate[64];
} spile_limit_info;

// How to open a limiter. Only `size` and `rate` are needed:
// `spile_options options = {.size = sizeof options, .rate = "2/s", .burst = 5};`
typedef struct spile_options {
  // sizeof(spile_options).
  size_t size;
  // As for spile_limit_parse.
  const char *rate;
  // Up to UINT32_MAX. 0 is the default, the rate's count rounded up; for none, see `deny_all`.
  uint64_t burst;
  // A limit that was read before, in place of `rate`, `burst` and `deny_all`.
  const struct spile_limit *limit;
  // "memory" (the default) for this process, a file's path for every process on the host that
  // opens it, or a Redis URL for every host.
  const char *store;
  // Keeps limiters that share a store apart. The default is empty.
  const char *name;
  // Shares a table file with this group, given by name or number. By default it is its owner's.
  const char *group;
  // With a Redis store, the file for this host's own table. By default each process has its own.
  const char *local_store;
  // How many buckets can be short of tokens within one millisecond, at 32 bytes each, up to a
  // billion. The default is a million, or what an existing table has.
  uint64_t capacity;
  // A bucket that has been full this long no longer counts as tracked. The default is ten minutes.
  uint64_t idle_timeout_ns;
  // One deadline for a whole call to Redis. The default is 100 ms.
  uint64_t timeout_ns;
  // Keeps the table in the caller's memory, which may be shared between processes and needs
  // spile_memory_size bytes. Zeroed memory becomes a new table, and a table that is already there
  // is used as it is. It must outlive the limiter. With a Redis store, it is this host's own table.
  void *memory;
  // The length of `memory`.
  size_t memory_len;
  // A SPILE_CLOCK value.
  uint32_t clock;
  // A SPILE_WHEN_FULL value.
  uint32_t when_full;
  // A SPILE_ON_STORE_ERROR value.
  uint32_t on_store_error;
  // Nonzero makes the burst 0, which denies everything.
  uint32_t deny_all;
} spile_options;

// The figures of a limiter's table, over every limiter and process that shares it.
typedef struct spile_stats {
  // sizeof(spile_stats), set by the caller.
  size_t size;
  // Calls that were denied. A peek is not counted.
  uint64_t limited;
  // Buckets that were forgotten while short of tokens, for want of room.
  uint64_t evicted;
  // Calls to a remote store that failed.
  uint64_t store_errors;
  // Decisions that `on_store_error` made.
  uint64_t degraded;
  // Buckets that are short of tokens now. This is what capacity bounds.
  uint64_t live;
  // Buckets that were short of tokens within the idle timeout.
  uint64_t tracked;
  // How many buckets can be live at once.
  uint64_t capacity;
} spile_stats;

// The answer to an operation.
typedef struct spile_decision {
  // How long until the tokens are there: a retry after exactly this long passes. It is 0 for a
  // check that passed, the time to wait for a reservation, and SPILE_NEVER for a cost above the
  // burst.
  uint64_t retry_after_ns;
  // How long until the bucket is full.
  uint64_t reset_after_ns;
  // How many tokens the operation took.
  uint64_t taken;
  // Whole tokens left.
  uint32_t remaining;
  // Whether the request may go ahead.
  bool allowed;
  // Whether the store failed, so that `on_store_error` gave the answer.
  bool degraded;
  // Zero.
  uint8_t reserved[10];
} spile_decision;

// One key of a batch.
typedef struct spile_key {
  // Its bytes.
  const char *data;
  // How many there are.
  size_t len;
} spile_key;

// A limit together with those that it lately replaced, for limits given per call that change, such
// as plans over a reload. It is a plain value: copy it freely, and never free it.
typedef struct spile_lineage {
  // Private.
  uint64_t opaque[72];
} spile_lineage;

// One action on one key's bucket. With only the key and `tokens` set, it is a check.
typedef struct spile_operation {
  // The key's bytes.
  const char *key;
  // How many there are.
  size_t key_len;
  // The cost, or how many tokens to move. 0 takes nothing.
  uint64_t tokens;
  // NULL for the limiter's own.
  const struct spile_limit *limit;
  // For SPILE_ACTION_RESERVE and SPILE_ACTION_UNDO.
  uint64_t max_wait_ns;
  // A SPILE_ACTION value.
  uint32_t action;
  // Zero.
  uint32_t reserved;
  // In place of `limit`: one that carries spent tokens over from those it replaced.
  const struct spile_lineage *lineage;
} spile_operation;

// One bucket with no key and no table, small enough to embed in a connection. It needs no
// freeing. Threads may share it, and it may be moved while none is using it.
typedef struct spile_bucket {
  // Private.
  uint64_t opaque[8];
} spile_bucket;

// What a spile_direct call returns: the fields of a spile_decision, in the same places, and the
// call's status. These calls suit foreign-function interfaces such as Python's ctypes, where each
// argument is dear and a plain integer has 32 bits. From C they are no faster than the others.
typedef struct spile_answer {
  // As in spile_decision.
  uint64_t retry_after_ns;
  // As in spile_decision.
  uint64_t reset_after_ns;
  // As in spile_decision.
  uint64_t taken;
  // As in spile_decision.
  uint32_t remaining;
  // Whether the request may go ahead. It is false if the call failed.
  bool allowed;
  // As in spile_decision.
  bool degraded;
  // After spile_direct_check_all, which bucket denied, counting from 1. Otherwise 0.
  uint32_t denied_by;
  // SPILE_OK, or why the call failed.
  spile_status status;
} spile_answer;

// How to open a policy. What is set here overrides what the policy says, after a reload too.
typedef struct spile_policy_options {
  // sizeof(spile_policy_options).
  size_t size;
  // Another store.
  const char *store;
  // A policy that this one replaces, as when a server reloads its configuration. If the store is
  // the same, spent tokens carry over, and it is not opened again unless its settings changed.
  // The two can then be freed in any order.
  const struct spile_policy *inherit;
  // Another capacity.
  uint64_t capacity;
  // A SPILE_POLICY value.
  uint32_t enabled;
  // SPILE_CLOCK_COARSE or SPILE_CLOCK_MANUAL. With the manual clock, the store is "memory" unless
  // `store` is set.
  uint32_t clock;
  // Nonzero picks up changes to the file within two seconds. No thread is started: a decision
  // looks at the file, at most twice a second. A bad file leaves a warning and the old policy.
  uint32_t watch;
  // Zero.
  uint32_t reserved;
} spile_policy_options;

// What a policy reads from a request, besides its method, path and peer.
typedef struct spile_needs {
  // Pass this with each request, to hear if a reload changes anything below. Never 0.
  uint32_t version;
  // How many headers the policy reads.
  uint32_t header_count;
  // Some limit is keyed by `user`.
  bool user;
  // Some limit has plans.
  bool plan;
  // Some limit is keyed by a query parameter.
  bool query;
  // Zero.
  uint8_t reserved[5];
  // The headers' names, in lower case and NUL-terminated. "host", "cookie" and the forwarded
  // header are among them if they matter.
  char headers[SPILE_MAX_NEEDED_HEADERS][SPILE_NAME_SIZE];
} spile_needs;

// Bytes that need no NUL. `data` may be NULL if `len` is 0.
typedef struct spile_bytes {
  // The first of them.
  const char *data;
  // How many there are.
  size_t len;
} spile_bytes;

// One line of a request's headers.
typedef struct spile_header {
  // In any letter case.
  struct spile_bytes name;
  // Spaces around it are ignored.
  struct spile_bytes value;
} spile_header;

// An HTTP request. An empty field is an absent one.
//
// Calls that end in _packed take the same as one buffer with no pointers, for languages that
// cannot cheaply pass those. Its numbers are in the machine's byte order, with no padding and at
// any alignment:
//
// `uint64_t cost; uint32_t flags, needs_version, n, lengths[n];`
//
// The n fields follow back to back: method, path, query, peer, user, plan, and then the name and
// the value of each header.
typedef struct spile_request {
  // Such as "GET".
  struct spile_bytes method;
  // The request target as the client sent it, with or without its query.
  struct spile_bytes path;
  // The query, without the "?", for a host that keeps it apart from the path.
  struct spile_bytes query;
  // The other end of the connection as text, with or without a port. A Unix socket is empty,
  // "@", "unix:" or a path.
  struct spile_bytes peer;
  // Who the host has authenticated.
  struct spile_bytes user;
  // The client's plan. A plan that a limit does not list gets the limit itself.
  struct spile_bytes plan;
  // Every header, or just those in spile_needs, with each line of a repeated one in the order
  // sent. "host" is the host that the server routes by.
  const struct spile_header *headers;
  // How many there are.
  size_t header_count;
  // If it is not 0, it replaces the cost of the route or the default.
  uint64_t cost;
  // SPILE_REQUEST values, ORed.
  uint32_t flags;
  // 0 if every header is passed, and otherwise the `version` of the spile_needs that the host
  // went by. If a reload has changed that, a decision fails with SPILE_ERROR_STALE and takes
  // nothing: ask for the needs again, and repeat the call. So does a charge, if the request's own
  // limits read something new.
  uint32_t needs_version;
  // Zero.
  uint64_t reserved[2];
} spile_request;

// A part of a verdict's `text`. Unless it is empty, a NUL follows it.
typedef struct spile_span {
  // Where it starts.
  uint16_t offset;
  // Its length, without the NUL.
  uint16_t len;
} spile_span;

// One header of a response. Both parts are ASCII.
typedef struct spile_response_header {
  // Such as "Retry-After".
  struct spile_span name;
  // Its value.
  struct spile_span value;
} spile_response_header;

// Whether a request may go ahead, and what to tell its client: add the headers to the response in
// any case, and for a denial send the status and the body. It holds no pointers, and need not be
// zeroed or freed. After a failed call it is a denial with status 500 and nothing to send.
typedef struct spile_verdict {
  // Whether the request may go ahead.
  bool allowed;
  // Whether the store failed, so that `on_store_error` gave the answer.
  bool degraded;
  // The request goes ahead only because the rule that denied it is a dry run.
  bool would_deny;
  // spile_policy_take_warning has something to log.
  bool has_warning;
  // 200 if the request may go ahead.
  uint16_t status;
  // How many of `headers` are filled in.
  uint16_t header_count;
  // The first this many bytes of `text` are the headers: name, NUL, value, NUL, and so on.
  uint16_t headers_len;
  // Zero.
  uint16_t spare;
  // The body of a denial.
  struct spile_span body;
  // 0 if the request may go ahead, and SPILE_NEVER if waiting will not help.
  uint64_t retry_after_ns;
  // Whole tokens left under the limit that the headers describe, or SPILE_UNKNOWN.
  uint64_t remaining;
  // The name of the rule that denied, or that would have, cut to 128 bytes.
  struct spile_span rule;
  // For spile_policy_refund, which alone can read it. 0 if nothing was taken.
  uint32_t taken;
  // From spile_respond: the position of the outcome that the headers describe.
  uint32_t outcome;
  // Zero.
  uint32_t reserved[5];
  // Where the headers are in `text`.
  struct spile_response_header headers[SPILE_MAX_RESPONSE_HEADERS];
  // The bytes that the spans refer to.
  char text[SPILE_VERDICT_TEXT_SIZE];
} spile_verdict;

// Tokens to take from one bucket.
typedef struct spile_check {
  // The bucket's limit.
  struct spile_limit limit;
  // Its rate, in tokens a second.
  double per_second;
  // Its burst.
  uint64_t burst;
  // How many tokens.
  uint64_t cost;
  // 32 hex digits and a NUL, which stand for the rule and the client and reveal no secret.
  char key[33];
  // A denial is only counted. These come last.
  bool dry_run;
  // Zero.
  uint8_t reserved[6];
} spile_check;

// How a response is written.
typedef struct spile_response_style {
  // A SPILE_HEADERS value.
  uint32_t headers;
  // The status of a denial, from 400 to 599. The default is 429.
  uint32_t status;
  // The body of a denial, up to 4096 bytes. NULL `data` stands for the standard JSON.
  struct spile_bytes body;
  // The default is application/json.
  struct spile_bytes content_type;
  // Zero.
  uint64_t reserved[2];
} spile_response_style;

// What one limit said about a request.
typedef struct spile_outcome {
  // The limit's name, for the IETF headers and the verdict's `rule`.
  struct spile_bytes name;
  // The limit that was asked.
  const struct spile_limit *limit;
  // The tokens that were asked for.
  uint64_t cost;
  // The answer.
  struct spile_decision decision;
} spile_outcome;

// Where a store counts one rule's requests. It is good in every process that shares the store.
typedef uint32_t spile_rule;

// What became of a request: one of the SPILE_RECORD values.
typedef uint32_t spile_record;

// How the status page may show a limited client: one of the SPILE_CLIENT values.
typedef uint32_t spile_client_kind;

// The answer to a request for the status path. Send it with status 200 and
// "Cache-Control: no-store". Both texts are NUL-terminated, and last until spile_report_free.
typedef struct spile_report {
  // The value of Content-Type.
  const char *content_type;
  // Its length, without the NUL.
  size_t content_type_len;
  // The page, the JSON or the Prometheus text, in UTF-8.
  const char *body;
  // Its length, without the NUL.
  size_t body_len;
} spile_report;

// An operation with no pointers in it. Its key follows at once, and it need not be aligned.
typedef struct spile_packed_operation {
  // The cost, or how many tokens to move.
  uint64_t tokens;
  // For SPILE_ACTION_RESERVE.
  uint64_t max_wait_ns;
  // A SPILE_ACTION value.
  uint32_t action;
  // How many bytes of key follow.
  uint32_t key_len;
  // Zeros for the limiter's own.
  struct spile_limit limit;
} spile_packed_operation;

// The call did its work. Its answer may still be a denial.
#define SPILE_OK 0

// A pointer that is needed is NULL.
#define SPILE_ERROR_NULL 1

// An option or argument is out of range.
#define SPILE_ERROR_ARGUMENT 2

// A rate or burst is unreadable or out of range, or a spile_limit was never filled in.
#define SPILE_ERROR_LIMIT 3

// A key is longer than SPILE_MAX_KEY_LEN.
#define SPILE_ERROR_KEY_TOO_LONG 4

// A store cannot be opened, or has failed.
#define SPILE_ERROR_STORE 5

// A policy is unreadable or contradicts itself.
#define SPILE_ERROR_POLICY 6

// A reload has changed what a policy needs to know of a request. Nothing was taken.
#define SPILE_ERROR_STALE 7

// A fault in spile itself.
#define SPILE_ERROR_INTERNAL 8

// It passed.
#define SPILE_RECORD_ALLOWED 0

// The rule refused it.
#define SPILE_RECORD_LIMITED 1

// The rule would have refused it but for a dry run. If it passes, record it as allowed too.
#define SPILE_RECORD_DRY_RUN 2

// A key that may be a secret. It is masked before it is stored.
#define SPILE_CLIENT_SECRET 0

// An address as text, shown as it is grouped. Anything else, such as "unix:", is shown as it is.
#define SPILE_CLIENT_ADDRESS 1

// Text that is no secret, shown as it is.
#define SPILE_CLIENT_NAME 2

// Not at all: the request is only counted.
#define SPILE_CLIENT_NONE 3

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The ABI version of the library that is loaded, to compare with SPILE_ABI_VERSION.
uint32_t spile_abi_version(void);

// The library's release, such as "0.1.0". The text lasts for ever.
const char *spile_version(void);

// What a status means. The text lasts for ever.
const char *spile_status_message(spile_status status);

// Reads a limit. `rate` is like "100/s", "2.5/s", "30/min", "5/15min", "1000/day", "10r/s" or
// "100 per minute", from 1 a year to 2e9 a second. `burst` is SPILE_DEFAULT_BURST, or from 0
// (which denies everything) to UINT32_MAX. An empty bucket must refill within ten years.
spile_status spile_limit_parse(const char *rate,
                               int64_t burst,
                               struct spile_limit *limit,
                               struct spile_error *error);

// The same from tokens a second, read as the simple fraction that the number stands for: 1.0 / 60
// is exactly one a minute.
spile_status spile_limit_per_second(double rate,
                                    int64_t burst,
                                    struct spile_limit *limit,
                                    struct spile_error *error);

// Says what a limit is.
spile_status spile_limit_describe(const struct spile_limit *limit, struct spile_limit_info *info);

// How many bytes `memory` in spile_options needs for `capacity`, where 0 is the default capacity.
spile_status spile_memory_size(uint64_t capacity, size_t *len, struct spile_error *error);

// Opens a limiter, or sets `*limiter` to NULL. It fails on a bad option, a table file that cannot
// be used, or a password or certificate that Redis rejects, but not on an outage.
spile_status spile_limiter_new(const struct spile_options *options,
                               struct spile_limiter **limiter,
                               struct spile_error *error);

// Frees a limiter, which may be NULL. A shared store keeps its buckets.
void spile_limiter_free(struct spile_limiter *limiter);

// Gets the limiter's own limit.
spile_status spile_limiter_limit(const struct spile_limiter *limiter, struct spile_limit *limit);

// Changes the limiter's own limit while it runs. Each key's new bucket starts with what its old
// one is short now, capped at the new burst.
spile_status spile_limiter_set_limit(const struct spile_limiter *limiter,
                                     const struct spile_limit *limit);

// Carries spent tokens over in the same way from the limit of `earlier`, a limiter on the same
// store that this one replaces, as when a server reloads its configuration.
spile_status spile_limiter_inherit(const struct spile_limiter *limiter,
                                   const struct spile_limiter *earlier);

// Moves the manual clock forward, as far as about 129 years. An earlier time is ignored.
spile_status spile_limiter_set_time(const struct spile_limiter *limiter,
                                    uint64_t ns,
                                    struct spile_error *error);

// The time on the limiter's clock, for SPILE_ACTION_UNDO. Its origin is arbitrary. NULL gives 0.
uint64_t spile_limiter_now_ns(const struct spile_limiter *limiter);

// Whether the store is on another host, so that a call can block for up to the timeout.
bool spile_limiter_is_remote(const struct spile_limiter *limiter);

// Returns SPILE_OK if the store has never failed, and otherwise its latest failure. An outage does
// not fail a check, which `on_store_error` answers with `degraded` set.
spile_status spile_limiter_last_error(const struct spile_limiter *limiter,
                                      struct spile_error *error);

// Reads the whole table, which takes a few milliseconds for each million of capacity.
spile_status spile_limiter_stats(const struct spile_limiter *limiter, struct spile_stats *stats);

// Removes the table file at `path` if no process has it open and no bucket in it is short of
// tokens, and says whether it did. A process that opens it meanwhile gets a new one.
spile_status spile_remove_if_unused(const char *path, bool *removed, struct spile_error *error);

// Takes one token under the limiter's own limit, if it is there. This is the cheapest call.
spile_status spile_limiter_allow(const struct spile_limiter *limiter,
                                 const char *key,
                                 size_t key_len,
                                 bool *allowed);

// Takes `cost` tokens if they are there. A denial takes nothing.
//
// Here and below, `limit` is NULL for the limiter's own, or another that has its own buckets.
spile_status spile_limiter_check(const struct spile_limiter *limiter,
                                 const char *key,
                                 size_t key_len,
                                 uint64_t cost,
                                 const struct spile_limit *limit,
                                 struct spile_decision *decision);

// Says whether a check would pass, and changes nothing.
spile_status spile_limiter_peek(const struct spile_limiter *limiter,
                                const char *key,
                                size_t key_len,
                                uint64_t cost,
                                const struct spile_limit *limit,
                                struct spile_decision *decision);

// Takes `cost` tokens now, into debt, if they will be there within `max_wait_ns`. The caller
// should then wait for `retry_after_ns`.
spile_status spile_limiter_reserve(const struct spile_limiter *limiter,
                                   const char *key,
                                   size_t key_len,
                                   uint64_t cost,
                                   uint64_t max_wait_ns,
                                   const struct spile_limit *limit,
                                   struct spile_decision *decision);

// Reserves, and if that is granted sleeps until the tokens are there. A signal does not end the
// sleep: to be interrupted, reserve and then sleep in your own way.
spile_status spile_limiter_wait(const struct spile_limiter *limiter,
                                const char *key,
                                size_t key_len,
                                uint64_t cost,
                                uint64_t max_wait_ns,
                                const struct spile_limit *limit,
                                struct spile_decision *decision);

// Takes as many whole tokens as there are, at most `tokens`. `taken` says how many, and if there
// were none, `retry_after_ns` says when there will be one.
spile_status spile_limiter_take_up_to(const struct spile_limiter *limiter,
                                      const char *key,
                                      size_t key_len,
                                      uint64_t tokens,
                                      const struct spile_limit *limit,
                                      struct spile_decision *decision);

// Takes `tokens` whatever is there, into debt. `decision` may be NULL.
spile_status spile_limiter_charge(const struct spile_limiter *limiter,
                                  const char *key,
                                  size_t key_len,
                                  uint64_t tokens,
                                  const struct spile_limit *limit,
                                  struct spile_decision *decision);

// Gives `tokens` back, never above the burst. `decision` may be NULL.
spile_status spile_limiter_refund(const struct spile_limiter *limiter,
                                  const char *key,
                                  size_t key_len,
                                  uint64_t tokens,
                                  const struct spile_limit *limit,
                                  struct spile_decision *decision);

// Makes the bucket full. `decision` may be NULL.
spile_status spile_limiter_reset(const struct spile_limiter *limiter,
                                 const char *key,
                                 size_t key_len,
                                 const struct spile_limit *limit,
                                 struct spile_decision *decision);

// Carries out any SPILE_ACTION.
spile_status spile_limiter_apply(const struct spile_limiter *limiter,
                                 const char *key,
                                 size_t key_len,
                                 uint32_t action,
                                 uint64_t tokens,
                                 uint64_t max_wait_ns,
                                 const struct spile_limit *limit,
                                 struct spile_decision *decision);

// Takes `cost` tokens for each of `count` keys on its own, several times faster than one by one in
// a large table, and fills in `count` decisions. `limit` may be NULL. A key that is too long is
// denied for good, and does not fail the call.
spile_status spile_limiter_check_many(const struct spile_limiter *limiter,
                                      const struct spile_key *keys,
                                      size_t count,
                                      uint64_t cost,
                                      const struct spile_limit *limit,
                                      struct spile_decision *decisions);

// The same for keys that lie back to back in one buffer, for languages that cannot cheaply pass
// an array of pointers. `key_lens` has the length of each, and adds up to `keys_len`.
spile_status spile_limiter_check_packed(const struct spile_limiter *limiter,
                                        const char *keys,
                                        size_t keys_len,
                                        const uint32_t *key_lens,
                                        size_t count,
                                        uint64_t cost,
                                        const struct spile_limit *limit,
                                        struct spile_decision *decisions);

// Carries out `count` independent operations in order, and fills in `count` decisions. A key that
// is too long is denied for good. Any other fault in one fails the call, and none is carried out.
spile_status spile_limiter_apply_each(const struct spile_limiter *limiter,
                                      const struct spile_operation *operations,
                                      size_t count,
                                      struct spile_decision *decisions);

// Takes from every bucket or from none. Each operation is a check or a reservation, and a bucket
// that is named twice is charged the sum.
//
// `decision` is that of the bucket that denied with the longest wait, or else of the one with the
// longest reservation or the fewest tokens left. `denied_by` gets that bucket's position, or
// SPILE_NONE, and may be NULL. If one operation fails the call, as a key that is too long does,
// `denied_by` gets its position.
spile_status spile_limiter_check_all(const struct spile_limiter *limiter,
                                     const struct spile_operation *operations,
                                     size_t count,
                                     struct spile_decision *decision,
                                     size_t *denied_by);

// The same with `count` decisions. After a denial, each says whether its own bucket had the
// tokens, so only `denied_by`, which may not be NULL, says whether they were taken.
spile_status spile_limiter_apply_all(const struct spile_limiter *limiter,
                                     const struct spile_operation *operations,
                                     size_t count,
                                     struct spile_decision *decisions,
                                     size_t *denied_by);

// Fills in `lineage` with `limit`, in force from now on. Spent tokens carry over from `earlier`,
// which may be NULL or the same as `lineage`. A failure leaves `lineage` as it was.
spile_status spile_limiter_succeed(const struct spile_limiter *limiter,
                                   const struct spile_lineage *earlier,
                                   const struct spile_limit *limit,
                                   struct spile_lineage *lineage);

// Sets up a full bucket. `clock` is a SPILE_CLOCK value.
spile_status spile_bucket_init(struct spile_bucket *bucket,
                               const struct spile_limit *limit,
                               uint32_t clock);

// Takes one token if it is there.
spile_status spile_bucket_allow(struct spile_bucket *bucket, bool *allowed);

// Takes `cost` tokens if they are there.
spile_status spile_bucket_check(struct spile_bucket *bucket,
                                uint64_t cost,
                                struct spile_decision *decision);

// Carries out any SPILE_ACTION.
spile_status spile_bucket_apply(struct spile_bucket *bucket,
                                uint32_t action,
                                uint64_t tokens,
                                uint64_t max_wait_ns,
                                struct spile_decision *decision);

// Reserves, and if that is granted sleeps until the tokens are there.
spile_status spile_bucket_wait(struct spile_bucket *bucket,
                               uint64_t cost,
                               uint64_t max_wait_ns,
                               struct spile_decision *decision);

// Changes the limit, while no other thread is using the bucket. Spent tokens carry over, up to the
// new burst.
spile_status spile_bucket_set_limit(struct spile_bucket *bucket, const struct spile_limit *limit);

// Moves the manual clock forward. An earlier time is ignored.
spile_status spile_bucket_set_time(struct spile_bucket *bucket,
                                   uint64_t ns,
                                   struct spile_error *error);

// spile_limiter_allow with one result: SPILE_OK if the request may go ahead, SPILE_DIRECT_DENIED
// if it may not, and otherwise the status of a failure.
int32_t spile_direct_allow(const struct spile_limiter *limiter, const char *key, uint32_t key_len);

// The same for a NUL-terminated key, which saves an argument.
int32_t spile_direct_allow_text(const struct spile_limiter *limiter, const char *key);

// spile_limiter_check under the limiter's own limit.
struct spile_answer spile_direct_check(const struct spile_limiter *limiter,
                                       const char *key,
                                       uint32_t key_len,
                                       uint32_t cost);

// The same for one token and a NUL-terminated key, which saves two arguments.
struct spile_answer spile_direct_check_text(const struct spile_limiter *limiter, const char *key);

// spile_limiter_apply for exactly one spile_packed_operation and its key.
struct spile_answer spile_direct_apply(const struct spile_limiter *limiter,
                                       const char *packed,
                                       uint32_t packed_len);

// spile_limiter_check_all for packed operations and their keys, back to back.
struct spile_answer spile_direct_check_all(const struct spile_limiter *limiter,
                                           const char *packed,
                                           uint32_t packed_len);

// Makes a queue.
spile_status spile_queue_new(struct spile_queue **queue);

// Frees a queue and closes its descriptor. Its pending calls can still be finished or cancelled.
// NULL is ignored.
void spile_queue_free(struct spile_queue *queue);

// Gives this process's descriptor, which is readable while there are tags to collect. Poll it,
// level- or edge-triggered, but never read or close it. It fails with SPILE_ERROR_STORE if the
// process is out of descriptors.
spile_status spile_queue_fd(const struct spile_queue *queue, int *fd);

// Moves the tags of calls that can be finished into `tags`, and returns how many. Call it until
// that is less than `capacity`. It never blocks, and returns 0 for a bad argument.
size_t spile_queue_ready(const struct spile_queue *queue, uint64_t *tags, size_t capacity);

// spile_limiter_apply_each without blocking. If `*pending` is NULL afterwards, the call is done
// and the decisions are filled in. Otherwise `queue` will report `tag`.
spile_status spile_limiter_start_each(const struct spile_limiter *limiter,
                                      const struct spile_queue *queue,
                                      uint64_t tag,
                                      const struct spile_operation *operations,
                                      size_t count,
                                      struct spile_decision *decisions,
                                      struct spile_pending **pending);

// spile_limiter_apply_all without blocking. If `*pending` is NULL afterwards, the call is done,
// and the decisions and `denied_by` are filled in. Otherwise `queue` will report `tag`.
spile_status spile_limiter_start_all(const struct spile_limiter *limiter,
                                     const struct spile_queue *queue,
                                     uint64_t tag,
                                     const struct spile_operation *operations,
                                     size_t count,
                                     struct spile_decision *decisions,
                                     size_t *denied_by,
                                     struct spile_pending **pending);

// Fills in the decisions of a call that `limiter` started with `count` operations, and frees
// `pending` whatever the status. It blocks only if the call's tag has not been reported.
//
// `denied_by` gets the position that denied an all-or-nothing call, or SPILE_NONE. It may be NULL.
spile_status spile_limiter_finish(const struct spile_limiter *limiter,
                                  struct spile_pending *pending,
                                  struct spile_decision *decisions,
                                  size_t count,
                                  size_t *denied_by);

// Frees a call without its answer, even after its limiter has been freed. No later
// spile_queue_ready reports its tag. It still takes effect if it has already been sent, or holds
// only charges, refunds, undos and resets. NULL is ignored.
void spile_pending_cancel(struct spile_pending *pending);

// Picks, from the decisions of an all-or-nothing call and its `denied_by`, the one that
// spile_limiter_check_all would have given.
spile_status spile_decisions_combine(const struct spile_decision *decisions,
                                     size_t count,
                                     size_t denied_by,
                                     struct spile_decision *decision);

// Reads a policy file and opens its store, or sets `*policy` to NULL. A file that names no store
// gets a table of its own, which every process of this user that loads the file shares. `options`
// may be NULL.
spile_status spile_policy_load(const char *path,
                               const struct spile_policy_options *options,
                               struct spile_policy **policy,
                               struct spile_error *error);

// The same from text in a SPILE_FORMAT. The text or the options must name the store.
spile_status spile_policy_parse(const char *text,
                                size_t text_len,
                                uint32_t format,
                                const struct spile_policy_options *options,
                                struct spile_policy **policy,
                                struct spile_error *error);

// Frees a policy, which may be NULL. A shared store keeps its buckets.
void spile_policy_free(struct spile_policy *policy);

// Reads the policy's file again while requests run. Buckets survive, and spent tokens carry over
// to a changed limit. On failure the old policy stays in force. The store is never opened again,
// so a change to its settings is a failure.
spile_status spile_policy_reload(const struct spile_policy *policy, struct spile_error *error);

// The same from text in a SPILE_FORMAT.
spile_status spile_policy_update(const struct spile_policy *policy,
                                 const char *text,
                                 size_t text_len,
                                 uint32_t format,
                                 struct spile_error *error);

// Says what the host cannot do, as a SPILE_RESTRICT value. This fails, naming the cause, if the
// policy asks for it, and so does any later reload that would.
spile_status spile_policy_restrict(const struct spile_policy *policy,
                                   uint32_t restriction,
                                   struct spile_error *error);

// Says which parts of a request the policy reads, so that the host need gather no others.
spile_status spile_policy_needs(const struct spile_policy *policy, struct spile_needs *needs);

// The limiter behind a policy, for spile_limiter_set_time, _stats, _is_remote and _last_error. It
// lasts as long as the policy and must not be freed. NULL for a NULL policy.
const struct spile_limiter *spile_policy_limiter(const struct spile_policy *policy);

// Takes one message for the host's log, or returns false. Call it until it does whenever a verdict
// has `has_warning`. Signs that clients are not being told apart are given once in each process,
// and a watched file's mistake once for each version of the file.
bool spile_policy_take_warning(const struct spile_policy *policy, struct spile_error *warning);

// Takes the request's tokens if every limit on it has them, and writes the response. On a table it
// never blocks, and allocates nothing unless the request runs to over 64 headers or to several
// kilobytes of path or keys. On Redis it can block for up to the timeout.
spile_status spile_policy_decide(const struct spile_policy *policy,
                                 const struct spile_request *request,
                                 struct spile_verdict *verdict);

// The same for a packed request.
spile_status spile_policy_decide_packed(const struct spile_policy *policy,
                                        const void *request,
                                        size_t request_len,
                                        struct spile_verdict *verdict);

// Gives back what a decision took, after a login that succeeded, say. Pass the same request and the
// verdict's `taken`, and do it once. It does nothing if a reload has since given the request other
// buckets or costs. What `on_store_error` granted never goes to Redis.
spile_status spile_policy_refund(const struct spile_policy *policy,
                                 const struct spile_request *request,
                                 uint32_t taken);

// The same for a packed request.
spile_status spile_policy_refund_packed(const struct spile_policy *policy,
                                        const void *request,
                                        size_t request_len,
                                        uint32_t taken);

// Takes `tokens` more for a request, into debt if need be, from the limits that a request's own
// cost applies to. This is for a cost that is known only afterwards.
spile_status spile_policy_charge(const struct spile_policy *policy,
                                 const struct spile_request *request,
                                 uint64_t tokens);

// The same for a packed request.
spile_status spile_policy_charge_packed(const struct spile_policy *policy,
                                        const void *request,
                                        size_t request_len,
                                        uint64_t tokens);

// spile_policy_decide without blocking. If `*pending` is NULL afterwards, as it always is on a
// table, the verdict is filled in. Otherwise `queue` will report `tag`.
spile_status spile_policy_start(const struct spile_policy *policy,
                                const struct spile_queue *queue,
                                uint64_t tag,
                                const struct spile_request *request,
                                struct spile_verdict *verdict,
                                struct spile_pending **pending);

// The same for a packed request.
spile_status spile_policy_start_packed(const struct spile_policy *policy,
                                       const struct spile_queue *queue,
                                       uint64_t tag,
                                       const void *request,
                                       size_t request_len,
                                       struct spile_verdict *verdict,
                                       struct spile_pending **pending);

// spile_policy_refund without blocking, in the same way.
spile_status spile_policy_start_refund(const struct spile_policy *policy,
                                       const struct spile_queue *queue,
                                       uint64_t tag,
                                       const struct spile_request *request,
                                       uint32_t taken,
                                       struct spile_pending **pending);

// The same for a packed request.
spile_status spile_policy_start_refund_packed(const struct spile_policy *policy,
                                              const struct spile_queue *queue,
                                              uint64_t tag,
                                              const void *request,
                                              size_t request_len,
                                              uint32_t taken,
                                              struct spile_pending **pending);

// spile_policy_charge without blocking, in the same way.
spile_status spile_policy_start_charge(const struct spile_policy *policy,
                                       const struct spile_queue *queue,
                                       uint64_t tag,
                                       const struct spile_request *request,
                                       uint64_t tokens,
                                       struct spile_pending **pending);

// The same for a packed request.
spile_status spile_policy_start_charge_packed(const struct spile_policy *policy,
                                              const struct spile_queue *queue,
                                              uint64_t tag,
                                              const void *request,
                                              size_t request_len,
                                              uint64_t tokens,
                                              struct spile_pending **pending);

// Finishes a call that `policy` started, and frees `pending` whatever the status. It blocks only if
// the call's tag has not been reported. A refund or a charge has no verdict, so pass NULL for it.
spile_status spile_policy_finish(const struct spile_policy *policy,
                                 struct spile_pending *pending,
                                 struct spile_verdict *verdict);

// The first step of a decision, for a host that has a store of its own. It touches no store, and
// writes `*count` checks to `checks`, which needs room for SPILE_MAX_CHECKS. Make them in order,
// stopping at the first denial if you like, and call spile_policy_respond even if there are none.
spile_status spile_policy_prepare(const struct spile_policy *policy,
                                  const struct spile_request *request,
                                  struct spile_prepared **prepared,
                                  struct spile_check *checks,
                                  size_t *count);

// The same for a packed request.
spile_status spile_policy_prepare_packed(const struct spile_policy *policy,
                                         const void *request,
                                         size_t request_len,
                                         struct spile_prepared **prepared,
                                         struct spile_check *checks,
                                         size_t *count);

// The second step, given the decisions for the first `count` checks. An enforced check that has
// none was denied. This frees `prepared`, even if it fails.
spile_status spile_policy_respond(const struct spile_policy *policy,
                                  struct spile_prepared *prepared,
                                  const struct spile_decision *decisions,
                                  size_t count,
                                  struct spile_verdict *verdict);

// The same for a store that says only yes or no, as a byte that is 0 for no. Retry-After is the
// time that the cost takes to refill, and the tokens remaining are left out.
spile_status spile_policy_respond_to_answers(const struct spile_policy *policy,
                                             struct spile_prepared *prepared,
                                             const uint8_t *answers,
                                             size_t count,
                                             struct spile_verdict *verdict);

// Frees a request that will get no second step. It may be NULL.
void spile_prepared_free(struct spile_prepared *prepared);

// Writes the response to a request that `count` limits were asked about, as a policy would: from
// the one that denied with the longest wait, or else the one with the fewest requests left. With
// no outcomes the request is allowed, so that call checks a style. Nothing is allocated.
spile_status spile_respond(const struct spile_response_style *style,
                           const struct spile_outcome *outcomes,
                           size_t count,
                           struct spile_verdict *verdict,
                           struct spile_error *error);

// Writes the client that an address stands for, as text such as "192.0.2.1" or "2001:db8::/64":
// with no port, mapped IPv4 as IPv4, and IPv6 by prefix, where 0 means 64. `key` needs
// SPILE_ADDRESS_KEY_SIZE bytes, and ends with a NUL. It is empty if `address` is not an address.
spile_status spile_address_key(const char *address,
                               size_t address_len,
                               uint32_t ipv6_prefix,
                               char *key,
                               size_t *key_len);

// Finds the counters of the rule called `name`, for a host that has no policy to count for it.
// Ask once, and keep the answer. Past 2,047 names in one store, rules share "(other rules)".
spile_status spile_limiter_rule(const struct spile_limiter *limiter,
                                const char *name,
                                size_t name_len,
                                spile_rule *rule);

// Counts a request under `rule`. Unless it was allowed, its client may go into the sample of the
// most limited. This takes no lock and allocates nothing.
spile_status spile_limiter_record(const struct spile_limiter *limiter,
                                  spile_rule rule,
                                  spile_record what,
                                  spile_client_kind client_kind,
                                  const char *client,
                                  size_t client_len);

// Answers a request for the status path with the figures of `limiters` together, or sets
// `*report` to NULL. For a policy, pass its spile_policy_limiter. It never waits for Redis.
//
// `query` and `accept` are the request's query and Accept header; either may be empty.
// format=html, json or prometheus in the query decides. Without one a browser gets the page, a
// client that accepts JSON gets that, and any other gets Prometheus text.
spile_status spile_limiters_report(const struct spile_limiter *const *limiters,
                                   size_t count,
                                   const char *query,
                                   size_t query_len,
                                   const char *accept,
                                   size_t accept_len,
                                   struct spile_report **report);

// Frees a report, which may be NULL.
void spile_report_free(struct spile_report *report);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SPILE_H */
