#include <stddef.h>
#include <unistd.h>

#include "misuse.h"

static void cannot_open(const spile_options *options, spile_status status, const char *message) {
    spile_error error = {""};
    spile_limiter *limiter = (spile_limiter *)&error;
    EQUAL(spile_limiter_new(options, &limiter, &error), status);
    CONTAINS(error.message, message);
    CHECK(limiter == nullptr);
}

// Good options, but for one field.
#define REJECTS(field, value, cause, message)                                                      \
    do {                                                                                           \
        spile_options changed = small_options();                                                   \
        changed.field = value;                                                                     \
        cannot_open(&changed, SPILE_ERROR_##cause, message);                                       \
    } while (0)

TEST(a_bad_option_is_named) {
    spile_options options = small_options();
    spile_limit limit = limit_of("1/s", 1);
    cannot_open(nullptr, SPILE_ERROR_NULL, "NULL");
    FAILS(NULL, spile_limiter_new(&options, nullptr, nullptr));
    REJECTS(rate, nullptr, ARGUMENT, "rate");
    REJECTS(rate, "quick", LIMIT, "quick");
    REJECTS(burst, UINT64_MAX, LIMIT, "18446744073709551615");
    REJECTS(limit, &limit, ARGUMENT, "both");
    REJECTS(store, "", ARGUMENT, "empty");
    REJECTS(store, temporary("no/such/folder"), STORE, "no/such/folder");
    REJECTS(store, write_file("foreign", "not a table"), STORE, "foreign");
    REJECTS(name, "\xff", ARGUMENT, "name");
    REJECTS(name, memset(scratch(SPILE_MAX_KEY_LEN + 2, 0), 'n', SPILE_MAX_KEY_LEN + 1), ARGUMENT,
            "name");
    REJECTS(group, "\xff", ARGUMENT, "group");
    REJECTS(timeout_ns, UINT64_MAX, ARGUMENT, "timeout");
    REJECTS(memory_len, 1 << 20, ARGUMENT, "memory");
    REJECTS(memory, scratch(1, 0), STORE, "too small");
    FOR_EACH (size, ABSURD) {
        REJECTS(capacity, *size, ARGUMENT, "capacity");
    }
    FOR_EACH (value, UNKNOWN_ENUMS) {
        REJECTS(clock, *value, ARGUMENT, "clock");
        REJECTS(when_full, *value, ARGUMENT, "when_full");
        REJECTS(on_store_error, *value, ARGUMENT, "on_store_error");
    }
    FOR_EACH (size, BAD_STRUCT_SIZES) {
        REJECTS(size, *size, ARGUMENT, "sizeof");
    }
    cannot_open(&(spile_options){.size = sizeof options, .limit = &(spile_limit){{0}}},
                SPILE_ERROR_LIMIT, "limit");
}

TEST(options_of_an_older_or_newer_header_are_read_as_far_as_they_go) {
    spile_options options = small_options();
    cannot_open(resized(&options, sizeof options.size), SPILE_ERROR_ARGUMENT, "rate");
    for (size_t size = offsetof(spile_options, burst); size <= sizeof options + 64; size += 8) {
        spile_limiter *limiter;
        spile_decision decision;
        OK(spile_limiter_new(resized(&options, size), &limiter, nullptr));
        OK(spile_limiter_peek(limiter, BYTES("a"), 0, nullptr, &decision));
        EQUAL(decision.remaining, size > offsetof(spile_options, burst) ? 5 : 1);
        spile_limiter_free(limiter);
    }
    char *newer = resized(&options, sizeof options + 8);
    newer[sizeof options + 7] = 1;
    cannot_open((spile_options *)newer, SPILE_ERROR_ARGUMENT, "too old");
}

TEST(stats_of_an_older_or_newer_header_are_written_as_far_as_they_go) {
    spile_limiter *limiter = open_limiter(small_options());
    spile_stats whole = {.size = sizeof whole};
    OK(spile_limiter_charge(limiter, BYTES("a"), 1, nullptr, nullptr));
    OK(spile_limiter_stats(limiter, &whole));
    for (size_t size = sizeof whole.size; size <= sizeof whole + 64; size += 8) {
        size_t *stats = scratch(size, 0xff);
        *stats = size;
        OK(spile_limiter_stats(limiter, (spile_stats *)stats));
        CHECK(memcmp(stats, resized(&whole, size), size) == 0);
    }
    FOR_EACH (size, BAD_STRUCT_SIZES) {
        FAILS(ARGUMENT, spile_limiter_stats(limiter, &(spile_stats){.size = *size}));
    }
    spile_limiter_free(limiter);
}

TEST(callers_memory_of_the_stated_size_is_enough_at_any_alignment) {
    spile_options options = small_options();
    options.capacity = 1;
    OK(spile_memory_size(options.capacity, &options.memory_len, nullptr));
    for (size_t skew = 0; skew <= 128; skew += skew == 64 ? 9 : 8) {
        options.memory = (char *)scratch(skew + options.memory_len, 0) + skew;
        spile_limiter *limiter = open_limiter(options);
        for (uint32_t key = 0; key < 200; key++) {
            bool allowed;
            OK(spile_limiter_allow(limiter, (const char *)&key, sizeof key, &allowed));
            CHECK(allowed);
        }
        spile_limiter_free(limiter);
    }
    options.memory = scratch(options.memory_len, 0xa5);
    cannot_open(&options, SPILE_ERROR_STORE, "memory");
    options.memory = scratch(100, 0);
    options.memory_len = 100;
    cannot_open(&options, SPILE_ERROR_STORE, "too small");
}

TEST(memory_size_refuses_null_and_absurd_capacities) {
    size_t len, default_len;
    FAILS(NULL, spile_memory_size(1, nullptr, nullptr));
    FOR_EACH (capacity, ABSURD) {
        FAILS(ARGUMENT, spile_memory_size(*capacity, &len, nullptr));
    }
    OK(spile_memory_size(0, &default_len, nullptr));
    OK(spile_memory_size(1000000, &len, nullptr));
    EQUAL(default_len, len);
}

TEST(calls_on_a_whole_limiter_refuse_null_and_bad_values) {
    spile_options options = small_options();
    spile_limiter *limiter = open_limiter(options);
    spile_limit limit = limit_of("1/s", 1);
    spile_error error;
    spile_limiter_free(nullptr);
    CHECK(!spile_limiter_is_remote(nullptr) && !spile_limiter_is_remote(limiter));
    EQUAL(spile_limiter_now_ns(nullptr), 0);
    FAILS(NULL, spile_limiter_set_limit(nullptr, &limit));
    FAILS(NULL, spile_limiter_set_limit(limiter, nullptr));
    FAILS(LIMIT, spile_limiter_set_limit(limiter, &(spile_limit){{0}}));
    FAILS(NULL, spile_limiter_limit(nullptr, &limit));
    FAILS(NULL, spile_limiter_limit(limiter, nullptr));
    FAILS(NULL, spile_limiter_inherit(nullptr, limiter));
    FAILS(NULL, spile_limiter_inherit(limiter, nullptr));
    OK(spile_limiter_inherit(limiter, limiter));
    FAILS(NULL, spile_limiter_last_error(nullptr, &error));
    OK(spile_limiter_last_error(limiter, nullptr));
    FAILS(NULL, spile_limiter_stats(nullptr, &(spile_stats){.size = sizeof(spile_stats)}));
    FAILS(NULL, spile_limiter_stats(limiter, nullptr));
    FAILS(NULL, spile_limiter_set_time(nullptr, 0, nullptr));
    FAILS(ARGUMENT, spile_limiter_set_time(limiter, UINT64_MAX, &error));
    CONTAINS(error.message, "18446744073709551615");
    spile_limiter_free(limiter);

    options.clock = SPILE_CLOCK_PRECISE;
    options.idle_timeout_ns = UINT64_MAX;
    limiter = open_limiter(options);
    FAILS(ARGUMENT, spile_limiter_set_time(limiter, 0, &error));
    CONTAINS(error.message, "manual");
    OK(spile_limiter_stats(limiter, &(spile_stats){.size = sizeof(spile_stats)}));
    spile_limiter_free(limiter);
}

TEST(only_an_unused_table_is_removed) {
    spile_options options = small_options();
    options.store = temporary("unused");
    options.clock = SPILE_CLOCK_PRECISE;
    spile_limiter *limiter = open_limiter(options);
    bool removed = true;
    FAILS(NULL, spile_remove_if_unused(nullptr, &removed, nullptr));
    CHECK(!removed);
    OK(spile_remove_if_unused(options.store, &removed, nullptr));
    CHECK(!removed);
    spile_limiter_free(limiter);
    FAILS(NULL, spile_remove_if_unused(options.store, nullptr, nullptr));
    OK(spile_remove_if_unused(options.store, &removed, nullptr));
    CHECK(removed && access(options.store, F_OK) != 0);

    const char *foreign = write_file("kept", "not a table");
    spile_remove_if_unused(foreign, &removed, nullptr);
    CHECK(!removed && access(foreign, F_OK) == 0);
}
