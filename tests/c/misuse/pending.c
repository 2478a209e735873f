// The calls that do not block, on a real Redis.

#include "misuse.h"

static const spile_operation FREE = {BYTES("misuse"), .tokens = 0};
static const char RULES[] =
    "timeout = '60s'\ncapacity = 100\n[default]\nrate = '1/s'\nburst = 1000\n";

static spile_pending *start(const spile_limiter *limiter, const spile_queue *queue) {
    spile_decision decision;
    spile_pending *pending;
    signal_redis(SIGSTOP);
    OK(spile_limiter_start_each(limiter, queue, 0, &FREE, 1, &decision, &pending));
    signal_redis(SIGCONT);
    CHECK(pending != nullptr && !decision.allowed);
    return pending;
}

static spile_pending *start_request(const spile_policy *policy, const spile_queue *queue) {
    spile_verdict verdict;
    spile_pending *pending;
    signal_redis(SIGSTOP);
    OK(spile_policy_start(policy, queue, 0, &(spile_request){.cost = 1}, &verdict, &pending));
    signal_redis(SIGCONT);
    CHECK(pending != nullptr && !verdict.allowed);
    return pending;
}

TEST(a_queue_refuses_null_and_absurd_sizes) {
    spile_queue *queue = open_queue();
    uint64_t *tag = scratch(sizeof *tag, 0);
    int fd = 0;
    spile_queue_free(nullptr);
    spile_pending_cancel(nullptr);
    FAILS(NULL, spile_queue_new(nullptr));
    FAILS(NULL, spile_queue_fd(queue, nullptr));
    FAILS(NULL, spile_queue_fd(nullptr, &fd));
    CHECK(fd == -1);
    EQUAL(spile_queue_ready(nullptr, tag, 1), 0);
    EQUAL(spile_queue_ready(queue, nullptr, 1), 0);
    EQUAL(spile_queue_ready(queue, nullptr, 0), 0);
    FOR_EACH (capacity, ABSURD) {
        EQUAL(spile_queue_ready(queue, tag, *capacity), 0);
    }
    spile_queue_free(queue);
}

static void cannot_start(const spile_limiter *limiter, const spile_queue *queue,
                         const spile_operation *operations, size_t count, spile_status status) {
    spile_decision decisions[] = {STALE_GRANT, STALE_GRANT};
    spile_pending *pending[] = {(void *)decisions, (void *)decisions};
    size_t denied_by = SPILE_NONE;
    EQUAL(
        spile_limiter_start_each(limiter, queue, 0, operations, count, &decisions[0], &pending[0]),
        status);
    EQUAL(spile_limiter_start_all(limiter, queue, 0, operations, count, &decisions[1], &denied_by,
                                  &pending[1]),
          status);
    CHECK(!pending[0] && !pending[1] && denied_by != SPILE_NONE);
    CHECK(count != 1 || (!decisions[0].allowed && !decisions[1].allowed));
}

TEST(a_call_that_cannot_start_leaves_nothing_pending) {
    spile_limiter *limiters[] = {open_limiter(small_options()), open_limiter(redis_options())};
    spile_queue *queue = open_queue();
    cannot_start(nullptr, queue, &FREE, 1, SPILE_ERROR_NULL);
    FOR_EACH (each, limiters) {
        spile_limiter *limiter = *each;
        spile_pending *pending;
        size_t denied_by;
        cannot_start(limiter, nullptr, &FREE, 1, SPILE_ERROR_NULL);
        cannot_start(limiter, queue, nullptr, 1, SPILE_ERROR_NULL);
        FOR_EACH (action, UNKNOWN_ENUMS) {
            cannot_start(limiter, queue, &(spile_operation){.action = *action}, 1,
                         SPILE_ERROR_ARGUMENT);
        }
        FOR_EACH (count, ABSURD) {
            cannot_start(limiter, queue, &FREE, *count, SPILE_ERROR_ARGUMENT);
        }
        REFUSES(NULL, spile_limiter_start_each(limiter, queue, 0, &FREE, 1, &decision, nullptr));
        FAILS(NULL, spile_limiter_start_each(limiter, queue, 0, &FREE, 1, nullptr, &pending));
        REFUSES(NULL, spile_limiter_start_all(limiter, queue, 0, &FREE, 1, &decision, &denied_by,
                                              nullptr));
        REFUSES(NULL,
                spile_limiter_start_all(limiter, queue, 0, &FREE, 1, &decision, nullptr, &pending));
        FAILS(NULL,
              spile_limiter_start_all(limiter, queue, 0, &FREE, 1, nullptr, &denied_by, &pending));

        enum { TOO_MANY = SPILE_MAX_ALL_OR_NOTHING + 1 };
        spile_decision *stale = scratch(TOO_MANY * sizeof *stale, 1);
        FAILS(ARGUMENT,
              spile_limiter_start_all(limiter, queue, 0, scratch(TOO_MANY * sizeof FREE, 0),
                                      TOO_MANY, stale, &denied_by, &pending));
        CHECK(!stale[0].allowed && !stale[TOO_MANY - 1].allowed);

        OK(spile_limiter_start_each(limiter, queue, 0, nullptr, 0, nullptr, &pending));
        CHECK(pending == nullptr);
        OK(spile_limiter_start_all(limiter, queue, 0, nullptr, 0, nullptr, &denied_by, &pending));
        CHECK(pending == nullptr && denied_by == SPILE_NONE);

        spile_decision answer = STALE_GRANT;
        OK(spile_limiter_start_each(limiter, queue, 0,
                                    &(spile_operation){"a", SIZE_MAX, .tokens = 1}, 1, &answer,
                                    &pending));
        CHECK(pending == nullptr && !answer.allowed);
        spile_limiter_free(limiter);
    }
    spile_queue_free(queue);
}

