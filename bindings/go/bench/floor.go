package main

/*
#cgo noescape nothing
#cgo nocallback nothing
static int nothing(void) { return 1; }
*/
import "C"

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
