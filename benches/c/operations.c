// Each operation on a key, beside a plain check, in a small table and a large one.

#include "bench.h"

// No bucket empties or fills up during a run.
static const char RATE[] = "1/s";
static const uint64_t BURST = 100000000, SPENT = 1000;

static spile_limiter *limiter;
static spile_policy *policy;
static spile_limit other_limit;
static const spile_key *keys;

// Defines a pass over the keys that counts the calls whose answer is an allowance.
#define PASS(name, type, call)                                                                     \
    static size_t name(size_t count) {                                                             \
        size_t grants = 0;                                                                         \
        for (const spile_key *key = keys; key < keys + count; key++) {                             \
            type answer;                                                                           \
            grants += (call) == SPILE_OK && answer.allowed;                                        \
        }                                                                                          \
        return grants;                                                                             \
    }

#define ON_KEY(name, function, ...)                                                                \
    PASS(name, spile_decision, function(limiter, key->data, key->len, __VA_ARGS__, &answer))

static spile_status check_two_limits(const spile_key *key, spile_decision *decision) {
    spile_operation both[] = {
        {.key = key->data, .key_len = key->len, .tokens = 1},
        {.key = key->data, .key_len = key->len, .tokens = 1, .limit = &other_limit},
    };
    return spile_limiter_check_all(limiter, both, 2, decision, nullptr);
}

static spile_status decide_for(const spile_key *peer, spile_verdict *verdict) {
    spile_request request = {
        .method = {"GET", 3}, .path = {"/api/items", 10}, .peer = {peer->data, peer->len}};
    return spile_policy_decide(policy, &request, verdict);
}

ON_KEY(check, spile_limiter_check, 1, nullptr)
ON_KEY(check_other, spile_limiter_check, 1, &other_limit)
ON_KEY(peek, spile_limiter_peek, 1, nullptr)
ON_KEY(reserve, spile_limiter_reserve, 1, 1000, nullptr)
ON_KEY(take_up_to, spile_limiter_take_up_to, 2, nullptr)
ON_KEY(charge, spile_limiter_charge, 1, nullptr)
ON_KEY(refund, spile_limiter_refund, 1, nullptr)
PASS(check_all, spile_decision, check_two_limits(key, &answer))
PASS(decide, spile_verdict, decide_for(key, &answer))

static void rows_at(const char *size, uint32_t clients) {
    static const char RULES[] = "store = 'memory'\n[default]\nrate = '1/s'\nburst = 100000000\n";
    spile_options options = {.size = sizeof options, .rate = RATE, .burst = BURST};
    require(spile_limiter_new(&options, &limiter, nullptr) == SPILE_OK, "opening");
    spile_policy_parse(RULES, sizeof RULES - 1, SPILE_FORMAT_TOML, nullptr, &policy, nullptr);
    keys = draw_keys(clients);
    for (const spile_key *key = keys; key < keys + CALLS; key++) {
        spile_limiter_charge(limiter, key->data, key->len, SPENT, nullptr, nullptr);
        spile_limiter_charge(limiter, key->data, key->len, SPENT, &other_limit, nullptr);
    }
    time_row("check with a limit per call", size, CALLS, check_other, check);
    time_row("peek", size, CALLS, peek, check);
    time_row("reserve", size, CALLS, reserve, check);
    time_row("take_up_to", size, CALLS, take_up_to, check);
    time_row("charge", size, CALLS, charge, check);
    time_row("refund", size, CALLS, refund, check);
    time_row("check_all of 2", size, CALLS, check_all, check);
    time_row("policy decision with its headers", size, CALLS, decide, check);
    spile_policy_free(policy);
    spile_limiter_free(limiter);
}

void operation_rows(void) {
    require(spile_limit_parse(RATE, BURST + 1, &other_limit, nullptr) == SPILE_OK, "the limit");
    rows_at("1,000 keys", 1000);
    // Each key has a bucket under both limits, and all of them must fit the default capacity.
    rows_at("500,000 keys", 500000);
}