TEST(a_finish_that_fails_still_frees_the_call) {
    spile_limiter *limiter = open_limiter(redis_options()), *local = open_limiter(small_options());
    spile_policy *policy = open_policy(RULES, setting("TEST_REDIS_URL"));
    spile_queue *queue = open_queue();
    REFUSES(NULL, spile_limiter_finish(nullptr, start(limiter, queue), &decision, 1, nullptr));
    REFUSES(NULL, spile_limiter_finish(limiter, nullptr, &decision, 1, nullptr));
    FAILS(NULL, spile_limiter_finish(limiter, start(limiter, queue), nullptr, 1, nullptr));
    FAILS(ARGUMENT, spile_limiter_finish(limiter, start(limiter, queue), nullptr, 0, nullptr));
    FOR_EACH (count, ABSURD) {
        FAILS(ARGUMENT,
              spile_limiter_finish(limiter, start(limiter, queue), scratch(8, 0), *count, nullptr));
    }
    REFUSES(ARGUMENT,
            spile_limiter_finish(limiter, start_request(policy, queue), &decision, 1, nullptr));
    spile_decision misdirected;
    CHECK(spile_limiter_finish(local, start(limiter, queue), &misdirected, 1, nullptr) !=
          SPILE_ERROR_INTERNAL);

    spile_pending *pending;
    const spile_request request = {.cost = 1};
    GIVES_500(SPILE_ERROR_NULL,
              spile_policy_start(policy, nullptr, 0, &request, &verdict, &pending));
    GIVES_500(SPILE_ERROR_NULL, spile_policy_start(policy, queue, 0, &request, &verdict, nullptr));
    FAILS(NULL, spile_policy_start(policy, queue, 0, &request, nullptr, &pending));
    GIVES_500(SPILE_ERROR_NULL,
              spile_policy_finish(nullptr, start_request(policy, queue), &verdict));
    GIVES_500(SPILE_ERROR_NULL, spile_policy_finish(policy, nullptr, &verdict));
    FAILS(NULL, spile_policy_finish(policy, start_request(policy, queue), nullptr));
    GIVES_500(SPILE_ERROR_ARGUMENT, spile_policy_finish(policy, start(limiter, queue), &verdict));
    spile_queue_free(queue);
    spile_policy_free(policy);
    spile_limiter_free(local);
    spile_limiter_free(limiter);
}

TEST(a_call_outlives_its_queue_and_its_limiter) {
    spile_limiter *limiter = open_limiter(redis_options());
    spile_queue *queue = open_queue();
    spile_pending *finished = start(limiter, queue), *cancelled = start(limiter, queue);
    spile_queue_free(queue);
    spile_decision decision;
    OK(spile_limiter_finish(limiter, finished, &decision, 1, nullptr));
    CHECK(decision.allowed && !decision.degraded);
    spile_limiter_free(limiter);
    spile_pending_cancel(cancelled);
}

TEST(combining_decisions_refuses_null_and_absurd_sizes) {
    const spile_decision grant = STALE_GRANT;
    spile_decision joint;
    REFUSES(NULL, spile_decisions_combine(nullptr, 1, SPILE_NONE, &decision));
    FAILS(NULL, spile_decisions_combine(&grant, 1, SPILE_NONE, nullptr));
    FOR_EACH (count, ABSURD) {
        REFUSES(ARGUMENT, spile_decisions_combine(&grant, *count, SPILE_NONE, &decision));
    }
    OK(spile_decisions_combine(&grant, 1, 1, &joint));
    CHECK(!joint.allowed);
    OK(spile_decisions_combine(nullptr, 0, SPILE_NONE, &joint));
    CHECK(joint.allowed);
}
