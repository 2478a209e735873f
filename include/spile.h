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
//   not a failure. When a call fails, each answer that it has a pointer to reads as a denial.
// - A call that takes a spile_error also writes a message there when it fails. It may be NULL.
// - A key is a pointer and a length: any bytes, up to SPILE_MAX_KEY_LEN. The pointer may be NULL
//   when the length is 0. Other text is NUL-terminated, unless it comes with a length.
// - No other pointer may be NULL unless its call says so. No pointer is kept after a call returns
//   unless its call says so.
// - Enumerations are plain integers, and a value that is not listed is an error.
// - Zero a struct before filling it in: zero is each field's default. A struct that starts with
//   `size` needs sizeof there, and may gain fields at its end. Others grow into `reserved`.
// - Threads may share a handle, but may not free it while another is using it.
// - No call aborts or unwinds. A check on a table in memory or in a file does not allocate, lock
//   or block.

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

// The kernel's monotonic clock.
#define SPILE_CLOCK_PRECISE 0

// The same as of the kernel's last tick, 1 to 10 ms ago. It is cheaper to read, and any span can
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

// A token bucket for each key, in fixed memory. After a fork, a limiter in "memory" is a separate
// copy in each process, and any other is still shared.
typedef struct spile_limiter spile_limiter;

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
//
//     spile_options options = {.size = sizeof options, .rate = "2/s", .burst = 5};
typedef struct spile_options {
  // sizeof(spile_options).
  size_t size;
  // As for spile_limit_parse.
  const char *rate;
  // Up to UINT32_MAX. The default is the rate's count, rounded up.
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
  // For SPILE_ACTION_RESERVE.
  uint64_t max_wait_ns;
  // A SPILE_ACTION value.
  uint32_t action;
  // Zero.
  uint32_t reserved[3];
} spile_operation;

// One bucket with no key and no table, small enough to embed in a connection. It needs no
// freeing. Threads may share it, and it may be moved while none is using it.
typedef struct spile_bucket {
  // Private.
  uint64_t opaque[8];
} spile_bucket;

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

// Whether the store is on another host, so that a call can block for up to the timeout.
bool spile_limiter_is_remote(const struct spile_limiter *limiter);

// Returns SPILE_OK if the store has never failed, and otherwise its latest failure.
spile_status spile_limiter_last_error(const struct spile_limiter *limiter,
                                      struct spile_error *error);

// Reads the whole table, which takes a few milliseconds for each million of capacity.
spile_status spile_limiter_stats(const struct spile_limiter *limiter, struct spile_stats *stats);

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

// Reserves, and if that is granted sleeps until the tokens are there.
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
// a large table, and fills in `count` decisions. `limit` may be NULL.
spile_status spile_limiter_check_many(const struct spile_limiter *limiter,
                                      const struct spile_key *keys,
                                      size_t count,
                                      uint64_t cost,
                                      const struct spile_limit *limit,
                                      struct spile_decision *decisions);

// The same for keys that lie back to back in one buffer, for languages that cannot cheaply pass
// an array of pointers. `key_lens` has the length of each.
spile_status spile_limiter_check_packed(const struct spile_limiter *limiter,
                                        const char *keys,
                                        size_t keys_len,
                                        const uint32_t *key_lens,
                                        size_t count,
                                        uint64_t cost,
                                        const struct spile_limit *limit,
                                        struct spile_decision *decisions);

// Carries out `count` independent operations in order, and fills in `count` decisions.
spile_status spile_limiter_apply_each(const struct spile_limiter *limiter,
                                      const struct spile_operation *operations,
                                      size_t count,
                                      struct spile_decision *decisions);

// Takes from every bucket or from none. Each operation is a check or a reservation, and a bucket
// that is named twice is charged the sum.
//
// `decision` is that of the bucket that denied with the longest wait, or else of the one with the
// longest reservation or the fewest tokens left. `denied_by` gets that bucket's position, or
// SPILE_NONE, and may be NULL.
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

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SPILE_H */
