// Responses, address keys and metrics for a host that has no policy.

#include "misuse.h"

static void rejects_style(spile_response_style style) {
    GIVES_500(SPILE_ERROR_ARGUMENT, spile_respond(&style, nullptr, 0, &verdict, nullptr));
}

TEST(a_bad_style_or_outcome_fails) {
    const spile_response_style plain = {};
    spile_limit limit = limit_of("1/s", 1);
    FAILS(NULL, spile_respond(&plain, nullptr, 0, nullptr, nullptr));
    GIVES_500(SPILE_ERROR_NULL, spile_respond(nullptr, nullptr, 0, &verdict, nullptr));
    GIVES_500(SPILE_ERROR_NULL, spile_respond(&plain, nullptr, 1, &verdict, nullptr));
    GIVES_500(SPILE_ERROR_NULL,
              spile_respond(&plain, &(spile_outcome){.cost = 1}, 1, &verdict, nullptr));
    GIVES_500(SPILE_ERROR_NULL,
              spile_respond(&plain, &(spile_outcome){{nullptr, 1}, .limit = &limit}, 1, &verdict,
                            nullptr));
    GIVES_500(SPILE_ERROR_LIMIT,
              spile_respond(&plain, &(spile_outcome){.limit = &(spile_limit){{0}}}, 1, &verdict,
                            nullptr));
    FOR_EACH (size, ABSURD) {
        GIVES_500(SPILE_ERROR_ARGUMENT,
                  spile_respond(&plain, scratch(8, 0), *size, &verdict, nullptr));
        rejects_style((spile_response_style){.body = {"a", *size}});
        rejects_style((spile_response_style){.content_type = {"a", *size}});
    }
    FOR_EACH (value, UNKNOWN_ENUMS) {
        rejects_style((spile_response_style){.headers = *value});
    }
    rejects_style((spile_response_style){.reserved = {0, 1}});

    const spile_response_style unfit[] = {
        {.status = 200},
        {.status = 600},
        {.status = 65536 + 429},
        {.body = {scratch(4097, 'b'), 4097}},
        {.content_type = {BYTES("text/plain\r\nSet-Cookie: a=b")}},
        {.content_type = {scratch(4096, 't'), 4096}},
    };
    FOR_EACH (style, unfit) {
        set_context("style %td", style - unfit);
        rejects_style(*style);
    }
}

TEST(the_largest_response_fits_and_a_name_cannot_break_a_header) {
    spile_limit limit = limit_of("2000000000/s", UINT32_MAX);
    static const char fills[] = {'"', '\\', '\r', '\n', '\0', '\xff'};
    for (uint32_t headers = 0; headers <= SPILE_HEADERS_NONE; headers++) {
        FOR_EACH (fill, fills) {
            spile_response_style style = {
                headers, 599, {scratch(4096, 'b'), 4096}, .content_type = {scratch(128, 't'), 128}};
            spile_outcome outcome = {{scratch(10000, *fill), 10000},
                                     &limit,
                                     UINT64_MAX,
                                     {.retry_after_ns = SPILE_NEVER - 1,
                                      .reset_after_ns = UINT64_MAX,
                                      .remaining = UINT32_MAX}};
            spile_verdict *verdict = scratch(sizeof *verdict, 0xff);
            OK(spile_respond(&style, &outcome, 1, verdict, nullptr));
            CHECK(verdict->status == 599 && verdict->body.len == 4096 && verdict->rule.len == 128);
            size_t nuls = 0;
            for (const char *at = verdict->text; at < verdict->text + verdict->headers_len; at++) {
                nuls += *at == 0;
                CHECK(*at == 0 || (*at >= ' ' && *at <= '~'));
            }
            EQUAL(nuls, 2 * verdict->header_count);
        }
    }
}

TEST(an_address_key_stays_within_its_room) {
    static const char LONGEST[] = "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff]:65535";
    char *key = scratch(SPILE_ADDRESS_KEY_SIZE, 0xff);
    size_t len;
    for (uint32_t prefix = 0; prefix <= 128; prefix++) {
        OK(spile_address_key(BYTES(LONGEST), prefix, key, &len));
        CHECK(len > 0 && len == strlen(key));
    }
    FAILS(ARGUMENT, spile_address_key(BYTES(LONGEST), 129, key, &len));
    FAILS(ARGUMENT, spile_address_key(BYTES(LONGEST), 256 + 64, key, &len));
    FAILS(NULL, spile_address_key(nullptr, 1, 0, key, &len));
    FAILS(NULL, spile_address_key(BYTES(LONGEST), 0, nullptr, &len));
    FAILS(NULL, spile_address_key(BYTES(LONGEST), 0, key, nullptr));
    FOR_EACH (absurd, ABSURD) {
        FAILS(ARGUMENT, spile_address_key("1", *absurd, 0, key, &len));
    }
    OK(spile_address_key(nullptr, 0, 0, key, &len));
    CHECK(len == 0 && *key == 0);
    OK(spile_address_key(scratch(1000, '1'), 1000, 0, key, &len));
    EQUAL(len, 0);
}

