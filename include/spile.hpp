// spile for C++23: owning types over spile.h, whose comments say what each operation does.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// A mistake, such as a bad rate or option, throws spile::Error. A denial is an answer, and so is
// the refusal of a key that is too long, since clients choose keys. Threads may share any object
// through its const members. `get()` gives the C handle, for the calls that are not wrapped here.

#ifndef SPILE_HPP
#define SPILE_HPP

#include <chrono>
#include <concepts>
#include <iterator>
#include <memory>
#include <optional>
#include <ranges>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "spile.h"

namespace spile {

class Error : public std::runtime_error {
public:
    Error(spile_status status, const char *message) : runtime_error(message), status_(status) {}

    // One of the SPILE_ERROR values.
    spile_status status() const noexcept { return status_; }

private:
    spile_status status_;
};

// As `retry_after`: no wait will help. As `max_wait`: wait however long it takes.
inline constexpr std::chrono::nanoseconds never = std::chrono::nanoseconds::max();

// Any std::chrono duration, as an argument. A negative one is zero, and a huge one is `never`.
class Duration {
public:
    template <class Rep, class Period>
    constexpr Duration(std::chrono::duration<Rep, Period> duration) {
        const auto ns = std::chrono::duration<long double, std::nano>(duration).count();
        if (ns >= static_cast<long double>(never.count())) {
            ns_ = SPILE_NEVER;
        } else if (ns > 0) {
            ns_ = static_cast<uint64_t>(ns + 0.5L);
        }
    }

    constexpr uint64_t ns() const noexcept { return ns_; }

private:
    uint64_t ns_ = 0;
};

namespace detail {

inline void require(spile_status status) {
    if (status != SPILE_OK) {
        throw Error(status, spile_status_message(status));
    }
}

// For a call with a key. Its answer already reads as a denial if the key is too long.
inline void require_answer(spile_status status) {
    require(status == SPILE_ERROR_KEY_TOO_LONG ? SPILE_OK : status);
}

// For a function whose last parameter is a spile_error.
template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
    spile_error error;
    if (const spile_status status = function(arguments..., &error); status != SPILE_OK) {
        throw Error(status, error.message);
    }
}

// C would stop reading at a NUL, and so use another name or path than the one given.
inline const char *c_string(const std::string &text) {
    if (text.contains('\0')) {
        throw Error(SPILE_ERROR_ARGUMENT, "a rate, a path or an option has a NUL in it");
    }
    return text.c_str();
}

inline const char *c_string(const std::optional<std::string> &text) {
    return text ? c_string(*text) : nullptr;
}

// C would read zero as the default.
inline uint64_t positive(uint64_t value, const std::string &option) {
    if (value == 0) {
        throw Error(SPILE_ERROR_ARGUMENT, (option + " must be more than zero").c_str());
    }
    return value;
}

inline std::chrono::nanoseconds wait_of(uint64_t ns) {
    return ns == SPILE_NEVER ? never : std::chrono::nanoseconds(static_cast<int64_t>(ns));
}

// A range whose elements outlive the loop that points C at them, or are mere views.
template <class Range>
concept Lasting = std::ranges::input_range<const Range> &&
                  (std::is_lvalue_reference_v<std::ranges::range_reference_t<const Range>> ||
                   std::same_as<std::ranges::range_reference_t<const Range>, std::string_view>);

template <auto free>
struct Deleter {
    static void operator()(auto *handle) noexcept { free(handle); }
};

template <class T, auto free>
using Owned = std::unique_ptr<T, Deleter<free>>;

inline spile_bytes bytes(std::string_view text) {
    return {text.data(), text.size()};
}

inline spile_stats stats(const spile_limiter *limiter) {
    spile_stats figures{};
    figures.size = sizeof figures;
    require(spile_limiter_stats(limiter, &figures));
    return figures;
}

inline std::optional<Error> last_error(const spile_limiter *limiter) {
    spile_error error;
    const spile_status status = spile_limiter_last_error(limiter, &error);
    return status == SPILE_OK ? std::nullopt : std::optional(Error(status, error.message));
}

} // namespace detail

// A rate and a burst, such as Limit("30/min", 5). A burst of 0 denies everything.
class Limit {
public:
    explicit Limit(std::string_view rate, int64_t burst = SPILE_DEFAULT_BURST) {
        detail::call(spile_limit_parse, detail::c_string(std::string(rate)), burst, &limit_);
    }

