// The calls that take a request.

#include "misuse.h"

static const char RULES[] =
    "capacity = 100\n[default]\nrate = '1/s'\nburst = 5\nkey = 'header:K'\n";
static const spile_request GOOD = {
    .method = {BYTES("GET")}, .path = {BYTES("/")}, .peer = {BYTES("192.0.2.1")}};

// GOOD, packed.
struct [[gnu::packed]] packed {
    uint64_t cost;
    uint32_t flags, needs_version, count, lengths[6];
    [[gnu::nonstring]] char fields[13];
};
static const struct packed PACKED = {
    .count = 6, .lengths = {3, 1, 0, 9}, .fields = "GET/192.0.2.1"};

// Gives a request to every call that takes one.
static void all_refuse(const spile_policy *policy, const spile_request *request,
                       spile_status status) {
    spile_queue *queue = open_queue();
    spile_pending *pending = (spile_pending *)queue;
    spile_prepared *prepared = (spile_prepared *)queue;
    spile_check checks[SPILE_MAX_CHECKS];
    size_t count = 1;
    GIVES_500(status, spile_policy_decide(policy, request, &verdict));
    GIVES_500(status, spile_policy_start(policy, queue, 0, request, &verdict, &pending));
    EQUAL(spile_policy_refund(policy, request, 1), status);
    EQUAL(spile_policy_charge(policy, request, 1), status);
    EQUAL(spile_policy_start_refund(policy, queue, 0, request, 1, &pending), status);
    EQUAL(spile_policy_start_charge(policy, queue, 0, request, 1, &pending), status);
    EQUAL(spile_policy_prepare(policy, request, &prepared, checks, &count), status);
    CHECK(pending == nullptr && prepared == nullptr && count == 0);
    spile_queue_free(queue);
}

static void all_refuse_packed(const spile_policy *policy, const void *request, size_t len,
                              spile_status status) {
    spile_queue *queue = open_queue();
    spile_pending *pending = (spile_pending *)queue;
    spile_prepared *prepared = (spile_prepared *)queue;
    spile_check checks[SPILE_MAX_CHECKS];
    size_t count = 1;
    GIVES_500(status, spile_policy_decide_packed(policy, request, len, &verdict));
    GIVES_500(status,
              spile_policy_start_packed(policy, queue, 0, request, len, &verdict, &pending));
    EQUAL(spile_policy_refund_packed(policy, request, len, 1), status);
    EQUAL(spile_policy_charge_packed(policy, request, len, 1), status);
    EQUAL(spile_policy_start_refund_packed(policy, queue, 0, request, len, 1, &pending), status);
    EQUAL(spile_policy_start_charge_packed(policy, queue, 0, request, len, 1, &pending), status);
    EQUAL(spile_policy_prepare_packed(policy, request, len, &prepared, checks, &count), status);
    CHECK(pending == nullptr && prepared == nullptr && count == 0);
    spile_queue_free(queue);
}

static void close_untouched(spile_policy *policy) {
    spile_verdict verdict;
    OK(spile_policy_decide_packed(policy, &PACKED, sizeof PACKED, &verdict));
    EQUAL(verdict.remaining, 4);
    spile_policy_free(policy);
}

TEST(a_bad_request_fails_and_takes_nothing) {
    spile_policy *policy = open_policy(RULES, nullptr);
    all_refuse(nullptr, &GOOD, SPILE_ERROR_NULL);
    all_refuse(policy, nullptr, SPILE_ERROR_NULL);
    FAILS(NULL, spile_policy_decide(policy, &GOOD, nullptr));

    spile_header header = {{BYTES("K")}, {BYTES("v")}};
    spile_request request = GOOD;
    request.header_count = 1;
    all_refuse(policy, &request, SPILE_ERROR_NULL);
    request.headers = &header;
    spile_bytes *const fields[] = {&request.method, &request.path, &request.query, &request.peer,
                                   &request.user,   &request.plan, &header.name,   &header.value};
    FOR_EACH (field, fields) {
        spile_bytes good = **field;
        **field = (spile_bytes){nullptr, 1};
        all_refuse(policy, &request, SPILE_ERROR_NULL);
        FOR_EACH (len, ABSURD) {
            **field = (spile_bytes){"a", *len};
            all_refuse(policy, &request, SPILE_ERROR_ARGUMENT);
        }
        **field = good;
    }
    FOR_EACH (count, ABSURD) {
        request.header_count = *count;
        all_refuse(policy, &request, SPILE_ERROR_ARGUMENT);
    }
    all_refuse(policy, &(spile_request){.flags = 1u << 31}, SPILE_ERROR_ARGUMENT);
    all_refuse(policy, &(spile_request){.reserved = {0, 1}}, SPILE_ERROR_ARGUMENT);
    FAILS(ARGUMENT, spile_policy_refund(policy, &GOOD, UINT32_MAX));
    spile_queue *queue = open_queue();
    spile_pending *pending;
    FAILS(ARGUMENT, spile_policy_start_refund(policy, queue, 0, &GOOD, UINT32_MAX, &pending));
    FAILS(NULL, spile_policy_start_charge(policy, nullptr, 0, &GOOD, 1, &pending));
    FAILS(NULL, spile_policy_start_charge(policy, queue, 0, &GOOD, 1, nullptr));
    spile_queue_free(queue);
    request = GOOD;
    request.needs_version = UINT32_MAX;
    GIVES_500(SPILE_ERROR_STALE, spile_policy_decide(policy, &request, &verdict));
    close_untouched(policy);
}

