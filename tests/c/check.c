#include "check.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_TESTS = 256, MOST_BLOCKS = 4096, PATH_ROOM = 4096, PATIENCE_MS = 60000 };

static struct {
    const char *name;
    void (*run)(void);
} tests[MOST_TESTS];
static void *blocks[MOST_BLOCKS];
static size_t test_count, block_count;
static char context[256];
static int failure_count;

static void insist(bool holds, const char *complaint) {
    if (!holds) {
        fprintf(stderr, "cannot go on: %s\n", complaint);
        exit(2);
    }
}

static bool status_has(pid_t process, const char *line) {
    char path[64], status[8192];
    snprintf(path, sizeof path, "/proc/%d/status", process);
    FILE *file = fopen(path, "r");
    insist(file, path);
    status[fread(status, 1, sizeof status - 1, file)] = '\0';
    fclose(file);
    return strstr(status, line);
}

static void wait_for_status(pid_t process, const char *line) {
    for (int waited_ms = 0; !status_has(process, line); waited_ms++) {
        insist(waited_ms < PATIENCE_MS, line);
        usleep(1000);
    }
}

void add_test(const char *name, void (*test)(void)) {
    insist(test_count < MOST_TESTS, "too many tests");
    tests[test_count].name = name;
    tests[test_count++].run = test;
}

static bool fails(bool holds, const char *file, int line) {
    if (!holds) {
        failure_count++;
        fprintf(stderr, "%s:%d (%s): ", file, line, context);
    }
    return !holds;
}

void check_that(bool holds, const char *what, const char *file, int line) {
    if (fails(holds, file, line)) {
        fprintf(stderr, "%s is false\n", what);
    }
}

void check_equal(uint64_t actual, uint64_t expected, const char *what, const char *file, int line) {
    if (fails(actual == expected, file, line)) {
        fprintf(stderr, "%s is %" PRIu64 ", not %" PRIu64 "\n", what, actual, expected);
    }
}

void check_contains(const char *text, const char *part, const char *file, int line) {
    if (fails(strstr(text, part), file, line)) {
        fprintf(stderr, "\"%s\" lacks \"%s\"\n", text, part);
    }
}

void set_context(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
}

int failures(void) {
    return failure_count;
}

void *scratch(size_t size, int fill) {
    void *block = malloc(size);
    insist(block && block_count < MOST_BLOCKS, "no more scratch memory");
    return blocks[block_count++] = memset(block, fill, size);
}

const char *setting(const char *name) {
    const char *value = getenv(name);
    insist(value, name);
    return value;
}

const char *temporary(const char *name) {
    char *path = scratch(PATH_ROOM, 0);
    snprintf(path, PATH_ROOM, "%s/%s", setting("TEST_FOLDER"), name);
    return path;
}

const char *write_file(const char *name, const char *text) {
    const char *path = temporary(name);
    FILE *file = fopen(path, "w");
    insist(file && fputs(text, file) >= 0 && fclose(file) == 0, path);
    return path;
}

spile_limit limit_of(const char *rate, int64_t burst) {
    spile_limit limit;
    spile_error error;
    insist(spile_limit_parse(rate, burst, &limit, &error) == SPILE_OK, error.message);
    return limit;
}

spile_options small_options(void) {
    return (spile_options){.size = sizeof(spile_options),
                           .rate = "1/s",
                           .burst = 5,
                           .capacity = 1000,
                           .clock = SPILE_CLOCK_MANUAL};
}

spile_limiter *open_limiter(spile_options options) {
    spile_limiter *limiter;
    spile_error error;
    insist(spile_limiter_new(&options, &limiter, &error) == SPILE_OK, error.message);
    return limiter;
}

spile_options redis_options(void) {
    spile_options options = small_options();
    options.store = setting("TEST_REDIS_URL");
    options.timeout_ns = 60 * SECOND;
    options.clock = SPILE_CLOCK_PRECISE;
    return options;
}

void signal_redis(int signal) {
    pid_t redis = (pid_t)atoi(setting("TEST_REDIS_PID"));
    EQUAL(kill(redis, signal), 0);
    if (signal == SIGSTOP) {
        wait_for_status(redis, "State:\tT");
    }
}

spile_policy *open_policy(const char *toml, const char *store) {
    spile_policy_options options = {
        .size = sizeof options, .store = store, .clock = SPILE_CLOCK_MANUAL};
    spile_policy *policy;
    spile_error error;
    spile_status status =
        spile_policy_parse(toml, strlen(toml), SPILE_FORMAT_TOML, &options, &policy, &error);
    insist(status == SPILE_OK, error.message);
    return policy;
}

spile_queue *open_queue(void) {
    spile_queue *queue;
    insist(spile_queue_new(&queue) == SPILE_OK, "no queue");
    return queue;
}

int main(int argc, char **argv) {
    size_t ran = 0;
    for (size_t i = 0; i < test_count; i++) {
        if (argc > 1 && !strstr(tests[i].name, argv[1])) {
            continue;
        }
        set_context("%s", tests[i].name);
        tests[i].run();
        // A store's threads end a little after its limiter. To a child of the next test, what they
        // still held would look leaked.
        wait_for_status(getpid(), "Threads:\t1\n");
        ran++;
        while (block_count > 0) {
            free(blocks[--block_count]);
        }
    }
    printf("%zu tests, %d failed checks\n", ran, failure_count);
    return ran == 0 || failure_count != 0;
}
