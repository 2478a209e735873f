#include "expect.hpp"

using spile::Limit;
using spile::Limiter;

static_assert(!std::is_copy_constructible_v<Limiter> && std::is_nothrow_move_assignable_v<Limiter>);
static_assert(!std::is_copy_constructible_v<spile::Bucket> && sizeof(spile::Bucket) == 64);
static_assert(spile::Duration(1.5ms).ns() == 1500000 && spile::Duration(-1s).ns() == 0);
static_assert(spile::Duration(std::chrono::hours::max()).ns() == SPILE_NEVER);
static_assert(spile::Duration(spile::never).ns() == SPILE_NEVER);
static_assert(spile::Duration(3153600000000000001ns).ns() == 3153600000000000001);

static spile::Options manual() {
    spile::Options options;
    options.clock = spile::Clock::manual;
    options.capacity = 100;
    return options;
}

// Takes a Bucket, or a Limiter and a key, at 100 a second with a burst of 5.
template <class Subject, class... Key>
static void try_every_operation(Subject &subject, Key... key) {
    CHECK(subject.allow(key...));
    spile::Decision decision = subject.check(key..., 3);
    CHECK(decision && decision.remaining == 1 && decision.taken == 3 && !decision.degraded);
    CHECK(decision.retry_after == 0s && decision.reset_after == 40ms);
    CHECK(subject.peek(key...) && subject.peek(key..., 2).retry_after == 10ms);
    CHECK(subject.check(key..., 6).retry_after == spile::never);
    EQUAL(subject.take_up_to(key..., 4), 1);
    CHECK(!subject.allow(key...) && !subject.reserve(key..., 2, 19ms));
    CHECK(subject.reserve(key..., 2, 20ms).retry_after == 20ms);

    const auto start = std::chrono::steady_clock::now();
    CHECK(!subject.wait(key..., 1, -1s) && subject.wait(key..., 1, spile::never));
    CHECK(std::chrono::steady_clock::now() - start >= 30ms);

    CHECK(subject.charge(key..., 10).reset_after == 180ms);
    CHECK(subject.refund(key..., 8).reset_after == 100ms);
    subject.set_time(70ms);
    EQUAL(subject.peek(key..., 0).remaining, 2);
    subject.set_limit(Limit("1/s", 10));
    EQUAL(subject.peek(key..., 0).remaining, 7);
    EQUAL(subject.reset(key...).remaining, 10);
}

TEST(a_limiter_has_every_operation) {
    const Limiter limiter(Limit("100/s", 5), manual());
    try_every_operation(limiter, "alice");
    CHECK(limiter.limit().rate() == "1/s" && limiter.limit().burst() == 10);
    CHECK(limiter.limit().per_second() == 1);
    CHECK(limiter.stats().capacity == 100 && limiter.stats().limited == 4);
    CHECK(!limiter.last_error());
}

TEST(a_bucket_has_every_operation) {
    spile::Bucket bucket(Limit::per_second(100, 5), spile::Clock::manual);
    try_every_operation(bucket);
}

TEST(a_limit_per_call_has_its_own_bucket) {
    const Limiter limiter(Limit("1/s", 5), manual());
    const Limit pro("10/s", 20);
    EQUAL(limiter.check("a", 2, pro).remaining, 18);
    EQUAL(limiter.reserve("a", 2, 0s, pro).remaining, 16);
    EQUAL(limiter.wait("a", 2, 0s, pro).remaining, 14);
    EQUAL(limiter.charge("a", 2, pro).remaining, 12);
    EQUAL(limiter.refund("a", 1, pro).remaining, 13);
    EQUAL(limiter.check_many({"a"}, 2, pro)[0].remaining, 11);
    EQUAL(limiter.peek("a", 0, pro).remaining, 11);
    EQUAL(limiter.take_up_to("a", 99, pro), 11);
    EQUAL(limiter.reset("a", pro).remaining, 20);
    EQUAL(limiter.peek("a", 0).remaining, 5);
}