    explicit Limit(const spile_limit &limit) noexcept : limit_(limit) {}

    static Limit per_second(double rate, int64_t burst = SPILE_DEFAULT_BURST) {
        spile_limit limit;
        detail::call(spile_limit_per_second, rate, burst, &limit);
        return Limit(limit);
    }

    std::string rate() const { return describe().rate; }
    double per_second() const { return describe().per_second; }
    uint64_t burst() const { return describe().burst; }
    const spile_limit *get() const noexcept { return &limit_; }

private:
    spile_limit_info describe() const {
        spile_limit_info info;
        detail::require(spile_limit_describe(&limit_, &info));
        return info;
    }

    spile_limit limit_;
};

// A limit for one call, which has buckets of its own. By default, the limiter's own limit.
using CallLimit = std::optional<Limit>;

// The answer to an operation. It converts to `allowed` in a condition.
struct Decision {
    explicit Decision(const spile_decision &decision)
        : allowed(decision.allowed), degraded(decision.degraded), remaining(decision.remaining),
          taken(decision.taken), retry_after(detail::wait_of(decision.retry_after_ns)),
          reset_after(detail::wait_of(decision.reset_after_ns)) {}

    explicit operator bool() const noexcept { return allowed; }

    bool allowed;
    bool degraded;
    uint32_t remaining;
    uint64_t taken;
    std::chrono::nanoseconds retry_after;
    std::chrono::nanoseconds reset_after;
};

// One bucket of a check_all.
struct Check {
    Check(std::string_view bucket_key, const CallLimit &bucket_limit = {}, uint64_t tokens = 1)
        : key(bucket_key), limit(bucket_limit), cost(tokens) {}

    std::string_view key;
    CallLimit limit;
    uint64_t cost;
};

// The answer of check_all: the decision of the tightest bucket, and its position if it denied.
struct JointDecision : Decision {
    std::optional<size_t> denied_by;
};

enum class Clock : uint32_t {
    precise = SPILE_CLOCK_PRECISE,
    coarse = SPILE_CLOCK_COARSE,
    manual = SPILE_CLOCK_MANUAL,
};

enum class WhenFull : uint32_t { evict = SPILE_WHEN_FULL_EVICT, deny = SPILE_WHEN_FULL_DENY };

enum class OnStoreError : uint32_t {
    local = SPILE_ON_STORE_ERROR_LOCAL,
    allow = SPILE_ON_STORE_ERROR_ALLOW,
    deny = SPILE_ON_STORE_ERROR_DENY,
};

// The fields of spile_options. One that is not set has its default.
struct Options {
    std::optional<std::string> store{}, name{}, group{}, local_store{};
    std::optional<uint64_t> capacity{};
    std::optional<Duration> idle_timeout{}, timeout{};
    Clock clock = Clock::precise;
    WhenFull when_full = WhenFull::evict;
    OnStoreError on_store_error = OnStoreError::local;
    void *memory = nullptr;
    size_t memory_len = 0;
};

using Stats = spile_stats;

// A token bucket for each key. It can be moved but not copied.
class Limiter {
public:
    explicit Limiter(const Limit &limit, const Options &options = {}) {
        spile_options raw{};
        raw.size = sizeof raw;
        raw.limit = limit.get();
        raw.store = detail::c_string(options.store);
        raw.name = detail::c_string(options.name);
        raw.group = detail::c_string(options.group);
        raw.local_store = detail::c_string(options.local_store);
        raw.memory = options.memory;
        raw.memory_len = options.memory_len;
        raw.clock = std::to_underlying(options.clock);
        raw.when_full = std::to_underlying(options.when_full);
        raw.on_store_error = std::to_underlying(options.on_store_error);
        if (options.capacity) {
            raw.capacity = detail::positive(*options.capacity, "capacity");
        }
        if (options.idle_timeout) {
            raw.idle_timeout_ns = detail::positive(options.idle_timeout->ns(), "idle_timeout");
        }
        if (options.timeout) {
            raw.timeout_ns = detail::positive(options.timeout->ns(), "timeout");
        }
        spile_limiter *limiter;
        detail::call(spile_limiter_new, &raw, &limiter);
        handle_.reset(limiter);
    }

