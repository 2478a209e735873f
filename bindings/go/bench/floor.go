package main

/*
#cgo noescape nothing
#cgo nocallback nothing
#cgo noescape bare_take
#cgo nocallback bare_take
#include <stdbool.h>
#include <stddef.h>

static int nothing(void) { return 1; }

void bare_clear(size_t clients);
bool bare_take(const char *key, size_t len);
*/
import "C"

import "unsafe"

// bareTable is the least that a limiter in C costs Go. It cannot be closed. Every call gives answer.
func bareTable(clients int, answer bool) func(key string) bool {
	C.bare_clear(C.size_t(clients))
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
