// An argument selects the rows whose name contains it.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench.h"

enum { ROUNDS = 5, KEY_ROOM = 16 };

static const char *filter = "";

void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "benches/c: wrong result: %s\n", what);
        exit(1);
    }
}

const spile_key *draw_keys(uint32_t clients) {
    static spile_key keys[CALLS];
    static char text[CALLS][KEY_ROOM];
    srandom(1);
    for (size_t i = 0; i < CALLS; i++) {
        uint32_t n = (uint32_t)random() % clients;
        int len = snprintf(text[i], KEY_ROOM, "10.%u.%u.%u", n >> 16 & 255, n >> 8 & 255, n & 255);
        keys[i] = (spile_key){text[i], (size_t)len};
    }
    return keys;
}

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static double ns_each(const char *work, size_t count, pass *run) {
    double start = now_ns();
    require(run(count) == count, work);
    return (now_ns() - start) / (double)count;
}

static int compare(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *ns) {
    qsort(ns, ROUNDS, sizeof *ns, compare);
    return ns[ROUNDS / 2];
}

void time_row(const char *work, const char *size, size_t count, pass *ours, pass *plain_check) {
    char name[128];
    snprintf(name, sizeof name, "C %s, %s", work, size);
    if (!strstr(name, filter)) {
        return;
    }
    double our_ns[ROUNDS], plain_ns[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        plain_ns[round] = plain_check ? ns_each(work, count, plain_check) : 0;
        our_ns[round] = ns_each(work, count, ours);
    }
    printf("c-operations\t%s\t", name);
    if (plain_check) {
        printf("%.1f\ta plain check\t%.1f\tns\t-\n", median(our_ns), median(plain_ns));
    } else {
        printf("%.1f\t-\t-\tµs\t-\n", median(our_ns) / 1000);
    }
}

int main(int argc, char **argv) {
    filter = argc > 1 ? argv[1] : "";
    operation_rows();
    upkeep_rows();
}
