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