    [[nodiscard]] bool allow(std::string_view key) const {
        bool allowed;
        detail::require_answer(spile_limiter_allow(get(), key.data(), key.size(), &allowed));
        return allowed;
    }

    [[nodiscard]] Decision check(std::string_view key, uint64_t cost = 1,
                                 const CallLimit &limit = {}) const {
        return decide(spile_limiter_check, key, limit, cost);
    }

    [[nodiscard]] Decision peek(std::string_view key, uint64_t cost = 1,
                                const CallLimit &limit = {}) const {
        return decide(spile_limiter_peek, key, limit, cost);
    }

    [[nodiscard]] Decision reserve(std::string_view key, uint64_t cost, Duration max_wait,
                                   const CallLimit &limit = {}) const {
        return decide(spile_limiter_reserve, key, limit, cost, max_wait.ns());
    }

    [[nodiscard]] Decision wait(std::string_view key, uint64_t cost, Duration max_wait,
                                const CallLimit &limit = {}) const {
        return decide(spile_limiter_wait, key, limit, cost, max_wait.ns());
    }

    [[nodiscard]] uint64_t take_up_to(std::string_view key, uint64_t tokens,
                                      const CallLimit &limit = {}) const {
        return decide(spile_limiter_take_up_to, key, limit, tokens).taken;
    }

    Decision charge(std::string_view key, uint64_t tokens, const CallLimit &limit = {}) const {
        return decide(spile_limiter_charge, key, limit, tokens);
    }

    Decision refund(std::string_view key, uint64_t tokens, const CallLimit &limit = {}) const {
        return decide(spile_limiter_refund, key, limit, tokens);
    }

    Decision reset(std::string_view key, const CallLimit &limit = {}) const {
        return decide(spile_limiter_reset, key, limit);
    }

    // `keys` is a container of strings or views, or a list in braces.
    template <detail::Lasting Keys = std::initializer_list<std::string_view>>
        requires std::ranges::sized_range<const Keys>
    [[nodiscard]] std::vector<Decision> check_many(const Keys &keys, uint64_t cost = 1,
                                                   const CallLimit &limit = {}) const {
        std::vector<spile_key> raw;
        raw.reserve(std::ranges::size(keys));
        for (const auto &each : keys) {
            const std::string_view key(each);
            raw.push_back({key.data(), key.size()});
        }
        std::vector<spile_decision> decisions(raw.size());
        detail::require(spile_limiter_check_many(get(), raw.data(), raw.size(), cost,
                                                 raw_limit(limit), decisions.data()));
        return std::vector<Decision>(decisions.begin(), decisions.end());
    }

    // `checks` is a container of Check, or a list in braces.
    template <detail::Lasting Checks = std::initializer_list<Check>>
    [[nodiscard]] JointDecision check_all(const Checks &checks) const {
        spile_operation raw[SPILE_MAX_ALL_OR_NOTHING];
        size_t count = 0;
        for (const Check &check : checks) {
            if (count == std::size(raw)) {
                throw Error(SPILE_ERROR_ARGUMENT, "check_all takes at most 64 buckets");
            }
            raw[count++] = {check.key.data(),
                            check.key.size(),
                            check.cost,
                            raw_limit(check.limit),
                            0,
                            SPILE_ACTION_CHECK,
                            0,
                            nullptr};
        }
        spile_decision decision;
        size_t denied_by;
        detail::require_answer(
            spile_limiter_check_all(get(), count ? raw : nullptr, count, &decision, &denied_by));
        return {Decision(decision),
                denied_by == SPILE_NONE ? std::nullopt : std::optional(denied_by)};
    }

    Limit limit() const {
        spile_limit own;
        detail::require(spile_limiter_limit(get(), &own));
        return Limit(own);
    }

    void set_limit(const Limit &limit) const {
        detail::require(spile_limiter_set_limit(get(), limit.get()));
    }

    void set_time(Duration time) const { detail::call(spile_limiter_set_time, get(), time.ns()); }

    Stats stats() const { return detail::stats(get()); }

    // The store's latest failure, if it has had one.
    std::optional<Error> last_error() const { return detail::last_error(get()); }

    const spile_limiter *get() const noexcept { return handle_.get(); }

private:
    static const spile_limit *raw_limit(const CallLimit &limit) {
        return limit ? limit->get() : nullptr;
    }

