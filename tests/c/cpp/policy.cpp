#include <map>

#include "expect.hpp"

using spile::Policy;

static const char RULES[] = R"(
[default]
name = "api"
rate = "2/s"
burst = 5
key = ["header:X-API-Key", "query:key", "user", "ip"]
plans = { pro = { rate = "10/s", burst = 50 } }

[[route]]
path = "/orders"
methods = ["POST"]
rate = "1/s"
burst = 9
)";

static spile::PolicyOptions manual() {
    spile::PolicyOptions options;
    options.clock = spile::Clock::manual;
    options.capacity = 100;
    return options;
}

static std::map<std::string, std::string> headers_of(const spile::Verdict &verdict) {
    std::map<std::string, std::string> headers;
    verdict.for_each_header([&](auto name, auto value) { headers.emplace(name, value); });
    return headers;
}

static int remaining(const spile::Verdict &verdict) {
    return std::stoi(headers_of(verdict).at("X-RateLimit-Remaining"));
}

TEST(a_policy_answers_with_a_whole_response) {
    const Policy policy = Policy::from_toml(RULES, manual());
    const spile::Request request{"GET", "/", "192.0.2.1:4000"};
    for (int left = 4; left >= 0; left--) {
        const spile::Verdict verdict = policy.decide(request);
        CHECK(verdict && verdict.status() == 200 && verdict.body().empty());
        EQUAL(remaining(verdict), left);
        EQUAL(verdict.remaining().value(), left);
    }
    const spile::Verdict denial = policy.decide(request);
    CHECK(!denial.allowed() && !denial.degraded() && !denial.would_deny());
    CHECK(denial.status() == 429 && denial.retry_after() == 500ms && denial.rule() == "api");
    CHECK(denial.body() == R"({"error":"rate limit exceeded","retryAfter":1})");
    CHECK(headers_of(denial).at("Retry-After") == "1");
    policy.set_time(500ms);
    CHECK(policy.decide(request).allowed());

    CHECK(policy.stats().limited == 1 && policy.stats().capacity == 100 && !policy.last_error());
    CONTAINS(policy.report().body.c_str(), "gateway_rate_limited_total");
    CONTAINS(policy.report("format=json").content_type.c_str(), "application/json");
    CONTAINS(policy.report("", "text/html").content_type.c_str(), "text/html");
}

TEST(every_part_of_a_request_reaches_the_policy) {
    const Policy policy = Policy::from_toml(RULES, manual());
    spile::Request request{"POST", "/orders", "192.0.2.1"};
    EQUAL(remaining(policy.decide(request)), 8);
    request.method = "GET";
    EQUAL(remaining(policy.decide(request)), 4);
    request.user = "ann";
    EQUAL(remaining(policy.decide(request)), 4);
    request.query = "key=k";
    EQUAL(remaining(policy.decide(request)), 4);
    request.add_header("x-api-key", "k");
    EQUAL(remaining(policy.decide(request)), 4);
    request.plan = "pro";
    request.cost = 10;
    const spile::Verdict verdict = policy.decide(request);
    EQUAL(remaining(verdict), 40);
    policy.charge(request, 3);
    policy.refund(request, verdict);
    request.cost = 0;
    EQUAL(remaining(policy.decide(request)), 47);
}

TEST(a_policy_reloads_and_warns) {
    spile::PolicyOptions options = manual();
    options.store = temporary("policy table");
    const Policy policy = Policy::load(write_file("spile.toml", RULES), options);
    const spile::Verdict verdict = policy.decide({"GET", "/"});
    CHECK(verdict.has_warning() && policy.take_warning() && !policy.take_warning());

    write_file("spile.toml", "[default]\nbrust = 1\n");
    THROWS(POLICY, "brust", policy.reload());
    const char *path = write_file("spile.toml", "[default]\nrate = '1/s'\nburst = 0\n");
    policy.reload();
    CHECK(policy.decide({"GET", "/"}).retry_after() == spile::never);

    options.enabled = false;
    const spile::Verdict unlimited = Policy::load(path, options).decide({"GET", "/"});
    CHECK(unlimited.allowed() && !unlimited.remaining());
    THROWS(POLICY, "absent.toml", Policy::load(temporary("absent.toml")));
    THROWS(POLICY, "store", Policy::from_toml(RULES));
}
