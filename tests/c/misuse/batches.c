#include "misuse.h"

static const spile_operation GOOD = {BYTES("a"), .tokens = 1};

// Both decisions of a batch of two read as denials after a call fails.
#define REFUSES_BOTH(cause, call)                                                                  \
    do {                                                                                           \
        spile_decision decisions[2] = {STALE_GRANT, STALE_GRANT};                                  \
        EQUAL(call, SPILE_ERROR_##cause);                                                          \
        CHECK(!decisions[0].allowed && !decisions[1].allowed);                                     \
    } while (0)

static void close_untouched(spile_limiter *limiter) {
    spile_stats stats = {.size = sizeof stats};
    OK(spile_limiter_stats(limiter, &stats));
    EQUAL(stats.tracked, 0);
    spile_limiter_free(limiter);
}

TEST(a_batch_of_keys_that_fails_takes_nothing) {
    spile_limiter *limiter = open_limiter(small_options());
    spile_key keys[] = {{BYTES("a")}, {BYTES("b")}}, null_key[] = {{BYTES("a")}, {nullptr, 1}};
    uint32_t lens[] = {1, 1};
    spile_limit unset = {{0}};
    REFUSES_BOTH(NULL, spile_limiter_check_many(nullptr, keys, 2, 1, nullptr, decisions));
    REFUSES_BOTH(NULL, spile_limiter_check_many(limiter, nullptr, 2, 1, nullptr, decisions));
    REFUSES_BOTH(NULL, spile_limiter_check_many(limiter, null_key, 2, 1, nullptr, decisions));
    REFUSES_BOTH(LIMIT, spile_limiter_check_many(limiter, keys, 2, 1, &unset, decisions));
    FAILS(NULL, spile_limiter_check_many(limiter, keys, 2, 1, nullptr, nullptr));

    REFUSES_BOTH(NULL,
                 spile_limiter_check_packed(nullptr, "ab", 2, lens, 2, 1, nullptr, decisions));
    REFUSES_BOTH(NULL,
                 spile_limiter_check_packed(limiter, nullptr, 2, lens, 2, 1, nullptr, decisions));
    REFUSES_BOTH(NULL,
                 spile_limiter_check_packed(limiter, "ab", 2, nullptr, 2, 1, nullptr, decisions));
    REFUSES_BOTH(LIMIT,
                 spile_limiter_check_packed(limiter, "ab", 2, lens, 2, 1, &unset, decisions));
    REFUSES_BOTH(ARGUMENT, spile_limiter_check_packed(limiter, scratch(1, 0), 1, lens, 2, 1,
                                                      nullptr, decisions));
    REFUSES_BOTH(ARGUMENT,
                 spile_limiter_check_packed(limiter, "abc", 3, lens, 2, 1, nullptr, decisions));
    lens[1] = UINT32_MAX;
    REFUSES_BOTH(ARGUMENT,
                 spile_limiter_check_packed(limiter, "ab", 2, lens, 2, 1, nullptr, decisions));
    lens[1] = 1;
    FAILS(NULL, spile_limiter_check_packed(limiter, "ab", 2, lens, 2, 1, nullptr, nullptr));
    FOR_EACH (len, ABSURD) {
        REFUSES_BOTH(ARGUMENT, spile_limiter_check_packed(limiter, "ab", *len, lens, 2, 1, nullptr,
                                                          decisions));
    }
    close_untouched(limiter);
}

TEST(one_bad_operation_fails_its_batch) {
    spile_limiter *limiter = open_limiter(small_options());
    spile_limit unset = {{0}};
    const struct {
        spile_operation operation;
        spile_status status;
    } faults[] = {
        {{.key = nullptr, .key_len = 1}, SPILE_ERROR_NULL},
        {{.limit = &unset}, SPILE_ERROR_LIMIT},
        {{.action = SPILE_ACTION_UNDO + 1}, SPILE_ERROR_ARGUMENT},
        {{.action = UINT32_MAX}, SPILE_ERROR_ARGUMENT},
        {{.reserved = 1}, SPILE_ERROR_ARGUMENT},
        {{.lineage = scratch(sizeof(spile_lineage), 0)}, SPILE_ERROR_LIMIT},
    };
    FOR_EACH (fault, faults) {
        set_context("fault %td", fault - faults);
        spile_operation both[] = {GOOD, fault->operation};
        spile_decision each[2] = {STALE_GRANT, STALE_GRANT}, all[2] = {STALE_GRANT, STALE_GRANT};
        spile_decision joint = STALE_GRANT;
        size_t denied_by[2] = {SPILE_NONE, SPILE_NONE};
        EQUAL(spile_limiter_apply_each(limiter, both, 2, each), fault->status);
        EQUAL(spile_limiter_apply_all(limiter, both, 2, all, &denied_by[0]), fault->status);
        EQUAL(spile_limiter_check_all(limiter, both, 2, &joint, &denied_by[1]), fault->status);
        CHECK(!each[0].allowed && !each[1].allowed && !all[0].allowed && !all[1].allowed);
        CHECK(!joint.allowed && denied_by[0] == 1 && denied_by[1] == 1);
        spile_decision alone = STALE_GRANT;
        EQUAL(spile_limiter_apply_each(limiter, &fault->operation, 1, &alone), fault->status);
        CHECK(!alone.allowed);
    }
    close_untouched(limiter);
}

TEST(a_batch_of_operations_refuses_null) {
    spile_limiter *limiter = open_limiter(small_options());
    spile_operation both[] = {GOOD, GOOD};
    size_t denied_by;
    REFUSES_BOTH(NULL, spile_limiter_apply_each(nullptr, both, 2, decisions));
    REFUSES_BOTH(NULL, spile_limiter_apply_each(limiter, nullptr, 2, decisions));
    FAILS(NULL, spile_limiter_apply_each(limiter, both, 2, nullptr));
    REFUSES_BOTH(NULL, spile_limiter_apply_all(nullptr, both, 2, decisions, &denied_by));
    REFUSES_BOTH(NULL, spile_limiter_apply_all(limiter, nullptr, 2, decisions, &denied_by));
    REFUSES_BOTH(NULL, spile_limiter_apply_all(limiter, both, 2, decisions, nullptr));
    FAILS(NULL, spile_limiter_apply_all(limiter, both, 2, nullptr, &denied_by));
    REFUSES(NULL, spile_limiter_check_all(nullptr, both, 2, &decision, nullptr));
    REFUSES(NULL, spile_limiter_check_all(limiter, nullptr, 2, &decision, nullptr));
    denied_by = SPILE_NONE;
    FAILS(NULL, spile_limiter_check_all(limiter, both, 2, nullptr, &denied_by));
    CHECK(denied_by != SPILE_NONE);
    close_untouched(limiter);
}

TEST(all_or_nothing_takes_only_checks_and_reservations_and_only_so_many) {
    enum { TOO_MANY = SPILE_MAX_ALL_OR_NOTHING + 1 };
    spile_limiter *limiter = open_limiter(small_options());
    spile_operation *operations = scratch(TOO_MANY * sizeof *operations, 0);
    spile_decision *answers = scratch(TOO_MANY * sizeof *answers, 1);
    size_t denied_by = SPILE_NONE;
    REFUSES(ARGUMENT, spile_limiter_check_all(limiter, operations, TOO_MANY, &decision, nullptr));
    FAILS(ARGUMENT, spile_limiter_apply_all(limiter, operations, TOO_MANY, answers, &denied_by));
    CHECK(denied_by != SPILE_NONE && !answers[0].allowed && !answers[TOO_MANY - 1].allowed);
    OK(spile_limiter_apply_all(limiter, operations + 1, TOO_MANY - 1, answers + 1, &denied_by));
    EQUAL(denied_by, SPILE_NONE);

    spile_operation both[] = {GOOD, GOOD};
    for (both[1].action = SPILE_ACTION_PEEK; both[1].action <= SPILE_ACTION_UNDO;
         both[1].action++) {
        if (both[1].action != SPILE_ACTION_RESERVE) {
            REFUSES(ARGUMENT, spile_limiter_check_all(limiter, both, 2, &decision, nullptr));
        }
    }
    // The sum of these wraps around to zero.
    both[1] = GOOD;
    both[1].tokens = UINT64_MAX;
    OK(spile_limiter_check_all(limiter, both, 2, answers, nullptr));
    CHECK(!answers->allowed);
    both[1] = (spile_operation){"a", SIZE_MAX, .tokens = 1};
    REFUSES(KEY_TOO_LONG, spile_limiter_check_all(limiter, both, 2, &decision, &denied_by));
    EQUAL(denied_by, 1);
    close_untouched(limiter);
}

TEST(an_empty_batch_needs_no_arrays_and_an_absurd_count_reads_none) {
    spile_limiter *limiter = open_limiter(small_options());
    spile_decision joint;
    size_t denied_by;
    OK(spile_limiter_check_many(limiter, nullptr, 0, 1, nullptr, nullptr));
    OK(spile_limiter_check_packed(limiter, nullptr, 0, nullptr, 0, 1, nullptr, nullptr));
    OK(spile_limiter_apply_each(limiter, nullptr, 0, nullptr));
    OK(spile_limiter_apply_all(limiter, nullptr, 0, nullptr, &denied_by));
    OK(spile_limiter_check_all(limiter, nullptr, 0, &joint, nullptr));
    CHECK(joint.allowed && denied_by == SPILE_NONE);

    void *tiny = scratch(8, 0);
    FOR_EACH (count, ABSURD) {
        FAILS(ARGUMENT, spile_limiter_check_many(limiter, tiny, *count, 1, nullptr, tiny));
        FAILS(ARGUMENT,
              spile_limiter_check_packed(limiter, tiny, 8, tiny, *count, 1, nullptr, tiny));
        FAILS(ARGUMENT, spile_limiter_apply_each(limiter, tiny, *count, tiny));
        FAILS(ARGUMENT, spile_limiter_apply_all(limiter, tiny, *count, tiny, &denied_by));
        REFUSES(ARGUMENT, spile_limiter_check_all(limiter, tiny, *count, &decision, nullptr));
    }
    close_untouched(limiter);
}

TEST(a_key_that_is_too_long_is_denied_without_failing_its_batch) {
    spile_limiter *limiter = open_limiter(small_options());
    FOR_EACH (len, ABSURD) {
        spile_key keys[] = {{"a", *len}, {BYTES("a")}};
        spile_decision decisions[2];
        OK(spile_limiter_check_many(limiter, keys, 2, 1, nullptr, decisions));
        CHECK(!decisions[0].allowed && decisions[0].retry_after_ns == SPILE_NEVER);
        CHECK(decisions[1].allowed);
        spile_operation alone = {"a", *len, .tokens = 1};
        OK(spile_limiter_apply_each(limiter, &alone, 1, &decisions[1]));
        CHECK(!decisions[1].allowed && decisions[1].retry_after_ns == SPILE_NEVER);
    }
    spile_limiter_free(limiter);
}

TEST(a_lineage_needs_a_limiter_and_a_limit) {
    spile_limiter *limiter = open_limiter(small_options());
    spile_limit limit = limit_of("1/s", 5);
    spile_lineage *lineage = scratch(sizeof *lineage, 0xa5);
    FAILS(LIMIT, spile_limiter_succeed(limiter, lineage, &limit, lineage));
    FAILS(NULL, spile_limiter_succeed(nullptr, nullptr, &limit, lineage));
    FAILS(NULL, spile_limiter_succeed(limiter, nullptr, nullptr, lineage));
    FAILS(NULL, spile_limiter_succeed(limiter, nullptr, &limit, nullptr));
    FAILS(LIMIT, spile_limiter_succeed(limiter, nullptr, &(spile_limit){{0}}, lineage));

    OK(spile_limiter_succeed(limiter, nullptr, &limit, lineage));
    spile_operation operation = {BYTES("a"), .tokens = 1, .lineage = lineage};
    for (int64_t burst = 10; burst < 100; burst++) {
        spile_decision decision;
        OK(spile_limiter_apply_each(limiter, &operation, 1, &decision));
        EQUAL(decision.remaining, burst == 10 ? 4 : 8);
        limit = limit_of("1/s", burst);
        OK(spile_limiter_succeed(limiter, lineage, &limit, lineage));
    }
    spile_limiter_free(limiter);
}