TEST(batches_take_containers_and_braces) {
    const Limiter limiter(Limit("1/s", 2), manual());
    const auto decisions = limiter.check_many(std::vector<std::string>{"a", "b", "a"}, 2);
    CHECK(decisions.size() == 3 && decisions[0] && decisions[1] && !decisions[2]);
    CHECK(limiter.check_many({"c", "d"}).size() == 2 && limiter.check_many({}).empty());

    const auto denied = limiter.check_all({{"e"}, {"e", Limit("1/day", 3), 4}});
    CHECK(!denied && denied.denied_by == 1u && denied.retry_after == spile::never);
    const auto allowed = limiter.check_all(std::vector<spile::Check>{{"e", {}, 2}, {"f"}});
    CHECK(allowed && !allowed.denied_by && allowed.remaining == 0);
    CHECK(limiter.check_all({}).allowed);
    THROWS(ARGUMENT, "64", limiter.check_all(std::vector<spile::Check>(65, {"g"})));
}

TEST(keys_are_any_bytes_and_a_long_one_is_denied) {
    const Limiter limiter(Limit("1/s", 1), manual());
    CHECK(limiter.allow({"a\0b", 3}) && limiter.allow({"a\0c", 3}) && limiter.allow("a"));
    CHECK(limiter.allow(std::string_view()) && !limiter.allow(""));
    const std::string key(SPILE_MAX_KEY_LEN + 1, 'k');
    CHECK(!limiter.allow(key) && limiter.check(key).retry_after == spile::never);
    CHECK(!limiter.check_many({key})[0] && limiter.check_all({{"z"}, {key}}).denied_by == 1u);
}

TEST(options_reach_the_library) {
    spile::Options options = manual();
    options.store = temporary("options");
    options.idle_timeout = 1min;
    const Limit limit("1/s", 1);
    const Limiter first(limit, options), same(limit, options);
    options.name = "other";
    CHECK(first.allow("a") && !same.allow("a") && Limiter(limit, options).allow("a"));
    first.set_time(50s);
    EQUAL(first.stats().tracked, 2);
    first.set_time(70s);
    EQUAL(first.stats().tracked, 0);

    options = manual();
    options.when_full = spile::WhenFull::deny;
    OK(spile_memory_size(100, &options.memory_len, nullptr));
    options.memory = scratch(options.memory_len, 0);
    CHECK(Limiter(limit, options).allow("a") && !Limiter(limit, options).allow("a"));
    const Limiter full(limit, options);
    for (int key = 0; key < 5000; key++) {
        static_cast<void>(full.allow(std::to_string(key)));
    }
    CHECK(full.stats().evicted == 0 && full.stats().limited > 1);
}

TEST(a_mistake_throws_its_cause) {
    THROWS(LIMIT, "brisk", Limit("brisk"));
    THROWS(LIMIT, "-5", Limit("1/s", -5));
    THROWS(LIMIT, "rate", Limit::per_second(0));
    THROWS(ARGUMENT, "NUL", Limit(std::string_view("1/s\0x", 5)));
    const Limit limit("1/s");
    const auto open_with = [&](auto field, auto value) {
        spile::Options options;
        options.*field = value;
        return Limiter(limit, options);
    };
    THROWS(ARGUMENT, "capacity", open_with(&spile::Options::capacity, 0u));
    THROWS(ARGUMENT, "timeout", open_with(&spile::Options::timeout, -1s));
    THROWS(ARGUMENT, "idle_timeout", open_with(&spile::Options::idle_timeout, 0s));
    THROWS(ARGUMENT, "NUL", open_with(&spile::Options::name, std::string("a\0b", 3)));
    THROWS(STORE, "no/folder", open_with(&spile::Options::store, temporary("no/folder")));
    THROWS(ARGUMENT, "manual", Limiter(limit).set_time(1s));
    THROWS(ARGUMENT, "manual", spile::Bucket(limit).set_time(1s));
}

TEST(moving_keeps_the_buckets) {
    Limiter first(Limit("1/s", 1), manual());
    CHECK(first.allow("a"));
    const Limiter second = std::move(first);
    CHECK(!second.allow("a"));
    THROWS(NULL, "NULL", first.allow("b"));

    spile::Bucket bucket(Limit("1/day", 1));
    CHECK(bucket.allow() && !spile::Bucket(std::move(bucket)).allow());
}

template <class Key>
constexpr bool takes_keys_made_as =
    requires(const spile::Limiter &limiter, std::vector<int> ids, Key (*make)(int)) {
        limiter.check_many(ids | std::views::transform(make));
    };
// Each string would be gone before the library read it.
static_assert(!takes_keys_made_as<std::string>);
static_assert(takes_keys_made_as<std::string_view> && takes_keys_made_as<const std::string &>);
