// What the calls answer, beyond the shared cases.

#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../check.h"

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static uint32_t left(const spile_limiter *limiter, const char *key) {
    spile_decision decision;
    OK(spile_limiter_peek(limiter, key, strlen(key), 0, nullptr, &decision));
    return decision.remaining;
}

TEST(a_limit_describes_itself) {
    spile_limit parsed = limit_of("30 per Minute", SPILE_DEFAULT_BURST), computed;
    spile_limit_info info;
    OK(spile_limit_describe(&parsed, &info));
    CHECK(info.per_second == 0.5);
    EQUAL(info.burst, 30);
    OK(spile_limit_per_second(0.5, 30, &computed, nullptr));
    CHECK(memcmp(&computed, &parsed, sizeof parsed) == 0);
    computed = limit_of(info.rate, 30);
    CHECK(memcmp(&computed, &parsed, sizeof parsed) == 0);
}

TEST(a_zero_burst_is_the_default_and_deny_all_denies) {
    spile_options options = {.size = sizeof options, .rate = "30/day"};
    spile_limiter *limiter = open_limiter(options);
    EQUAL(left(limiter, "a"), 30);
    spile_limiter_free(limiter);

    options.deny_all = 1;
    limiter = open_limiter(options);
    spile_decision decision;
    OK(spile_limiter_check(limiter, BYTES("a"), 1, nullptr, &decision));
    CHECK(!decision.allowed && decision.retry_after_ns == SPILE_NEVER);
    spile_limiter_free(limiter);
}

TEST(batches_answer_each_key_in_order) {
    spile_limiter *limiter = open_limiter(small_options());
    spile_key keys[] = {{BYTES("a")}, {BYTES("bb")}, {BYTES("a")}};
    spile_decision *decisions = scratch(3 * sizeof *decisions, 0xff);
    OK(spile_limiter_check_many(limiter, keys, 3, 3, nullptr, decisions));
    CHECK(decisions[0].allowed && decisions[1].allowed && !decisions[2].allowed);

    OK(spile_limiter_check_packed(limiter, BYTES("bbabb"), (uint32_t[]){2, 1, 2}, 3, 2, nullptr,
                                  decisions));
    CHECK(decisions[0].allowed && decisions[1].allowed && !decisions[2].allowed);

    spile_stats stats = {.size = sizeof stats};
    OK(spile_limiter_stats(limiter, &stats));
    CHECK(stats.limited == 2 && stats.live == 2 && stats.tracked == 2 && stats.capacity == 1000);
    spile_limiter_free(limiter);
}

TEST(all_or_nothing_names_the_bucket_that_denied) {
    spile_limiter *limiter = open_limiter(small_options());
    spile_limit daily = limit_of("1/day", 1);
    spile_operation both[] = {{BYTES("a"), .tokens = 2},
                              {BYTES("a"), .tokens = 1, .limit = &daily}};
    spile_decision decisions[2];
    size_t denied_by;
    OK(spile_limiter_check_all(limiter, both, 2, decisions, &denied_by));
    CHECK(decisions[0].allowed && decisions[0].remaining == 0 && denied_by == SPILE_NONE);
    OK(spile_limiter_check_all(limiter, both, 2, decisions, &denied_by));
    CHECK(!decisions[0].allowed && decisions[0].retry_after_ns == 86400 * SECOND && denied_by == 1);
    OK(spile_limiter_apply_all(limiter, both, 2, decisions, &denied_by));
    CHECK(decisions[0].allowed && !decisions[1].allowed && denied_by == 1);
    EQUAL(left(limiter, "a"), 3);
    spile_limiter_free(limiter);
}

TEST(waiting_sleeps_until_the_tokens_are_there) {
    spile_options options = small_options();
    options.rate = "100/s";
    spile_limiter *limiter = open_limiter(options);
    spile_decision decision;
    OK(spile_limiter_charge(limiter, BYTES("a"), 5, nullptr, nullptr));
    OK(spile_limiter_wait(limiter, BYTES("a"), 3, 29 * MS, nullptr, &decision));
    CHECK(!decision.allowed);
    uint64_t start = now_ns();
    OK(spile_limiter_wait(limiter, BYTES("a"), 3, SPILE_NEVER, nullptr, &decision));
    CHECK(decision.allowed && now_ns() - start >= 30 * MS);

    spile_limit limit;
    spile_bucket bucket;
    OK(spile_limiter_limit(limiter, &limit));
    OK(spile_bucket_init(&bucket, &limit, SPILE_CLOCK_MANUAL));
    OK(spile_bucket_check(&bucket, 5, &decision));
    start = now_ns();
    OK(spile_bucket_wait(&bucket, 3, SECOND, &decision));
    CHECK(decision.allowed && now_ns() - start >= 30 * MS);
    spile_limiter_free(limiter);
}

TEST(a_successor_inherits_spent_tokens) {
    spile_options options = small_options();
    options.store = temporary("inherited");
    spile_limiter *earlier = open_limiter(options);
    OK(spile_limiter_charge(earlier, BYTES("a"), 4, nullptr, nullptr));
    options.burst = 10;
    spile_limiter *later = open_limiter(options);
    OK(spile_limiter_inherit(later, earlier));
    spile_limiter_free(earlier);
    EQUAL(left(later, "a"), 6);
    spile_limiter_free(later);
}

TEST(a_fork_shares_a_file_and_shared_memory_but_not_private_memory) {
    spile_options private = small_options(), file = private, shared = private;
    file.store = temporary("forked");
    OK(spile_memory_size(shared.capacity, &shared.memory_len, nullptr));
    shared.memory =
        mmap(nullptr, shared.memory_len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    spile_limiter *limiters[] = {open_limiter(private), open_limiter(file), open_limiter(shared)};
    pid_t child = fork();
    if (child == 0) {
        for (size_t i = 0; i < COUNT(limiters); i++) {
            spile_limiter_charge(limiters[i], BYTES("a"), 3, nullptr, nullptr);
            spile_limiter_free(limiters[i]);
        }
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    for (size_t i = 0; i < COUNT(limiters); i++) {
        EQUAL(left(limiters[i], "a"), i == 0 ? 5 : 2);
        spile_limiter_free(limiters[i]);
    }
    munmap(shared.memory, shared.memory_len);
}

struct race {
    spile_limiter *limiter;
    spile_bucket bucket;
    _Atomic unsigned keyed_grants, keyless_grants;
};

static void *run_race(void *argument) {
    struct race *race = argument;
    for (int i = 0; i < 1000; i++) {
        bool allowed;
        spile_limiter_allow(race->limiter, BYTES("a"), &allowed);
        race->keyed_grants += allowed;
        spile_bucket_allow(&race->bucket, &allowed);
        race->keyless_grants += allowed;
    }
    return nullptr;
}

TEST(threads_get_exactly_the_burst_between_them) {
    spile_limit limit = limit_of("1/h", 3000);
    struct race race = {
        .limiter = open_limiter((spile_options){.size = sizeof(spile_options), .limit = &limit})};
    OK(spile_bucket_init(&race.bucket, &limit, SPILE_CLOCK_COARSE));
    pthread_t threads[8];
    for (size_t i = 0; i < COUNT(threads); i++) {
        EQUAL(pthread_create(&threads[i], nullptr, run_race, &race), 0);
    }
    for (size_t i = 0; i < COUNT(threads); i++) {
        pthread_join(threads[i], nullptr);
    }
    EQUAL(race.keyed_grants, 3000);
    EQUAL(race.keyless_grants, 3000);
    spile_limiter_free(race.limiter);
}
