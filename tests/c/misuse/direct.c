// The calls for foreign-function interfaces, which return their answers.

#include "misuse.h"

// `count` copies of an operation, each followed by a key of one byte, and so not aligned.
static const char *packed(spile_packed_operation operation, size_t count) {
    char *bytes = scratch(count * (sizeof operation + 1), 'k');
    for (size_t i = 0; i < count; i++) {
        memcpy(bytes + i * (sizeof operation + 1), &operation, sizeof operation);
    }
    return bytes;
}

enum { ONE = sizeof(spile_packed_operation) + 1 };
static const spile_packed_operation GOOD = {.tokens = 1, .key_len = 1};

#define ANSWERS_NO(cause, call)                                                                    \
    do {                                                                                           \
        spile_answer answer = call;                                                                \
        EQUAL(answer.status, SPILE_ERROR_##cause);                                                 \
        CHECK(!answer.allowed && answer.taken == 0);                                               \
    } while (0)

TEST(a_direct_call_on_a_key_that_fails_is_not_allowed) {
    spile_limiter *limiter = open_limiter(small_options());
    FAILS(NULL, spile_direct_allow(nullptr, BYTES("a")));
    FAILS(NULL, spile_direct_allow(limiter, nullptr, 1));
    FAILS(KEY_TOO_LONG, spile_direct_allow(limiter, "a", UINT32_MAX));
    FAILS(NULL, spile_direct_allow_text(nullptr, "a"));
    FAILS(NULL, spile_direct_allow_text(limiter, nullptr));
    char *long_key = memset(scratch(SPILE_MAX_KEY_LEN + 2, 0), 'k', SPILE_MAX_KEY_LEN + 1);
    FAILS(KEY_TOO_LONG, spile_direct_allow_text(limiter, long_key));
    OK(spile_direct_allow_text(limiter, long_key + 1));
    ANSWERS_NO(NULL, spile_direct_check_text(nullptr, "a"));
    ANSWERS_NO(NULL, spile_direct_check_text(limiter, nullptr));
    ANSWERS_NO(KEY_TOO_LONG, spile_direct_check_text(limiter, long_key));
    EQUAL(spile_direct_check_text(limiter, long_key + 1).remaining, 3);
    ANSWERS_NO(NULL, spile_direct_check(nullptr, BYTES("a"), 1));
    ANSWERS_NO(NULL, spile_direct_check(limiter, nullptr, 1, 1));
    ANSWERS_NO(KEY_TOO_LONG, spile_direct_check(limiter, "a", UINT32_MAX, 1));
    EQUAL(spile_direct_check(limiter, nullptr, 0, UINT32_MAX).retry_after_ns, SPILE_NEVER);
    EQUAL(spile_direct_check(limiter, nullptr, 0, 4).remaining, 1);
    OK(spile_direct_allow(limiter, nullptr, 0));
    EQUAL(spile_direct_allow(limiter, nullptr, 0), SPILE_DIRECT_DENIED);
    EQUAL(spile_direct_allow_text(limiter, ""), SPILE_DIRECT_DENIED);
    spile_limiter_free(limiter);
}

TEST(a_bad_packed_operation_fails_and_takes_nothing) {
    spile_answer (*const calls[])(const spile_limiter *, const char *,
                                  uint32_t) = {spile_direct_apply, spile_direct_check_all};
    FOR_EACH (each, calls) {
        spile_limiter *limiter = open_limiter(small_options());
        const char *good = packed(GOOD, 1);
        ANSWERS_NO(NULL, (*each)(nullptr, good, ONE));
        ANSWERS_NO(NULL, (*each)(limiter, nullptr, ONE));
        for (uint32_t len = 1; len < ONE; len++) {
            ANSWERS_NO(ARGUMENT, (*each)(limiter, memcpy(scratch(len, 0), good, len), len));
        }
        ANSWERS_NO(ARGUMENT, (*each)(limiter, packed(GOOD, 2), ONE + 1));
        spile_packed_operation bad = {.key_len = UINT32_MAX};
        ANSWERS_NO(ARGUMENT, (*each)(limiter, packed(bad, 1), ONE));
        bad = (spile_packed_operation){.key_len = 1, .limit = {{1}}};
        ANSWERS_NO(LIMIT, (*each)(limiter, packed(bad, 1), ONE));
        FOR_EACH (action, UNKNOWN_ENUMS) {
            bad = (spile_packed_operation){.key_len = 1, .action = *action};
            ANSWERS_NO(ARGUMENT, (*each)(limiter, packed(bad, 1), ONE));
        }
        enum { TOO_MANY = SPILE_MAX_ALL_OR_NOTHING + 1 };
        ANSWERS_NO(ARGUMENT, (*each)(limiter, packed(GOOD, TOO_MANY), TOO_MANY * ONE));
        EQUAL((*each)(limiter, good, ONE).remaining, 4);
        spile_limiter_free(limiter);
    }
    spile_limiter *limiter = open_limiter(small_options());
    ANSWERS_NO(ARGUMENT, spile_direct_apply(limiter, nullptr, 0));
    CHECK(spile_direct_check_all(limiter, nullptr, 0).allowed);
    spile_limiter_free(limiter);
}
