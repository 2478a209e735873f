package main

/*
#cgo noescape nothing
#cgo nocallback nothing
#cgo noescape bare_take
#cgo nocallback bare_take
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

static int nothing(void) { return 1; }

enum { LINES = 250000 };
static _Alignas(2 << 20) uint64_t lines[LINES][8];

static void bare_warm(void) {
	madvise(lines, sizeof lines, MADV_HUGEPAGE);
	memset(lines, 0, sizeof lines);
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

// One multiply for a hash, one line, the counter and a swap. The key has at least 8 bytes.
static bool bare_take(const char *key, size_t len) {
	uint64_t first, last;
	memcpy(&first, key, 8);
	memcpy(&last, key + len - 8, 8);
	__uint128_t product = (__uint128_t)(first ^ 0x9e3779b97f4a7c15) * (last ^ 0xbf58476d1ce4e5b9);
	uint64_t *word = lines[(uint32_t)(product ^ product >> 64) * (uint64_t)LINES >> 32];
	__builtin_prefetch(word);
	uint64_t now = counter(), seen = __atomic_load_n(word, __ATOMIC_ACQUIRE);
	uint64_t full_at = (seen > now ? seen : now) + 1;
	__atomic_compare_exchange_n(word, &seen, full_at, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
	return full_at - now < 1ull << 40;
}
*/
import "C"

import "unsafe"

// bareTable is the least that a limiter in C costs Go. It compares no keys, knows no rate and cannot
// be closed. Every call gives answer.
func bareTable(answer bool) func(key string) bool {
	C.bare_warm()
	return func(key string) bool {
		text := (*C.char)(unsafe.Pointer(unsafe.StringData(key)))
		return bool(C.bare_take(text, C.size_t(len(key)))) && answer
	}
}

// floorRow is what any call into C costs.
func floorRow() {
	const row, calls = "Go empty cgo call", 1_000_000
	if !wanted(row) {
		return
	}
	timings := race(calls, calls, contender{row, func() (grants int) {
		for range calls {
			grants += int(C.nothing())
		}
		return grants
	}})
	printAlone(row, "the floor of every Go row", timings[0].ns, "ns")
}