TEST(counting_refuses_null_and_unknown_values) {
    spile_limiter *limiter = open_limiter(small_options());
    spile_rule rule;
    FAILS(NULL, spile_limiter_rule(nullptr, BYTES("r"), &rule));
    FAILS(NULL, spile_limiter_rule(limiter, nullptr, 1, &rule));
    FAILS(NULL, spile_limiter_rule(limiter, BYTES("r"), nullptr));
    OK(spile_limiter_rule(limiter, nullptr, 0, &rule));
    OK(spile_limiter_rule(limiter, scratch(SPILE_MAX_KEY_LEN, 0xff), SPILE_MAX_KEY_LEN, &rule));
    FAILS(NULL,
          spile_limiter_record(nullptr, rule, SPILE_RECORD_LIMITED, SPILE_CLIENT_NAME, BYTES("a")));
    FAILS(NULL,
          spile_limiter_record(limiter, rule, SPILE_RECORD_LIMITED, SPILE_CLIENT_NAME, nullptr, 1));
    FAILS(ARGUMENT, spile_limiter_record(limiter, UINT32_MAX, SPILE_RECORD_ALLOWED,
                                         SPILE_CLIENT_NONE, nullptr, 0));
    FOR_EACH (value, UNKNOWN_ENUMS) {
        FAILS(ARGUMENT, spile_limiter_record(limiter, rule, *value, SPILE_CLIENT_NONE, nullptr, 0));
        FAILS(ARGUMENT,
              spile_limiter_record(limiter, rule, SPILE_RECORD_LIMITED, *value, nullptr, 0));
    }
    FOR_EACH (len, ABSURD) {
        spile_rule unused;
        CHECK(spile_limiter_rule(limiter, "r", *len, &unused) != SPILE_OK);
        FAILS(ARGUMENT, spile_limiter_record(limiter, rule, SPILE_RECORD_LIMITED,
                                             SPILE_CLIENT_SECRET, scratch(1, 0), *len));
    }
    static const size_t lens[] = {1, 2, 63, 64, 65, SPILE_MAX_KEY_LEN + 1};
    for (spile_client_kind kind = 0; kind <= SPILE_CLIENT_NONE; kind++) {
        OK(spile_limiter_record(limiter, rule, SPILE_RECORD_DRY_RUN, kind, nullptr, 0));
        FOR_EACH (len, lens) {
            OK(spile_limiter_record(limiter, rule, SPILE_RECORD_LIMITED, kind, scratch(*len, 0xe2),
                                    *len));
        }
    }
    spile_report *report;
    const spile_limiter *only = limiter;
    OK(spile_limiters_report(&only, 1, nullptr, 0, nullptr, 0, &report));
    spile_limiter_free(limiter);
    CONTAINS(report->body, "} 24\n");
    EQUAL(strlen(report->body), report->body_len);
    spile_report_free(report);
}

#define NO_REPORT(...)                                                                             \
    do {                                                                                           \
        spile_report *report = &(spile_report){0};                                                 \
        CHECK(spile_limiters_report(__VA_ARGS__, &report) != SPILE_OK && report == nullptr);       \
    } while (0)

TEST(a_report_refuses_null_and_absurd_sizes) {
    spile_limiter *limiter = open_limiter(small_options());
    const spile_limiter *limiters[] = {limiter, nullptr};
    spile_report_free(nullptr);
    FAILS(NULL, spile_limiters_report(limiters, 1, nullptr, 0, nullptr, 0, nullptr));
    NO_REPORT(NULL, 1, nullptr, 0, nullptr, 0);
    NO_REPORT(limiters, 2, nullptr, 0, nullptr, 0);
    NO_REPORT(limiters, 1, nullptr, 1, nullptr, 0);
    NO_REPORT(limiters, 1, nullptr, 0, nullptr, 1);
    FOR_EACH (size, ABSURD) {
        NO_REPORT(limiters, *size, nullptr, 0, nullptr, 0);
        NO_REPORT(limiters, 1, "a", *size, nullptr, 0);
        NO_REPORT(limiters, 1, nullptr, 0, "a", *size);
    }
    spile_report *empty;
    OK(spile_limiters_report(nullptr, 0, BYTES("\xff&format=json"), nullptr, 0, &empty));
    CONTAINS(empty->content_type, "json");
    spile_report_free(empty);
    spile_limiter_free(limiter);
}