TEST(a_bad_packed_request_fails_and_takes_nothing) {
    spile_policy *policy = open_policy(RULES, nullptr);
    all_refuse_packed(nullptr, &PACKED, sizeof PACKED, SPILE_ERROR_NULL);
    all_refuse_packed(policy, nullptr, sizeof PACKED, SPILE_ERROR_NULL);
    all_refuse_packed(policy, nullptr, 0, SPILE_ERROR_ARGUMENT);
    FAILS(NULL, spile_policy_decide_packed(policy, &PACKED, sizeof PACKED, nullptr));
    for (size_t len = 1; len < sizeof PACKED; len++) {
        all_refuse_packed(policy, memcpy(scratch(len, 0), &PACKED, len), len, SPILE_ERROR_ARGUMENT);
    }
    all_refuse_packed(policy, memcpy(scratch(sizeof PACKED + 1, 0), &PACKED, sizeof PACKED),
                      sizeof PACKED + 1, SPILE_ERROR_ARGUMENT);
    FOR_EACH (len, ABSURD) {
        all_refuse_packed(policy, &PACKED, *len, SPILE_ERROR_ARGUMENT);
    }
    static const uint32_t wrong[] = {0, 5, 7, 8, (1u << 30) + 6, UINT32_MAX};
    FOR_EACH (number, wrong) {
        struct packed *changed = scratch(sizeof PACKED, 0);
        *changed = PACKED;
        changed->count = *number;
        all_refuse_packed(policy, changed, sizeof PACKED, SPILE_ERROR_ARGUMENT);
        *changed = PACKED;
        changed->lengths[1] = *number;
        all_refuse_packed(policy, changed, sizeof PACKED, SPILE_ERROR_ARGUMENT);
    }
    close_untouched(policy);
}

TEST(an_empty_or_huge_request_is_still_limited) {
    enum { HUGE_LEN = 1 << 17, MANY = 1000 };
    const spile_bytes huge = {scratch(HUGE_LEN, '%'), HUGE_LEN};
    spile_header *headers = scratch(MANY * sizeof *headers, 0);
    headers[MANY - 1] = (spile_header){{BYTES("k")}, huge};
    const spile_request requests[] = {
        {.cost = 1},
        {huge, huge, huge, huge, huge, huge, .cost = 1},
        {.headers = headers, .header_count = MANY},
        {.cost = UINT64_MAX},
    };
    FOR_EACH (request, requests) {
        set_context("request %td", request - requests);
        spile_policy *policy = open_policy(RULES, nullptr);
        spile_verdict *verdict = scratch(sizeof *verdict, 0xff);
        for (int i = 0; i < 6; i++) {
            OK(spile_policy_decide(policy, request, verdict));
        }
        CHECK(!verdict->allowed && verdict->status >= 400);
        OK(spile_policy_charge(policy, request, UINT64_MAX));
        spile_policy_free(policy);
    }
}

static spile_prepared *prepare(const spile_policy *policy) {
    spile_prepared *prepared;
    size_t count;
    OK(spile_policy_prepare(policy, &GOOD, &prepared,
                            scratch(SPILE_MAX_CHECKS * sizeof(spile_check), 0), &count));
    EQUAL(count, 1);
    return prepared;
}

TEST(a_second_step_that_fails_still_frees_the_first) {
    spile_policy *policy = open_policy(RULES, nullptr);
    spile_prepared *prepared;
    spile_check checks[SPILE_MAX_CHECKS];
    size_t count;
    FAILS(NULL, spile_policy_prepare(policy, &GOOD, nullptr, checks, &count));
    FAILS(NULL, spile_policy_prepare(policy, &GOOD, &prepared, nullptr, &count));
    FAILS(NULL, spile_policy_prepare(policy, &GOOD, &prepared, checks, nullptr));
    spile_prepared_free(nullptr);
    spile_prepared_free(prepare(policy));

    const spile_decision grant = STALE_GRANT;
    const uint8_t yes = 0xff;
    GIVES_500(SPILE_ERROR_NULL,
              spile_policy_respond(nullptr, prepare(policy), &grant, 1, &verdict));
    GIVES_500(SPILE_ERROR_NULL, spile_policy_respond(policy, nullptr, &grant, 1, &verdict));
    GIVES_500(SPILE_ERROR_NULL,
              spile_policy_respond(policy, prepare(policy), nullptr, 1, &verdict));
    FAILS(NULL, spile_policy_respond(policy, prepare(policy), &grant, 1, nullptr));
    GIVES_500(SPILE_ERROR_NULL,
              spile_policy_respond_to_answers(nullptr, prepare(policy), &yes, 1, &verdict));
    GIVES_500(SPILE_ERROR_NULL,
              spile_policy_respond_to_answers(policy, nullptr, &yes, 1, &verdict));
    GIVES_500(SPILE_ERROR_NULL,
              spile_policy_respond_to_answers(policy, prepare(policy), nullptr, 1, &verdict));
    FAILS(NULL, spile_policy_respond_to_answers(policy, prepare(policy), &yes, 1, nullptr));
    FOR_EACH (absurd, ABSURD) {
        GIVES_500(SPILE_ERROR_ARGUMENT,
                  spile_policy_respond(policy, prepare(policy), &grant, *absurd, &verdict));
        GIVES_500(SPILE_ERROR_ARGUMENT, spile_policy_respond_to_answers(policy, prepare(policy),
                                                                        &yes, *absurd, &verdict));
    }

    spile_verdict verdict;
    OK(spile_policy_respond(policy, prepare(policy), nullptr, 0, &verdict));
    EQUAL(verdict.status, 429);
    OK(spile_policy_respond_to_answers(policy, prepare(policy), nullptr, 0, &verdict));
    EQUAL(verdict.status, 429);
    OK(spile_policy_respond_to_answers(policy, prepare(policy), &yes, 1, &verdict));
    EQUAL(verdict.status, 200);
    close_untouched(policy);
}
