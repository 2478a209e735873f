// Times each operation from C, in a small table and a large one, to compare with a plain check.
// An argument selects the rows whose name contains it.

#include <spile.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { CALLS = 1 << 21, ROUNDS = 5, KEY_ROOM = 16 };

// No bucket empties or refills during a run.
static const char RATE[] = "1/s";
static const uint64_t BURST = 100000000;

static spile_limiter *limiter;
static spile_limit other_limit;
static spile_bucket bucket;
static spile_key keys[CALLS];
static char key_text[CALLS][KEY_ROOM];

static void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "benches/c/operations.c: wrong result: %s\n", what);
        exit(1);
    }
}

// Defines a loop over the keys that counts the calls that `call` allowed.
#define LOOP(name, call)                                                                           \
    static size_t name(void) {                                                                     \
        size_t grants = 0;                                                                         \
        for (const spile_key *key = keys; key < keys + CALLS; key++) {                             \
            spile_decision decision;                                                               \
            grants += (call) == SPILE_OK && decision.allowed;                                      \
        }                                                                                          \
        return grants;                                                                             \
    }

static spile_status check_two_limits(const spile_key *key, spile_decision *decision) {
    spile_operation both[] = {
        {.key = key->data, .key_len = key->len, .tokens = 1},
        {.key = key->data, .key_len = key->len, .tokens = 1, .limit = &other_limit},
    };
    return spile_limiter_check_all(limiter, both, 2, decision, NULL);
}

LOOP(check, spile_limiter_check(limiter, key->data, key->len, 1, NULL, &decision))
LOOP(check_other, spile_limiter_check(limiter, key->data, key->len, 1, &other_limit, &decision))
LOOP(peek, spile_limiter_peek(limiter, key->data, key->len, 1, NULL, &decision))
LOOP(reserve, spile_limiter_reserve(limiter, key->data, key->len, 1, 1000, NULL, &decision))
LOOP(take_up_to, spile_limiter_take_up_to(limiter, key->data, key->len, 2, NULL, &decision))
LOOP(charge, spile_limiter_charge(limiter, key->data, key->len, 1, NULL, &decision))
LOOP(refund, spile_limiter_refund(limiter, key->data, key->len, 1, NULL, &decision))
LOOP(check_all, check_two_limits(key, &decision))
LOOP(check_bucket, spile_bucket_check(&bucket, 1, &decision))

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static int compare(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void time_row(const char *row, const char *work, size_t (*loop)(void)) {
    double ns[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = now_ns();
        size_t grants = loop();
        ns[round] = (now_ns() - start) / CALLS;
        require(grants == CALLS, row);
    }
    qsort(ns, ROUNDS, sizeof *ns, compare);
    printf("%s\t%s\t%.1f\t-\t-\tns\t-\n", row, work, ns[ROUNDS / 2]);
}

// Opens a limiter in which every client that will be drawn is already short of tokens.
static void prepare(uint32_t clients) {
    spile_options options = {.size = sizeof options, .rate = RATE, .burst = BURST};
    require(spile_limiter_new(&options, &limiter, NULL) == SPILE_OK, "opening");
    srandom(1);
    for (size_t i = 0; i < CALLS; i++) {
        uint32_t n = (uint32_t)random() % clients;
        int len =
            snprintf(key_text[i], KEY_ROOM, "10.%u.%u.%u", n >> 16 & 255, n >> 8 & 255, n & 255);
        keys[i] = (spile_key){key_text[i], (size_t)len};
        spile_limiter_charge(limiter, keys[i].data, keys[i].len, 1000, NULL, NULL);
        spile_limiter_charge(limiter, keys[i].data, keys[i].len, 1000, &other_limit, NULL);
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        size_t (*loop)(void);
    } rows[] = {
        {"C check, for comparison", check},
        {"C check with a limit per call", check_other},
        {"C peek", peek},
        {"C reserve", reserve},
        {"C take_up_to", take_up_to},
        {"C charge", charge},
        {"C refund", refund},
        {"C check_all of 2", check_all},
    };
    // Each key has a bucket under both limits, and all of them must fit the default capacity.
    static const struct {
        const char *work;
        uint32_t clients;
    } sizes[] = {{"1,000 keys", 1000}, {"500,000 keys", 500000}};
    const char *wanted = argc > 1 ? argv[1] : "";

    require(spile_limit_parse(RATE, BURST + 1, &other_limit, NULL) == SPILE_OK, "the limit");
    for (size_t size = 0; size < sizeof sizes / sizeof *sizes; size++) {
        prepare(sizes[size].clients);
        for (size_t row = 0; row < sizeof rows / sizeof *rows; row++) {
            if (strstr(rows[row].name, wanted)) {
                time_row(rows[row].name, sizes[size].work, rows[row].loop);
            }
        }
        spile_limiter_free(limiter);
    }
    if (strstr("C bucket check", wanted)) {
        require(spile_bucket_init(&bucket, &other_limit, 0) == SPILE_OK, "the bucket");
        time_row("C bucket check", "no key", check_bucket);
    }
}