    template <class Function, class... Amounts>
    Decision decide(Function function, std::string_view key, const CallLimit &limit,
                    Amounts... amounts) const {
        spile_decision decision;
        detail::require_answer(
            function(get(), key.data(), key.size(), amounts..., raw_limit(limit), &decision));
        return Decision(decision);
    }

    detail::Owned<spile_limiter, spile_limiter_free> handle_;
};

// One bucket with no key and no table. It can be moved while no thread is using it, but not
// copied, which would double its tokens.
class Bucket {
public:
    explicit Bucket(const Limit &limit, Clock clock = Clock::precise) {
        detail::require(spile_bucket_init(&bucket_, limit.get(), std::to_underlying(clock)));
    }

    Bucket(Bucket &&) = default;
    Bucket &operator=(Bucket &&) = default;

    [[nodiscard]] bool allow() const {
        bool allowed;
        detail::require(spile_bucket_allow(get(), &allowed));
        return allowed;
    }

    [[nodiscard]] Decision check(uint64_t cost = 1) const {
        return decide(spile_bucket_check, cost);
    }
    [[nodiscard]] Decision peek(uint64_t cost = 1) const { return apply(SPILE_ACTION_PEEK, cost); }

    [[nodiscard]] Decision reserve(uint64_t cost, Duration max_wait) const {
        return apply(SPILE_ACTION_RESERVE, cost, max_wait.ns());
    }

    [[nodiscard]] Decision wait(uint64_t cost, Duration max_wait) const {
        return decide(spile_bucket_wait, cost, max_wait.ns());
    }

    [[nodiscard]] uint64_t take_up_to(uint64_t tokens) const {
        return apply(SPILE_ACTION_TAKE_UP_TO, tokens).taken;
    }

    Decision charge(uint64_t tokens) const { return apply(SPILE_ACTION_CHARGE, tokens); }
    Decision refund(uint64_t tokens) const { return apply(SPILE_ACTION_REFUND, tokens); }
    Decision reset() const { return apply(SPILE_ACTION_RESET, 0); }
    void set_limit(const Limit &limit) {
        detail::require(spile_bucket_set_limit(get(), limit.get()));
    }
    void set_time(Duration time) const { detail::call(spile_bucket_set_time, get(), time.ns()); }
    spile_bucket *get() const noexcept { return &bucket_; }

private:
    template <class Function, class... Arguments>
    Decision decide(Function function, Arguments... arguments) const {
        spile_decision decision;
        detail::require(function(get(), arguments..., &decision));
        return Decision(decision);
    }

    Decision apply(uint32_t action, uint64_t tokens, uint64_t max_wait_ns = 0) const {
        return decide(spile_bucket_apply, action, tokens, max_wait_ns);
    }

    // The library changes it atomically.
    mutable spile_bucket bucket_;
};

// The fields of spile_request. It only views its text, and an empty field is an absent one.
struct Request {
    void add_header(std::string_view name, std::string_view value) {
        headers.push_back({detail::bytes(name), detail::bytes(value)});
    }

    std::string_view method{}, path{}, peer{}, query{}, user{}, plan{};
    std::vector<spile_header> headers{};
    std::optional<uint64_t> cost{};
};

// Whether a request may go ahead, and what to send. The views that it gives last as long as it.
class Verdict {
public:
    explicit operator bool() const noexcept { return raw_.allowed; }
    bool allowed() const noexcept { return raw_.allowed; }
    bool degraded() const noexcept { return raw_.degraded; }
    bool would_deny() const noexcept { return raw_.would_deny; }
    bool has_warning() const noexcept { return raw_.has_warning; }
    int status() const noexcept { return raw_.status; }
    std::chrono::nanoseconds retry_after() const { return detail::wait_of(raw_.retry_after_ns); }
    std::string_view body() const noexcept { return view(raw_.body); }
    std::string_view rule() const noexcept { return view(raw_.rule); }
    const spile_verdict *get() const noexcept { return &raw_; }

    // Whole tokens left, unless no enforced limit covers the request.
    std::optional<uint64_t> remaining() const noexcept {
        return raw_.remaining == SPILE_UNKNOWN ? std::nullopt : std::optional(raw_.remaining);
    }

