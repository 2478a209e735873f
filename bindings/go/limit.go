package spile

/*
#cgo noescape spile_limit_per_second
#cgo nocallback spile_limit_per_second
#include <spile.h>
*/
import "C"

import "fmt"

// A Limit is a rate and a burst. A bucket starts with burst tokens, refills continuously at the
// rate, and never holds more than burst. The zero Limit stands for a limiter's own.
type Limit struct {
	c C.spile_limit
}

// ParseLimit reads a rate such as "100/s", "2.5/s", "30/min", "5/15min" or "100 per minute". The
// burst is the rate's count, rounded up: 30 for "30/min".
func ParseLimit(rate string) (Limit, error) {
	return parseLimit(rate, C.SPILE_DEFAULT_BURST)
}

// NewLimit is [ParseLimit] with a burst. A burst of 0 denies everything.
func NewLimit(rate string, burst int) (Limit, error) {
	if burst < 0 {
		return Limit{}, negativeBurst(burst)
	}
	return parseLimit(rate, C.int64_t(burst))
}

// PerSecond is [NewLimit] for tokens a second, read as the simple fraction that the number stands
// for: 1.0 / 60 is exactly one a minute.
func PerSecond(rate float64, burst int) (Limit, error) {
	if burst < 0 {
		return Limit{}, negativeBurst(burst)
	}
	var limit Limit
	if C.spile_limit_per_second(C.double(rate), C.int64_t(burst), &limit.c, nil) == C.SPILE_OK {
		return limit, nil
	}
	// Room for a message goes on the heap, so only a failure asks for one.
	var cause C.spile_error
	status := C.spile_limit_per_second(C.double(rate), C.int64_t(burst), &limit.c, &cause)
	return Limit{}, explained(status, &cause)
}

func parseLimit(rate string, burst C.int64_t) (Limit, error) {
	if rate == "" {
		return Limit{}, fmt.Errorf(`%w: a rate such as "100/s" is needed`, ErrLimit)
	}
	var texts cStrings
	defer texts.Unpin()
	terminated := texts.add("the rate", rate)
	if texts.err != nil {
		return Limit{}, texts.err
	}
	var limit Limit
	var cause C.spile_error
	err := explained(C.spile_limit_parse(terminated, burst, &limit.c, &cause), &cause)
	return limit, err
}

// C would take a burst of -1 for the default.
func negativeBurst(burst int) error {
	return fmt.Errorf("%w: the burst is %d, and cannot be negative", ErrLimit, burst)
}

// Rate is the limit's tokens a second.
func (l Limit) Rate() float64 {
	return float64(l.describe().per_second)
}

// Burst is the most tokens that a bucket holds.
func (l Limit) Burst() int {
	return int(l.describe().burst)
}

// String is like "2/s, burst 5".
func (l Limit) String() string {
	if l.isZero() {
		return "the limiter's own limit"
	}
	info := l.describe()
	return fmt.Sprintf("%s, burst %d", C.GoString(&info.rate[0]), info.burst)
}

// describe gives zeros for the zero Limit.
func (l Limit) describe() *C.spile_limit_info {
	var info C.spile_limit_info
	C.spile_limit_describe(&l.c, &info)
	return &info
}

func (l *Limit) isZero() bool {
	words := &l.c.opaque
	return words[0]|words[1]|words[2]|words[3] == 0
}

// orNull is the limit as a C call takes it.
func (l *Limit) orNull() *C.spile_limit {
	if l.isZero() {
		return nil
	}
	return &l.c
}
