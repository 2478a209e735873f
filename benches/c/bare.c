// The least that a limiter does, for the floors of the Go, Python and nginx rows. It frees no slot,
// knows no rate and is for one thread until its keys are placed.

#define _DEFAULT_SOURCE
#include <assert.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#ifdef __x86_64__
#include <emmintrin.h>
#endif

// The fronts, then a back for each, then room for the last backs to spill into.
enum { FRONTS = 250000 };
alignas(2 << 20) static struct line {
    alignas(64) uint32_t fingerprints[4];
    uint64_t words[4];
} lines[2 * FRONTS + 16];
// Whether so many keys are in back lines that fetching both at once pays.
static bool is_crowded;

void bare_clear(size_t clients) {
    assert(clients <= 4 * FRONTS);
    madvise(lines, sizeof lines, MADV_HUGEPAGE);
    memset(lines, 0, sizeof lines);
    is_crowded = clients > 2 * FRONTS;
}

// A bit for each slot with this fingerprint, without a branch on each.
static inline unsigned matches(const struct line *line, uint32_t fingerprint) {
#ifdef __x86_64__
    __m128i all = _mm_load_si128((const __m128i *)line->fingerprints);
    __m128i equal = _mm_cmpeq_epi32(all, _mm_set1_epi32((int)fingerprint));
    return (unsigned)_mm_movemask_ps(_mm_castsi128_ps(equal));
#else
    const uint32_t *each = line->fingerprints;
    return (each[0] == fingerprint) | (each[1] == fingerprint) << 1 |
           (each[2] == fingerprint) << 2 | (each[3] == fingerprint) << 3;
#endif
}

// A key that is missing takes a free slot.
static inline uint64_t *word_of(struct line *line, uint32_t fingerprint) {
    for (struct line *next = line + FRONTS;; line = next++) {
        unsigned found = matches(line, fingerprint);
        if (found) {
            return &line->words[__builtin_ctz(found)];
        }
        if (line->fingerprints[3] == 0) {
            int slot = __builtin_ctz(matches(line, 0));
            line->fingerprints[slot] = fingerprint;
            return &line->words[slot];
        }
    }
}

static uint64_t counter(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_nsec;
#endif
}

// One multiply for a hash, the key's line, the counter and a swap.
bool bare_take(const char *key, size_t len) {
    uint64_t first = 0, last = 0;
    if (len >= 8) {
        memcpy(&first, key, 8);
        memcpy(&last, key + len - 8, 8);
    } else {
        memcpy(&first, key, len);
    }
    __uint128_t product = (__uint128_t)(first ^ 0x9e3779b97f4a7c15) * (last ^ 0xbf58476d1ce4e5b9);
    uint64_t hash = (uint64_t)(product ^ product >> 64);
    struct line *front = &lines[(uint32_t)hash * (uint64_t)FRONTS >> 32];
    __builtin_prefetch(front);
    if (is_crowded) {
        __builtin_prefetch(front + FRONTS);
    }
    uint64_t now = counter(), *word = word_of(front, (uint32_t)(hash >> 32) | 1);
    uint64_t seen = __atomic_load_n(word, __ATOMIC_ACQUIRE);
    uint64_t full_at = (seen > now ? seen : now) + 1;
    __atomic_compare_exchange_n(word, &seen, full_at, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
    return full_at - now < 1ull << 40;
}

// With the arguments of spile_direct_allow_text. Zero is a grant.
int bare_allow_text(const void *handle, const char *key) {
    return !(handle && bare_take(key, strlen(key)));
}

// As large as a spile_answer.
struct bare_answer {
    uint64_t figures[4];
    bool allowed;
};

struct bare_answer bare_check_text(const void *handle, const char *key) {
    return (struct bare_answer){.allowed = bare_allow_text(handle, key) == 0};
}
