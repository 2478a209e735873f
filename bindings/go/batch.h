// Go memory that is passed to C may hold no pointers, so a batch comes as its keys back to back
// and an entry for each. The spile_operation array is put together on this side.

#include <spile.h>
#include <stdlib.h>

typedef struct {
    spile_limit limit;
    uint64_t tokens;
    uint64_t max_wait_ns;
    uint32_t key_len;
    uint32_t action;
    bool has_limit;
} batch_entry;

static inline void batch_unpack(const char *keys, const batch_entry *entries, size_t count,
                                spile_operation *operations) {
    for (size_t i = 0; i < count; i++) {
        operations[i] = (spile_operation){
            .key = keys,
            .key_len = entries[i].key_len,
            .tokens = entries[i].tokens,
            .limit = entries[i].has_limit ? &entries[i].limit : NULL,
            .max_wait_ns = entries[i].max_wait_ns,
            .action = entries[i].action,
        };
        keys += entries[i].key_len;
    }
}

// `count` is at most SPILE_MAX_ALL_OR_NOTHING.
static inline spile_status batch_check_all(const spile_limiter *limiter, const char *keys,
                                           const batch_entry *entries, size_t count,
                                           spile_decision *decision, size_t *denied_by) {
    spile_operation operations[SPILE_MAX_ALL_OR_NOTHING];
    batch_unpack(keys, entries, count, operations);
    return spile_limiter_check_all(limiter, count ? operations : NULL, count, decision, denied_by);
}

typedef struct {
    spile_pending *pending;
    spile_status status;
} batch_started;

static inline batch_started batch_start(const spile_limiter *limiter, const spile_queue *queue,
                                        uint64_t tag, bool all_or_nothing, const char *keys,
                                        const batch_entry *entries, size_t count,
                                        spile_decision *decisions, size_t *denied_by) {
    batch_started started = {.status = SPILE_ERROR_INTERNAL};
    spile_operation few[SPILE_MAX_ALL_OR_NOTHING];
    spile_operation *operations =
        count <= SPILE_MAX_ALL_OR_NOTHING ? few : calloc(count, sizeof *operations);
    if (!operations) {
        return started;
    }
    batch_unpack(keys, entries, count, operations);
    started.status = all_or_nothing
                         ? spile_limiter_start_all(limiter, queue, tag, operations, count,
                                                   decisions, denied_by, &started.pending)
                         : spile_limiter_start_each(limiter, queue, tag, operations, count,
                                                    decisions, &started.pending);
    if (operations != few) {
        free(operations);
    }
    return started;
}
