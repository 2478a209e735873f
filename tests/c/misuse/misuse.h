// The tests in this folder give every call NULL, zero lengths, absurd sizes, unknown enumerations
// and structs of other versions. test_header.py fails if a function is not called here.

#ifndef MISUSE_H
#define MISUSE_H

#include "../check.h"

// An answer that reads as allowed until a call overwrites it.
#define STALE_GRANT ((spile_decision){.allowed = true, .taken = 1, .remaining = 1})

// A call fails, and leaves a denial in the variable `decision`.
#define REFUSES(cause, call)                                                                       \
    do {                                                                                           \
        spile_decision decision = STALE_GRANT;                                                     \
        EQUAL(call, SPILE_ERROR_##cause);                                                          \
        CHECK(!decision.allowed && decision.taken == 0);                                           \
    } while (0)

// A call fails, and leaves a denial with nothing to send in the variable `verdict`.
#define GIVES_500(expected, ...)                                                                   \
    do {                                                                                           \
        spile_verdict verdict = {.allowed = true, .header_count = 1, .taken = 1, .body = {1, 1}};  \
        EQUAL((__VA_ARGS__), expected);                                                            \
        CHECK(!verdict.allowed && verdict.status == 500 && verdict.taken == 0);                    \
        CHECK(verdict.header_count == 0 && verdict.body.len == 0);                                 \
    } while (0)

// Lengths and counts that no call accepts, some of which wrap around when multiplied or cut.
static const size_t ABSURD[] = {SIZE_MAX, SIZE_MAX / 2, SIZE_MAX / 2 + 1, SIZE_MAX / 8 + 2,
                                ((size_t)1 << 48) + 1};
static const uint32_t UNKNOWN_ENUMS[] = {8, 256, 65536, INT32_MAX, UINT32_MAX};
static const size_t BAD_STRUCT_SIZES[] = {0, 1, 7, 9, 4104, SIZE_MAX - 7, SIZE_MAX};

// `each` points to each element in turn.
#define FOR_EACH(each, array)                                                                      \
    for (typeof(&(array)[0]) each = (array); each < (array) + COUNT(array); each++)

// A struct that starts with its size, as a caller with an older or newer header would have it.
static inline void *resized(const void *value, size_t size) {
    size_t known = *(const size_t *)value;
    size_t *copy = memcpy(scratch(size, 0), value, size < known ? size : known);
    *copy = size;
    return copy;
}

#endif
