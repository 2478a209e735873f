// The hottest calls, with arguments that cgo has no need to check. It searches the heap for each
// void pointer and each pointer to an opaque struct, so handles come as integers.

#include <spile.h>

static inline bool hot_allow(uintptr_t limiter, const char *key, size_t key_len) {
    bool allowed;
    spile_limiter_allow((const spile_limiter *)limiter, key, key_len, &allowed);
    return allowed;
}

static inline spile_status hot_apply(uintptr_t handle, const char *key, size_t key_len,
                                     uint32_t action, uint64_t tokens, uint64_t max_wait_ns,
                                     const spile_limit *limit, spile_decision *decision) {
    const spile_limiter *limiter = (const spile_limiter *)handle;
    // The library has a faster path for a check.
    if (action == SPILE_ACTION_CHECK) {
        return spile_limiter_check(limiter, key, key_len, tokens, limit, decision);
    }
    return spile_limiter_apply(limiter, key, key_len, action, tokens, max_wait_ns, limit, decision);
}

static inline spile_status hot_decide(uintptr_t policy, const char *request, size_t request_len,
                                      spile_verdict *verdict) {
    return spile_policy_decide_packed((const spile_policy *)policy, request, request_len, verdict);
}
