// tests/cases/bucket.json, through each way that C has of asking.

#include <jansson.h>

#include "../check.h"

enum way { NAMED_CALLS, APPLY, APPLY_EACH, KEYLESS };

// In the order of the SPILE_ACTION values.
static const char *const ACTIONS[] = {"check",  "peek",   "reserve", "take_up_to",
                                      "charge", "refund", "reset"};

static uint64_t number(const json_t *object, const char *field) {
    return (uint64_t)json_integer_value(json_object_get(object, field));
}

static const char *text(const json_t *object, const char *field) {
    return json_string_value(json_object_get(object, field));
}

static spile_limit limit_in(const json_t *terms) {
    return limit_of(text(terms, "rate"), (int64_t)number(terms, "burst"));
}

static spile_operation operation_of(const json_t *step) {
    spile_operation operation = {BYTES("key"), .tokens = number(step, "cost"),
                                 .max_wait_ns = number(step, "max_wait_ns")};
    while (operation.action < COUNT(ACTIONS) &&
           strcmp(ACTIONS[operation.action], text(step, "op")) != 0) {
        operation.action++;
    }
    return operation;
}

static spile_status call_by_name(const spile_limiter *limiter, spile_operation op,
                                 spile_decision *decision) {
    switch (op.action) {
    case SPILE_ACTION_CHECK:
        return spile_limiter_check(limiter, op.key, op.key_len, op.tokens, op.limit, decision);
    case SPILE_ACTION_PEEK:
        return spile_limiter_peek(limiter, op.key, op.key_len, op.tokens, op.limit, decision);
    case SPILE_ACTION_RESERVE:
        return spile_limiter_reserve(limiter, op.key, op.key_len, op.tokens, op.max_wait_ns,
                                     op.limit, decision);
    case SPILE_ACTION_TAKE_UP_TO:
        return spile_limiter_take_up_to(limiter, op.key, op.key_len, op.tokens, op.limit, decision);
    case SPILE_ACTION_CHARGE:
        return spile_limiter_charge(limiter, op.key, op.key_len, op.tokens, op.limit, decision);
    case SPILE_ACTION_REFUND:
        return spile_limiter_refund(limiter, op.key, op.key_len, op.tokens, op.limit, decision);
    default:
        EQUAL(op.action, SPILE_ACTION_RESET);
        return spile_limiter_reset(limiter, op.key, op.key_len, op.limit, decision);
    }
}

static bool is_close(const json_t *step, const char *field, uint64_t ns) {
    uint64_t expected = number(step, field);
    if (json_is_null(json_object_get(step, field))) {
        return ns == SPILE_NEVER;
    }
    return (ns > expected ? ns - expected : expected - ns) <= 1000;
}

static void expect(const json_t *step, spile_decision decision) {
    CHECK(!decision.degraded);
    if (json_object_get(step, "taken")) {
        EQUAL(decision.taken, number(step, "taken"));
    }
    if (json_object_get(step, "allowed")) {
        EQUAL(decision.allowed, json_is_true(json_object_get(step, "allowed")));
        EQUAL(decision.remaining, number(step, "remaining"));
        CHECK(is_close(step, "retry_after_ns", decision.retry_after_ns));
        CHECK(is_close(step, "reset_after_ns", decision.reset_after_ns));
    }
}

static void run_step(enum way way, const spile_limiter *limiter, spile_bucket *bucket,
                     const json_t *step) {
    OK(spile_limiter_set_time(limiter, number(step, "at_ns"), nullptr));
    OK(spile_bucket_set_time(bucket, number(step, "at_ns"), nullptr));
    spile_operation op = operation_of(step);
    spile_limit limit;
    if (json_object_get(step, "limit")) {
        limit = limit_in(json_object_get(step, "limit"));
        op.limit = &limit;
    }
    if (strcmp(text(step, "op"), "set_limit") == 0) {
        OK(spile_limiter_set_limit(limiter, op.limit));
        OK(spile_bucket_set_limit(bucket, op.limit));
        return;
    }
    spile_decision decision;
    if (way == NAMED_CALLS) {
        OK(call_by_name(limiter, op, &decision));
    } else if (way == APPLY_EACH) {
        OK(spile_limiter_apply_each(limiter, &op, 1, &decision));
    } else if (way == KEYLESS && !op.limit) {
        OK(spile_bucket_apply(bucket, op.action, op.tokens, op.max_wait_ns, &decision));
    } else {
        OK(spile_limiter_apply(limiter, op.key, op.key_len, op.action, op.tokens, op.max_wait_ns,
                               op.limit, &decision));
    }
    expect(step, decision);
}

static void run_cases(enum way way, const char *store) {
    json_t *cases = json_load_file("tests/cases/bucket.json", 0, nullptr), *each, *step;
    size_t case_index, step_index;
    CHECK(json_array_size(cases) > 0);
    json_array_foreach (cases, case_index, each) {
        spile_limit limit = limit_in(each);
        spile_limiter *limiter = open_limiter((spile_options){
            .size = sizeof(spile_options),
            .limit = &limit,
            .store = store,
            .name = text(each, "name"),
            .capacity = 1000,
            .timeout_ns = 60 * SECOND,
            .clock = SPILE_CLOCK_MANUAL,
        });
        spile_bucket bucket;
        OK(spile_bucket_init(&bucket, &limit, SPILE_CLOCK_MANUAL));
        json_array_foreach (json_object_get(each, "steps"), step_index, step) {
            set_context("way %d, %s, step %zu", way, text(each, "name"), step_index);
            run_step(way, limiter, &bucket, step);
        }
        spile_limiter_free(limiter);
    }
    json_decref(cases);
}

TEST(bucket_cases_pass_in_memory) {
    for (enum way way = NAMED_CALLS; way <= KEYLESS; way++) {
        run_cases(way, "memory");
    }
}

TEST(bucket_cases_pass_on_a_file) {
    run_cases(NAMED_CALLS, temporary("cases"));
}

TEST(bucket_cases_pass_on_redis) {
    run_cases(NAMED_CALLS, setting("TEST_REDIS_URL"));
}
