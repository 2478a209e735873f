// What `make demo` runs: one client meets its limit, and then a million clients use every core.

#define _GNU_SOURCE
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <spile.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CLIENTS = 1000000, CHECKS_PER_THREAD = 5000000 };

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static spile_limiter *open_limiter(void) {
    spile_options options = {.size = sizeof options, .rate = "2/s", .burst = 5};
    spile_limiter *limiter;
    spile_error error;
    if (spile_limiter_new(&options, &limiter, &error) != SPILE_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
    return limiter;
}

static void one_client(void) {
    spile_limiter *limiter = open_limiter();
    double start = seconds();
    puts("One client, with a burst of 5 at 2 a second:");
    for (int request = 1; request <= 9; request++) {
        spile_decision decision;
        spile_limiter_check(limiter, "alice", 5, 1, nullptr, &decision);
        printf("  %.2f s  request %d  ", seconds() - start, request);
        if (decision.allowed) {
            printf("allowed, %" PRIu32 " left\n", decision.remaining);
        } else {
            printf("denied, retry in %.2f s\n", (double)decision.retry_after_ns / 1e9);
            nanosleep(&(struct timespec){.tv_nsec = (long)decision.retry_after_ns}, nullptr);
        }
    }
    spile_limiter_free(limiter);
}

struct worker {
    pthread_t thread;
    spile_limiter *limiter;
    uint64_t seed, allowed;
};

static void *check_random_clients(void *argument) {
    struct worker *worker = argument;
    uint64_t random = worker->seed, granted = 0;
    for (int i = 0; i < CHECKS_PER_THREAD; i++) {
        random = random * 6364136223846793005u + 1442695040888963407u;
        uint32_t address = (uint32_t)(random >> 32) % CLIENTS;
        bool allowed;
        spile_limiter_allow(worker->limiter, (const char *)&address, sizeof address, &allowed);
        granted += allowed;
    }
    worker->allowed = granted;
    return nullptr;
}

static void many_clients(void) {
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    struct worker workers[count];
    spile_limiter *limiter = open_limiter();

    double start = seconds();
    for (int i = 0; i < count; i++) {
        workers[i] = (struct worker){.limiter = limiter, .seed = (uint64_t)i};
        if (pthread_create(&workers[i].thread, nullptr, check_random_clients, &workers[i]) != 0) {
            fputs("cannot start a thread\n", stderr);
            exit(1);
        }
    }
    uint64_t checks = (uint64_t)count * CHECKS_PER_THREAD, allowed = 0;
    for (int i = 0; i < count; i++) {
        pthread_join(workers[i].thread, nullptr);
        allowed += workers[i].allowed;
    }
    double elapsed = seconds() - start;

    spile_stats stats = {.size = sizeof stats};
    spile_limiter_stats(limiter, &stats);
    printf("\nA million clients at random under the same limit, on %d cores:\n", count);
    printf("  %" PRIu64 " checks in %.2f s: %" PRIu64 " allowed, %" PRIu64 " denied\n", checks,
           elapsed, allowed, stats.limited);
    printf("  %.1f million checks a second\n", (double)checks / elapsed / 1e6);
    spile_limiter_free(limiter);
}

int main(void) {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    one_client();
    many_clients();
}
