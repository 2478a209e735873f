package spile

// #include <spile.h>
import "C"

import (
	"math"
	"time"
)

// Never is the RetryAfter of a cost above the burst. As a longest wait, it is no bound.
const Never time.Duration = math.MaxInt64

// A Decision is the answer to an operation. The zero Decision is a denial.
type Decision struct {
	// Allowed says whether the request may go ahead.
	Allowed bool
	// Degraded says that the store failed, so that OnStoreError gave the answer.
	Degraded bool
	// Remaining is how many whole tokens are left.
	Remaining int
	// Taken is how many tokens the operation took.
	Taken int
	// RetryAfter is how long until the tokens are there: a retry after exactly this long passes. It
	// is 0 for a check that passed, the time to wait for a reservation, and Never for a cost above
	// the burst.
	RetryAfter time.Duration
	// ResetAfter is how long until the bucket is full.
	ResetAfter time.Duration
}

// set fills in each field in place: copying a Decision that has just been written stalls the processor.
func (d *Decision) set(answer *C.spile_decision) {
	d.Allowed = bool(answer.allowed)
	d.Degraded = bool(answer.degraded)
	d.Remaining = int(answer.remaining)
	d.Taken = int(answer.taken)
	d.RetryAfter = durationOf(answer.retry_after_ns)
	d.ResetAfter = durationOf(answer.reset_after_ns)
}

func durationOf(ns C.uint64_t) time.Duration {
	return time.Duration(min(ns, C.uint64_t(Never)))
}
