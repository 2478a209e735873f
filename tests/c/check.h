// A small test harness for C and C++. A test program takes an argument to select tests by name.

#ifndef CHECK_H
#define CHECK_H

#include <signal.h>
#include <spile.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    [[gnu::constructor]] static void add_##name(void) {                                            \
        add_test(#name, name);                                                                     \
    }                                                                                              \
    static void name(void)

#define CHECK(condition) check_that(condition, #condition, __FILE__, __LINE__)
#define EQUAL(actual, expected)                                                                    \
    check_equal((uint64_t)(actual), (uint64_t)(expected), #actual, __FILE__, __LINE__)
#define CONTAINS(text, part) check_contains(text, part, __FILE__, __LINE__)
#define OK(call) EQUAL(call, SPILE_OK)
#define FAILS(cause, call) EQUAL(call, SPILE_ERROR_##cause)

// A string literal as a pointer and a length.
#define BYTES(literal) literal, sizeof literal - 1
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define MS UINT64_C(1000000)
#define SECOND (1000 * MS)

void add_test(const char *name, void (*test)(void));
void check_that(bool holds, const char *what, const char *file, int line);
void check_equal(uint64_t actual, uint64_t expected, const char *what, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);

// Names what a table-driven test is at, in its failures.
[[gnu::format(printf, 1, 2)]] void set_context(const char *format, ...);

// How many checks have failed so far.
int failures(void);

// Exactly `size` bytes of heap, each set to `fill`, so that an overrun is noticed. They last until
// the test ends.
void *scratch(size_t size, int fill);

// The path of a file in this run's temporary folder. It lasts until the test ends.
const char *temporary(const char *name);

// Writes a file in this run's temporary folder, and returns its path.
const char *write_file(const char *name, const char *text);

// An environment variable that tests/c/test_valgrind.py sets.
const char *setting(const char *name);

spile_limit limit_of(const char *rate, int64_t burst);

// A small limiter on the manual clock: 1 a second, burst 5.
spile_options small_options(void);

// The same on this run's Redis and its clock.
spile_options redis_options(void);

// A call is sure to be left pending only while Redis is stopped.
void signal_redis(int signal);

// A failure to open ends the run. A policy gets the manual clock, and `store` may be NULL.
spile_limiter *open_limiter(spile_options options);
spile_policy *open_policy(const char *toml, const char *store);
spile_queue *open_queue(void);

#ifdef __cplusplus
}
#endif

#endif
