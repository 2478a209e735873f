// The C side of the rows that have a peer. governor can be timed only from Rust, so
// benches/limiter.rs loads these loops, which call libspile.so as any C program does.
// Each returns how many keys were granted a token.

#include <spile.h>
#include <stdio.h>

enum { BATCH = 32 };

// Returns NULL on failure.
spile_limiter *spile_bench_open(const char *rate, uint64_t burst) {
    spile_options options = {.size = sizeof options, .rate = rate, .burst = burst};
    spile_limiter *limiter;
    spile_error error;
    if (spile_limiter_new(&options, &limiter, &error) != SPILE_OK) {
        fprintf(stderr, "%s\n", error.message);
    }
    return limiter;
}

void spile_bench_close(spile_limiter *limiter) {
    spile_limiter_free(limiter);
}

uint64_t spile_bench_allow(const spile_limiter *limiter, const spile_key *keys, size_t count) {
    uint64_t grants = 0;
    for (size_t i = 0; i < count; i++) {
        bool allowed;
        spile_limiter_allow(limiter, keys[i].data, keys[i].len, &allowed);
        grants += allowed;
    }
    return grants;
}

uint64_t spile_bench_check(const spile_limiter *limiter, const spile_key *keys, size_t count) {
    uint64_t grants = 0;
    for (size_t i = 0; i < count; i++) {
        spile_decision decision;
        spile_limiter_check(limiter, keys[i].data, keys[i].len, 1, nullptr, &decision);
        grants += decision.allowed;
    }
    return grants;
}

// The floor of spile_bench_check.
uint64_t spile_bench_bare(const void *table, const spile_key *keys, size_t count,
                          void (*decide)(const void *, const char *, size_t, spile_decision *)) {
    uint64_t grants = 0;
    spile_decision decision = {};
    for (size_t i = 0; i < count; i++) {
        decide(table, keys[i].data, keys[i].len, &decision);
        grants += decision.allowed;
    }
    return grants;
}

uint64_t spile_bench_check_many(const spile_limiter *limiter, const spile_key *keys, size_t count) {
    uint64_t grants = 0;
    for (size_t done = 0; done < count; done += BATCH) {
        size_t batch = count - done < BATCH ? count - done : BATCH;
        spile_decision decisions[BATCH];
        spile_limiter_check_many(limiter, keys + done, batch, 1, nullptr, decisions);
        for (size_t i = 0; i < batch; i++) {
            grants += decisions[i].allowed;
        }
    }
    return grants;
}
