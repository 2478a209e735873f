#include <math.h>

#include "misuse.h"

TEST(every_status_has_a_message_of_its_own) {
    const char *unknown = spile_status_message(-1);
    CHECK(strcmp(spile_status_message(INT32_MAX), unknown) == 0);
    CHECK(strcmp(spile_status_message(INT32_MIN), unknown) == 0);
    for (spile_status status = SPILE_OK; status <= SPILE_ERROR_INTERNAL; status++) {
        for (spile_status other = -1; other < status; other++) {
            CHECK(strcmp(spile_status_message(status), spile_status_message(other)) != 0);
        }
    }
    EQUAL(spile_abi_version(), SPILE_ABI_VERSION);
    CONTAINS(spile_version(), ".");
}

TEST(a_bad_rate_or_burst_is_named_and_leaves_no_usable_limit) {
    static const char *const rates[] = {"fast", "0/s",          "-1/s",       "1/0s",
                                        "nan",  "3000000000/s", "1/fortnight"};
    static const int64_t bursts[] = {-2, INT64_MIN, (int64_t)UINT32_MAX + 1, INT64_MAX};
    static const double numbers[] = {0, -0.0, -1, NAN, INFINITY, -INFINITY, 5e-324, 1e300};
    spile_limit limit;
    spile_limit_info info;
    spile_error error;
    FOR_EACH (rate, rates) {
        limit = limit_of("1/s", 1);
        FAILS(LIMIT, spile_limit_parse(*rate, 1, &limit, &error));
        CONTAINS(error.message, *rate);
        FAILS(LIMIT, spile_limit_describe(&limit, &info));
    }
    FOR_EACH (burst, bursts) {
        FAILS(LIMIT, spile_limit_parse("1000/s", *burst, &limit, &error));
        CONTAINS(error.message, "burst");
        FAILS(LIMIT, spile_limit_per_second(1000, *burst, &limit, nullptr));
    }
    FOR_EACH (number, numbers) {
        FAILS(LIMIT, spile_limit_per_second(*number, SPILE_DEFAULT_BURST, &limit, &error));
    }
    FAILS(LIMIT, spile_limit_parse("", 1, &limit, nullptr));
    FAILS(ARGUMENT, spile_limit_parse("\xff/s", 1, &limit, &error));
    CONTAINS(error.message, "UTF-8");
}

TEST(a_message_about_a_huge_value_fits) {
    enum { LEN = 1 << 18 };
    char *rate = scratch(LEN + 1, 0);
    for (size_t at = 0; at < LEN; at += 2) {
        memcpy(rate + at, "\xc3\xa9", 2);
    }
    spile_error *error = scratch(sizeof *error, 0xff);
    spile_limit limit;
    FAILS(LIMIT, spile_limit_parse(rate, 1, &limit, error));
    CHECK(memchr(error->message, 0, sizeof error->message));
}

TEST(limit_calls_refuse_null) {
    spile_limit limit = limit_of("1/s", 1);
    spile_limit_info info;
    spile_error error;
    FAILS(NULL, spile_limit_describe(&limit, nullptr));
    FAILS(NULL, spile_limit_describe(nullptr, &info));
    FAILS(NULL, spile_limit_parse(nullptr, 1, &limit, &error));
    CONTAINS(error.message, "NULL");
    FAILS(NULL, spile_limit_parse("1/s", 1, nullptr, nullptr));
    FAILS(NULL, spile_limit_per_second(1, 1, nullptr, nullptr));
}

TEST(any_damaged_bit_of_a_limit_is_noticed) {
    spile_limit_info info;
    for (unsigned bit = 0; bit < 8 * sizeof(spile_limit); bit++) {
        spile_limit limit = limit_of("7/min", 3);
        limit.opaque[bit / 64] ^= UINT64_C(1) << bit % 64;
        FAILS(LIMIT, spile_limit_describe(&limit, &info));
    }
}