    // Calls `add(name, value)` for each header of the response, allowed or not.
    template <class Function>
    void for_each_header(Function add) const {
        for (size_t i = 0; i < raw_.header_count; i++) {
            add(view(raw_.headers[i].name), view(raw_.headers[i].value));
        }
    }

private:
    friend class Policy;
    // Leaves the kilobytes of text unset, which a defaulted constructor might not.
    Verdict() {}

    std::string_view view(spile_span span) const { return {raw_.text + span.offset, span.len}; }

    spile_verdict raw_;
};

// The fields of spile_policy_options. One that is set overrides the policy's own.
struct PolicyOptions {
    std::optional<std::string> store{};
    std::optional<uint64_t> capacity{};
    std::optional<bool> enabled{};
    Clock clock = Clock::precise;
    bool watch = false;
};

// The response to a request for a status page or metrics.
struct Report {
    std::string content_type, body;
};

// Rules for HTTP requests, and the store that keeps their buckets. It can be moved but not copied.
class Policy {
public:
    static Policy load(const std::string &path, const PolicyOptions &options = {}) {
        return Policy(options, spile_policy_load, detail::c_string(path));
    }

    static Policy from_toml(std::string_view text, const PolicyOptions &options = {}) {
        return Policy(options, spile_policy_parse, text.data(), text.size(),
                      uint32_t{SPILE_FORMAT_TOML});
    }

    [[nodiscard]] Verdict decide(const Request &request) const {
        Verdict verdict;
        on_request(spile_policy_decide, request, &verdict.raw_);
        return verdict;
    }

    void refund(const Request &request, const Verdict &verdict) const {
        on_request(spile_policy_refund, request, verdict.raw_.taken);
    }

    void charge(const Request &request, uint64_t tokens) const {
        on_request(spile_policy_charge, request, tokens);
    }

    void reload() const { detail::call(spile_policy_reload, get()); }
    void set_time(Duration time) const {
        detail::call(spile_limiter_set_time, limiter(), time.ns());
    }
    Stats stats() const { return detail::stats(limiter()); }
    std::optional<Error> last_error() const { return detail::last_error(limiter()); }

    std::optional<std::string> take_warning() const {
        spile_error warning;
        return spile_policy_take_warning(get(), &warning)
                   ? std::optional<std::string>(warning.message)
                   : std::nullopt;
    }

    // The request's query and Accept header choose the format. By default it is Prometheus text.
    Report report(std::string_view query = {}, std::string_view accept = {}) const {
        const spile_limiter *only = limiter();
        spile_report *raw;
        detail::require(spile_limiters_report(&only, 1, query.data(), query.size(), accept.data(),
                                              accept.size(), &raw));
        const detail::Owned<spile_report, spile_report_free> owned(raw);
        return {raw->content_type, {raw->body, raw->body_len}};
    }

    const spile_policy *get() const noexcept { return handle_.get(); }

private:
    template <class Function, class... Source>
    Policy(const PolicyOptions &options, Function open, Source... source) {
        spile_policy_options raw{};
        raw.size = sizeof raw;
        raw.store = detail::c_string(options.store);
        raw.clock = std::to_underlying(options.clock);
        raw.watch = options.watch;
        if (options.capacity) {
            raw.capacity = detail::positive(*options.capacity, "capacity");
        }
        if (options.enabled) {
            raw.enabled = *options.enabled ? SPILE_POLICY_ENABLED : SPILE_POLICY_DISABLED;
        }
        spile_policy *policy;
        detail::call(open, source..., &raw, &policy);
        handle_.reset(policy);
    }

    template <class Function, class Last>
    void on_request(Function function, const Request &request, Last last) const {
        spile_request raw{};
        raw.method = detail::bytes(request.method);
        raw.path = detail::bytes(request.path);
        raw.query = detail::bytes(request.query);
        raw.peer = detail::bytes(request.peer);
        raw.user = detail::bytes(request.user);
        raw.plan = detail::bytes(request.plan);
        raw.headers = request.headers.data();
        raw.header_count = request.headers.size();
        raw.cost = request.cost.value_or(0);
        raw.flags = request.cost ? SPILE_REQUEST_HAS_COST : 0;
        detail::require(function(get(), &raw, last));
    }

    const spile_limiter *limiter() const noexcept { return spile_policy_limiter(get()); }

    detail::Owned<spile_policy, spile_policy_free> handle_;
};

} // namespace spile

#endif // SPILE_HPP
