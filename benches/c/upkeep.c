// The calls that are not made for each request, at the usual size and ten times that.

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench.h"

static spile_options options = {.size = sizeof options, .rate = "1/h", .burst = 5};
static spile_limiter *limiter;
static spile_policy *policy;
static char table_path[64], policy_path[64];

// Defines a pass that counts how often `is_right`.
#define PASS(name, is_right)                                                                       \
    static size_t name(size_t count) {                                                             \
        size_t right = 0;                                                                          \
        for (size_t i = 0; i < count; i++) {                                                       \
            right += is_right;                                                                     \
        }                                                                                          \
        return right;                                                                              \
    }

static bool opens(const char *store) {
    spile_limiter *opened;
    options.store = store;
    spile_status status = spile_limiter_new(&options, &opened, nullptr);
    spile_limiter_free(opened);
    return status == SPILE_OK;
}

static bool has_live_buckets(void) {
    spile_stats stats = {.size = sizeof stats};
    return spile_limiter_stats(limiter, &stats) == SPILE_OK && stats.live > 0;
}

static bool sets_burst(size_t burst) {
    spile_limit limit;
    spile_limit_parse(options.rate, (int64_t)burst, &limit, nullptr);
    return spile_limiter_set_limit(limiter, &limit) == SPILE_OK;
}

PASS(open_memory, opens("memory"))
PASS(create_file, opens(table_path) && unlink(table_path) == 0)
PASS(open_file, opens(table_path))
PASS(read_stats, has_live_buckets())
PASS(set_limit, sets_burst(i + 1))
PASS(reload, spile_policy_reload(policy, nullptr) == SPILE_OK)

static void table_rows(const char *size, uint32_t capacity) {
    options.capacity = capacity;
    time_row("opening and freeing a memory table", size, 1, open_memory, nullptr);
    time_row("creating and removing a table file", size, 1, create_file, nullptr);
    options.store = table_path;
    require(spile_limiter_new(&options, &limiter, nullptr) == SPILE_OK, "opening");
    const spile_key *keys = draw_keys(capacity);
    for (const spile_key *key = keys; key < keys + CALLS; key++) {
        spile_limiter_charge(limiter, key->data, key->len, 1, nullptr, nullptr);
    }
    time_row("opening and freeing a table file in use", size, 1, open_file, nullptr);
    time_row("stats", size, 1, read_stats, nullptr);
    time_row("set_limit", size, 100, set_limit, nullptr);
    spile_limiter_free(limiter);
    unlink(table_path);
}

static void reload_row(const char *size, int routes) {
    FILE *file = fopen(policy_path, "w");
    require(file, policy_path);
    fputs("store = 'memory'\n", file);
    for (int route = 0; route < routes; route++) {
        fprintf(file, "[[route]]\npath = '/api/service%d/*'\nrate = '10/s'\n", route);
    }
    fclose(file);
    require(spile_policy_load(policy_path, nullptr, &policy, nullptr) == SPILE_OK, "the policy");
    time_row("policy reload", size, 5, reload, nullptr);
    spile_policy_free(policy);
    unlink(policy_path);
}

void upkeep_rows(void) {
    char folder[] = "/dev/shm/spile-bench-XXXXXX";
    require(mkdtemp(folder), "a temporary folder");
    snprintf(table_path, sizeof table_path, "%s/table", folder);
    snprintf(policy_path, sizeof policy_path, "%s/spile.toml", folder);
    table_rows("capacity 1,000,000", 1000000);
    table_rows("capacity 10,000,000", 10000000);
    reload_row("100 routes", 100);
    reload_row("1,000 routes", 1000);
    rmdir(folder);
}
