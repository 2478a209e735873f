#include "misuse.h"

// Every call on one key, in the shape of spile_limiter_check.
typedef spile_status (*keyed_call)(const spile_limiter *, const char *, size_t, uint64_t,
                                   const spile_limit *, spile_decision *);

#define ADAPT(name, call, ...)                                                                     \
    static spile_status name(const spile_limiter *limiter, const char *key, size_t len,            \
                             uint64_t tokens, const spile_limit *limit,                            \
                             spile_decision *decision) {                                           \
        (void)tokens;                                                                              \
        return call(limiter, key, len, __VA_ARGS__, decision);                                     \
    }

ADAPT(reserve, spile_limiter_reserve, tokens, SPILE_NEVER, limit)
ADAPT(wait, spile_limiter_wait, tokens, 0, limit)
ADAPT(apply, spile_limiter_apply, SPILE_ACTION_CHECK, tokens, 0, limit)
ADAPT(reset, spile_limiter_reset, limit)

static const struct {
    keyed_call call;
    bool needs_decision;
} CALLS[] = {
    {spile_limiter_check, true},
    {spile_limiter_peek, true},
    {spile_limiter_take_up_to, true},
    {reserve, true},
    {wait, true},
    {apply, true},
    {spile_limiter_charge, false},
    {spile_limiter_refund, false},
    {reset, false},
};

TEST(a_call_on_one_key_that_fails_reads_as_a_denial) {
    const char *long_key = scratch(SPILE_MAX_KEY_LEN + 1, 'k');
    FOR_EACH (each, CALLS) {
        set_context("call %td", each - CALLS);
        spile_limiter *limiter = open_limiter(small_options());
        keyed_call call = each->call;
        REFUSES(NULL, call(nullptr, BYTES("a"), 1, nullptr, &decision));
        REFUSES(NULL, call(limiter, nullptr, 1, 1, nullptr, &decision));
        REFUSES(LIMIT, call(limiter, BYTES("a"), 1, &(spile_limit){{0}}, &decision));
        REFUSES(LIMIT, call(limiter, BYTES("a"), 1, scratch(sizeof(spile_limit), 0xff), &decision));
        REFUSES(KEY_TOO_LONG,
                call(limiter, long_key, SPILE_MAX_KEY_LEN + 1, 1, nullptr, &decision));
        FOR_EACH (len, ABSURD) {
            REFUSES(KEY_TOO_LONG, call(limiter, "a", *len, 1, nullptr, &decision));
        }
        EQUAL(call(limiter, BYTES("b"), 1, nullptr, nullptr),
              each->needs_decision ? SPILE_ERROR_NULL : SPILE_OK);

        spile_decision decision;
        OK(spile_limiter_check(limiter, BYTES("a"), 5, nullptr, &decision));
        CHECK(decision.allowed);
        spile_limiter_free(limiter);
    }
}

TEST(keys_of_every_length_are_read_within_their_bounds) {
    spile_options on_file = small_options();
    on_file.store = temporary("key lengths");
    spile_limiter *limiters[] = {open_limiter(small_options()), open_limiter(on_file)};
    FOR_EACH (limiter, limiters) {
        spile_decision decision;
        for (size_t len = 1; len <= SPILE_MAX_KEY_LEN; len = len < 256 ? len + 1 : len * 2) {
            OK(spile_limiter_check(*limiter, scratch(len, 0), len, 5, nullptr, &decision));
            CHECK(decision.allowed);
        }
        OK(spile_limiter_check(*limiter, nullptr, 0, 2, nullptr, &decision));
        OK(spile_limiter_check(*limiter, "", 0, 2, nullptr, &decision));
        EQUAL(decision.remaining, 1);
        spile_limiter_free(*limiter);
    }
}

TEST(absurd_amounts_never_overfill_a_bucket) {
    spile_limit limits[] = {limit_of("1/s", 5), limit_of("1/365day", 10),
                            limit_of("2000000000/s", UINT32_MAX)};
    spile_limiter *limiter = open_limiter(small_options());
    FOR_EACH (limit, limits) {
        FOR_EACH (amount, ABSURD) {
            spile_decision decision;
            spile_limit_info info;
            OK(spile_limit_describe(limit, &info));
            FOR_EACH (each, CALLS) {
                OK(each->call(limiter, nullptr, 0, *amount, limit, &decision));
                CHECK(decision.remaining <= info.burst);
            }
            OK(spile_limiter_check(limiter, nullptr, 0, *amount, limit, &decision));
            CHECK(!decision.allowed && decision.retry_after_ns == SPILE_NEVER);
            OK(spile_limiter_charge(limiter, nullptr, 0, *amount, limit, nullptr));
            OK(spile_limiter_charge(limiter, nullptr, 0, *amount, limit, nullptr));
            OK(spile_limiter_check(limiter, nullptr, 0, 1, limit, &decision));
            CHECK(!decision.allowed);
        }
    }
    spile_limiter_free(limiter);
}

