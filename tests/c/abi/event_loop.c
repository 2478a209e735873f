// An event loop that polls one descriptor for its calls to a real Redis.

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

#include "../check.h"

enum { CALLS = 40, BURST = 50, PATIENCE_MS = 60000 };

static spile_limiter *open_remote(const char *name, uint64_t timeout_ns) {
    spile_options options = redis_options();
    options.name = name;
    options.rate = "1/h";
    options.burst = BURST;
    options.timeout_ns = timeout_ns;
    options.on_store_error = SPILE_ON_STORE_ERROR_DENY;
    return open_limiter(options);
}

static bool is_readable(const spile_queue *queue, int wait_ms) {
    struct pollfd watched = {.events = POLLIN};
    OK(spile_queue_fd(queue, &watched.fd));
    return poll(&watched, 1, wait_ms) == 1;
}

static spile_pending *start(const spile_limiter *limiter, const spile_queue *queue, uint64_t tag,
                            spile_decision *decision) {
    spile_pending *pending;
    OK(spile_limiter_start_each(limiter, queue, tag, &(spile_operation){BYTES("a"), .tokens = 1}, 1,
                                decision, &pending));
    return pending;
}

// Has CALLS checks under way at once, and returns how many were allowed.
static int run_loop(const spile_limiter *limiter, const spile_queue *queue) {
    spile_pending *calls[CALLS];
    spile_decision decision;
    int waiting = 0, grants = 0;
    for (uint64_t tag = 0; tag < CALLS; tag++) {
        calls[tag] = start(limiter, queue, tag, &decision);
        waiting += calls[tag] != nullptr;
        grants += decision.allowed;
    }
    while (waiting > 0 && is_readable(queue, PATIENCE_MS)) {
        uint64_t tags[8];
        size_t count = spile_queue_ready(queue, tags, COUNT(tags));
        for (size_t i = 0; i < count; i++, waiting--) {
            OK(spile_limiter_finish(limiter, calls[tags[i]], &decision, 1, nullptr));
            calls[tags[i]] = nullptr;
            CHECK(!decision.degraded);
            grants += decision.allowed;
        }
    }
    CHECK(waiting == 0 && !is_readable(queue, 0));
    return grants;
}

// The child lacks the store's threads, so what they owned would count as leaked.
static pid_t fork_beside_threads(void) {
    pid_t child = fork();
    if (child == 0) {
        VALGRIND_CLO_CHANGE("--leak-check=no");
    }
    return child;
}

TEST(one_descriptor_serves_many_calls) {
    spile_limiter *limiter = open_remote("loop", 60 * SECOND);
    spile_queue *queue = open_queue();
    CHECK(spile_limiter_is_remote(limiter));
    EQUAL(run_loop(limiter, queue), CALLS);
    EQUAL(run_loop(limiter, queue), BURST - CALLS);
    spile_queue_free(queue);
    spile_limiter_free(limiter);
}

TEST(a_stopped_server_blocks_nothing_and_a_cancelled_call_is_not_reported) {
    spile_limiter *patient = open_remote("stopped", 60 * SECOND),
                  *hasty = open_remote("hasty", 50 * MS);
    spile_queue *queue = open_queue();
    spile_decision decision;
    uint64_t tags[3] = {};
    signal_redis(SIGSTOP);
    spile_pending_cancel(start(patient, queue, 1, &decision));
    spile_pending *slow = start(patient, queue, 2, &decision);
    spile_pending *late = start(hasty, queue, 3, &decision);
    // On a loaded machine its deadline can pass before it has started.
    if (late) {
        CHECK(is_readable(queue, PATIENCE_MS));
        CHECK(spile_queue_ready(queue, tags, 3) == 1 && tags[0] == 3);
        OK(spile_limiter_finish(hasty, late, &decision, 1, nullptr));
    }
    CHECK(decision.degraded && !decision.allowed);
    FAILS(STORE, spile_limiter_last_error(hasty, nullptr));

    signal_redis(SIGCONT);
    CHECK(is_readable(queue, PATIENCE_MS));
    CHECK(spile_queue_ready(queue, tags, 3) == 1 && tags[0] == 2);
    OK(spile_limiter_finish(patient, slow, &decision, 1, nullptr));
    CHECK(decision.allowed && !decision.degraded);
    spile_queue_free(queue);
    spile_limiter_free(hasty);
    spile_limiter_free(patient);
}

TEST(parent_and_child_each_run_their_own_loop_after_a_fork) {
    spile_limiter *limiter = open_remote("fork", 60 * SECOND);
    spile_queue *queue = open_queue();
    spile_decision decision;
    signal_redis(SIGSTOP);
    spile_pending *before = start(limiter, queue, CALLS, &decision);
    signal_redis(SIGCONT);
    CHECK(is_readable(queue, PATIENCE_MS));

    int failed_before = failures(), status;
    pid_t child = fork_beside_threads();
    if (child == 0) {
        CHECK(!is_readable(queue, 0));
        spile_pending_cancel(before);
        int grants = run_loop(limiter, queue);
        spile_queue_free(queue);
        spile_limiter_free(limiter);
        _exit(failures() == failed_before ? grants : 255);
    }
    uint64_t tag;
    CHECK(spile_queue_ready(queue, &tag, 1) == 1 && tag == CALLS);
    OK(spile_limiter_finish(limiter, before, &decision, 1, nullptr));
    int grants = decision.allowed + run_loop(limiter, queue);
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    EQUAL(grants + WEXITSTATUS(status), BURST);
    spile_queue_free(queue);
    spile_limiter_free(limiter);
}

TEST(a_child_that_finishes_its_parents_call_is_not_left_waiting) {
    spile_limiter *limiter = open_remote("inherited call", 60 * SECOND);
    spile_queue *queue = open_queue();
    spile_decision decision;
    signal_redis(SIGSTOP);
    spile_pending *pending = start(limiter, queue, 0, &decision);
    pid_t child = fork_beside_threads();
    if (child == 0) {
        alarm(30);
        spile_limiter_finish(limiter, pending, &decision, 1, nullptr);
        _exit(decision.allowed);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    EQUAL(status, 0);
    signal_redis(SIGCONT);
    OK(spile_limiter_finish(limiter, pending, &decision, 1, nullptr));
    CHECK(decision.allowed && decision.remaining == BURST - 1);
    spile_queue_free(queue);
    spile_limiter_free(limiter);
}
