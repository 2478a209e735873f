// Opening a policy and changing it.

#include <stddef.h>

#include "misuse.h"

static const char RULES[] =
    "store = 'memory'\ncapacity = 100\n[default]\nrate = '1/s'\nkey = 'user'\n";

static void cannot_parse(const char *text, size_t len, uint32_t format,
                         const spile_policy_options *options, spile_status status,
                         const char *message) {
    spile_error error = {""};
    spile_policy *policy = (spile_policy *)&error;
    EQUAL(spile_policy_parse(text, len, format, options, &policy, &error), status);
    CONTAINS(error.message, message);
    CHECK(policy == nullptr);
}

#define REJECTS(field, value, message)                                                             \
    do {                                                                                           \
        spile_policy_options changed = {.size = sizeof changed};                                   \
        changed.field = value;                                                                     \
        cannot_parse(BYTES(RULES), SPILE_FORMAT_TOML, &changed, SPILE_ERROR_ARGUMENT, message);    \
    } while (0)

TEST(a_bad_policy_or_policy_option_is_named) {
    spile_policy *policy;
    FAILS(NULL, spile_policy_parse(BYTES(RULES), SPILE_FORMAT_TOML, nullptr, nullptr, nullptr));
    FAILS(NULL, spile_policy_load(nullptr, nullptr, &policy, nullptr));
    FAILS(NULL, spile_policy_load(write_file("good.toml", RULES), nullptr, nullptr, nullptr));
    FAILS(POLICY, spile_policy_load("", nullptr, &policy, nullptr));
    FAILS(POLICY, spile_policy_load(setting("TEST_FOLDER"), nullptr, &policy, nullptr));
    cannot_parse(nullptr, 1, SPILE_FORMAT_TOML, nullptr, SPILE_ERROR_NULL, "NULL");
    cannot_parse(nullptr, 0, SPILE_FORMAT_TOML, nullptr, SPILE_ERROR_POLICY, "store");
    cannot_parse(nullptr, 0, SPILE_FORMAT_JSON, nullptr, SPILE_ERROR_POLICY, "");
    cannot_parse(BYTES("\xff"), SPILE_FORMAT_TOML, nullptr, SPILE_ERROR_POLICY, "UTF-8");
    cannot_parse(BYTES("\n\0"), SPILE_FORMAT_TOML, nullptr, SPILE_ERROR_POLICY, "line 2");
    FOR_EACH (len, ABSURD) {
        cannot_parse(RULES, *len, SPILE_FORMAT_TOML, nullptr, SPILE_ERROR_ARGUMENT, "range");
    }
    FOR_EACH (value, UNKNOWN_ENUMS) {
        cannot_parse(BYTES(RULES), *value, nullptr, SPILE_ERROR_ARGUMENT, "format");
        REJECTS(enabled, *value, "enabled");
        REJECTS(clock, *value, "clock");
    }
    FOR_EACH (size, BAD_STRUCT_SIZES) {
        REJECTS(size, *size, "sizeof");
    }
    REJECTS(capacity, UINT64_MAX, "capacity");
    REJECTS(reserved, 1, "reserved");
    REJECTS(store, "\xff", "store");
}

TEST(policy_options_of_an_older_or_newer_header_are_read_as_far_as_they_go) {
    spile_policy_options options = {.size = sizeof options, .capacity = 7};
    const char *path = write_file("sized.toml", RULES);
    for (size_t size = sizeof options.size; size <= sizeof options + 64; size += 8) {
        spile_policy *policy;
        spile_stats stats = {.size = sizeof stats};
        OK(spile_policy_load(path, resized(&options, size), &policy, nullptr));
        OK(spile_limiter_stats(spile_policy_limiter(policy), &stats));
        EQUAL(stats.capacity, size > offsetof(spile_policy_options, capacity) ? 7 : 100);
        spile_policy_free(policy);
    }
    char *newer = resized(&options, sizeof options + 8);
    newer[sizeof options] = 1;
    cannot_parse(BYTES(RULES), SPILE_FORMAT_TOML, (void *)newer, SPILE_ERROR_ARGUMENT, "too old");
}

TEST(calls_on_a_whole_policy_refuse_null_and_bad_values) {
    spile_policy *policy = open_policy(RULES, nullptr);
    spile_needs *needs = scratch(sizeof *needs, 0xff);
    spile_error error;
    spile_policy_free(nullptr);
    CHECK(spile_policy_limiter(nullptr) == nullptr);
    CHECK(!spile_policy_take_warning(nullptr, &error) &&
          !spile_policy_take_warning(policy, nullptr));
    FAILS(NULL, spile_policy_needs(nullptr, needs));
    FAILS(NULL, spile_policy_needs(policy, nullptr));
    FAILS(NULL, spile_policy_reload(nullptr, nullptr));
    FAILS(POLICY, spile_policy_reload(policy, &error));
    CONTAINS(error.message, "file");
    FAILS(NULL, spile_policy_update(nullptr, BYTES(RULES), SPILE_FORMAT_TOML, nullptr));
    FAILS(NULL, spile_policy_update(policy, nullptr, 1, SPILE_FORMAT_TOML, nullptr));
    FAILS(POLICY, spile_policy_update(policy, BYTES("["), SPILE_FORMAT_JSON, nullptr));
    FAILS(NULL, spile_policy_restrict(nullptr, SPILE_RESTRICT_NO_USER, nullptr));
    FAILS(POLICY, spile_policy_restrict(policy, SPILE_RESTRICT_NO_USER, nullptr));
    FOR_EACH (len, ABSURD) {
        FAILS(ARGUMENT, spile_policy_update(policy, RULES, *len, SPILE_FORMAT_TOML, nullptr));
    }
    FOR_EACH (value, UNKNOWN_ENUMS) {
        FAILS(ARGUMENT, spile_policy_update(policy, BYTES(RULES), *value, nullptr));
        FAILS(ARGUMENT, spile_policy_restrict(policy, *value, nullptr));
    }
    OK(spile_policy_needs(policy, needs));
    CHECK(needs->user && needs->version != 0);
    spile_policy_free(policy);
}

TEST(a_policy_outlives_the_one_that_it_inherited_from) {
    spile_policy *earlier = open_policy(RULES, nullptr), *later;
    spile_policy_options options = {
        .size = sizeof options, .inherit = earlier, .clock = SPILE_CLOCK_MANUAL};
    spile_request request = {.user = {BYTES("ann")}};
    spile_verdict verdict;
    OK(spile_policy_decide(earlier, &request, &verdict));
    OK(spile_policy_parse(BYTES(RULES), SPILE_FORMAT_TOML, &options, &later, nullptr));
    spile_policy_free(earlier);
    OK(spile_policy_decide(later, &request, &verdict));
    EQUAL(verdict.status, 429);
    spile_policy_free(later);
}