TEST(an_unknown_action_is_refused) {
    spile_limiter *limiter = open_limiter(small_options());
    FOR_EACH (action, UNKNOWN_ENUMS) {
        REFUSES(ARGUMENT,
                spile_limiter_apply(limiter, BYTES("a"), *action, 1, 0, nullptr, &decision));
    }
    spile_limiter_free(limiter);
}

#define SAYS_NO(cause, call)                                                                       \
    do {                                                                                           \
        bool allowed = true;                                                                       \
        EQUAL(call, SPILE_ERROR_##cause);                                                          \
        CHECK(!allowed);                                                                           \
    } while (0)

TEST(an_allow_that_fails_says_no) {
    spile_limiter *limiter = open_limiter(small_options());
    SAYS_NO(NULL, spile_limiter_allow(nullptr, BYTES("a"), &allowed));
    SAYS_NO(NULL, spile_limiter_allow(limiter, nullptr, 1, &allowed));
    FOR_EACH (len, ABSURD) {
        SAYS_NO(KEY_TOO_LONG, spile_limiter_allow(limiter, "a", *len, &allowed));
    }
    FAILS(NULL, spile_limiter_allow(limiter, BYTES("a"), nullptr));
    bool allowed;
    OK(spile_limiter_allow(limiter, nullptr, 0, &allowed));
    CHECK(allowed);
    spile_limiter_free(limiter);
}

TEST(a_bucket_that_is_null_or_was_never_set_up_denies) {
    spile_limit limit = limit_of("1/s", 5);
    spile_bucket *unset[] = {scratch(sizeof(spile_bucket), 0), scratch(sizeof(spile_bucket), 0xa5)};
    FOR_EACH (bucket, unset) {
        SAYS_NO(LIMIT, spile_bucket_allow(*bucket, &allowed));
        REFUSES(LIMIT, spile_bucket_check(*bucket, 1, &decision));
        REFUSES(LIMIT, spile_bucket_apply(*bucket, SPILE_ACTION_RESET, 0, 0, &decision));
        REFUSES(LIMIT, spile_bucket_wait(*bucket, 1, SPILE_NEVER, &decision));
        FAILS(LIMIT, spile_bucket_set_limit(*bucket, &limit));
        FAILS(LIMIT, spile_bucket_set_time(*bucket, 0, nullptr));
    }
    SAYS_NO(NULL, spile_bucket_allow(nullptr, &allowed));
    REFUSES(NULL, spile_bucket_check(nullptr, 1, &decision));
    REFUSES(NULL, spile_bucket_apply(nullptr, SPILE_ACTION_RESET, 0, 0, &decision));
    REFUSES(NULL, spile_bucket_wait(nullptr, 1, SPILE_NEVER, &decision));
    FAILS(NULL, spile_bucket_set_limit(nullptr, &limit));
    FAILS(NULL, spile_bucket_set_time(nullptr, 0, nullptr));
    FAILS(NULL, spile_bucket_init(nullptr, &limit, SPILE_CLOCK_MANUAL));
}

TEST(a_bucket_refuses_bad_arguments) {
    spile_limit limit = limit_of("1/s", 5), unset = {{0}};
    spile_bucket *bucket = scratch(sizeof *bucket, 0);
    FAILS(NULL, spile_bucket_init(bucket, nullptr, SPILE_CLOCK_MANUAL));
    FAILS(LIMIT, spile_bucket_init(bucket, &unset, SPILE_CLOCK_MANUAL));
    FOR_EACH (value, UNKNOWN_ENUMS) {
        FAILS(ARGUMENT, spile_bucket_init(bucket, &limit, *value));
        SAYS_NO(LIMIT, spile_bucket_allow(bucket, &allowed));
        OK(spile_bucket_init(bucket, &limit, SPILE_CLOCK_MANUAL));
        REFUSES(ARGUMENT, spile_bucket_apply(bucket, *value, 1, 0, &decision));
    }
    FAILS(NULL, spile_bucket_allow(bucket, nullptr));
    FAILS(NULL, spile_bucket_check(bucket, 1, nullptr));
    FAILS(NULL, spile_bucket_apply(bucket, SPILE_ACTION_CHECK, 1, 0, nullptr));
    FAILS(NULL, spile_bucket_wait(bucket, 1, 0, nullptr));
    FAILS(NULL, spile_bucket_set_limit(bucket, nullptr));
    FAILS(LIMIT, spile_bucket_set_limit(bucket, &unset));
    FAILS(ARGUMENT, spile_bucket_set_time(bucket, UINT64_MAX, nullptr));

    spile_decision decision;
    OK(spile_bucket_wait(bucket, UINT64_MAX, SPILE_NEVER, &decision));
    CHECK(!decision.allowed && decision.remaining == 5);
}
