package spile

/*
#cgo noescape spile_limiter_set_time
#cgo nocallback spile_limiter_set_time
#include <spile.h>
*/
import "C"

import (
	"fmt"
	"time"
)

// MaxKeyLen is the length of the longest key, in bytes. A key may hold any bytes, or none.
const MaxKeyLen = C.SPILE_MAX_KEY_LEN

// A Limiter keeps a token bucket for each key, in fixed memory. Any number of goroutines may use
// one at once. On a table, in memory or in a file, no operation locks or allocates.
//
// Pick a method by what should happen when the tokens are not there:
//
//   - [Limiter.Allow] and [Limiter.Check] say no, and take nothing.
//   - [Limiter.Wait] sleeps until they are, and [Limiter.Reserve] says how long that would be.
//   - [Limiter.TakeUpTo] takes fewer.
//   - [Limiter.Charge] takes them anyway.
//
// A denial is an answer, not an error, and so is a failure of Redis: [Config.OnStoreError] decides,
// and the decision is Degraded. An error always comes with a denial.
type Limiter struct {
	handle *C.spile_limiter
	gate   *gate
	// queue is nil unless the store is remote.
	queue *queue
	// limit is the one that WithLimit was given, or else zero.
	limit Limit
}

// New opens a limiter. It fails on a bad option, a table file that cannot be used, or a password or
// certificate that Redis rejects, but not on an outage.
func New(config Config) (*Limiter, error) {
	handle, err := config.open()
	if err != nil {
		return nil, err
	}
	return adopt(handle, func() { C.spile_limiter_free(handle) })
}

// adopt wraps a C limiter that lives until free is called.
func adopt(handle *C.spile_limiter, free func()) (*Limiter, error) {
	if !C.spile_limiter_is_remote(handle) {
		return &Limiter{handle: handle, gate: newGate(free)}, nil
	}
	queue, err := newQueue()
	if err != nil {
		free()
		return nil, err
	}
	freeBoth := func() {
		queue.close()
		free()
	}
	return &Limiter{handle: handle, gate: newGate(freeBoth), queue: queue}, nil
}

// Close waits for the calls in flight and frees the limiter. Later calls deny, with [ErrClosed]. A
// shared store keeps its buckets. The error is always nil, and closing twice does no harm.
func (l *Limiter) Close() error {
	if l.gate != nil {
		l.gate.close()
	}
	return nil
}

// WithLimit returns a view of the limiter whose operations use another limit, and so other buckets.
// It is cheap enough to make for each call. Close, SetLimit and the like act on the original.
func (l *Limiter) WithLimit(limit Limit) *Limiter {
	view := *l
	view.limit = limit
	return &view
}

// Limit is the limit that operations use. It is the limiter's own, or zero after Close, unless
// [Limiter.WithLimit] gave another.
func (l *Limiter) Limit() Limit {
	limit := l.limit
	if limit.isZero() {
		_ = l.gate.do(func() error { return errorOf(C.spile_limiter_limit(l.handle, &limit.c)) })
	}
	return limit
}

// SetLimit changes the limiter's own limit while it runs. Each key's new bucket starts with what
// its old one is short now, capped at the new burst.
func (l *Limiter) SetLimit(limit Limit) error {
	if limit.isZero() {
		return fmt.Errorf("%w: the zero Limit has no rate", ErrLimit)
	}
	return l.gate.do(func() error { return errorOf(C.spile_limiter_set_limit(l.handle, &limit.c)) })
}

// SetTime moves [ClockManual] forward to a time since its start. An earlier time is ignored.
func (l *Limiter) SetTime(now time.Duration) error {
	return l.gate.do(func() error {
		ns := C.uint64_t(max(now, 0))
		if C.spile_limiter_set_time(l.handle, ns, nil) == C.SPILE_OK {
			return nil
		}
		// Room for a message goes on the heap, so only a failure asks for one.
		var cause C.spile_error
		return explained(C.spile_limiter_set_time(l.handle, ns, &cause), &cause)
	})
}

// LastError is the store's latest failure, or nil if it has never failed.
func (l *Limiter) LastError() error {
	return l.gate.do(func() error {
		var cause C.spile_error
		return explained(C.spile_limiter_last_error(l.handle, &cause), &cause)
	})
}

// Stats are the figures of a table, over every limiter and process that shares it.
type Stats struct {
	// Limited counts the calls that were denied, other than peeks.
	Limited uint64
	// Evicted counts the buckets that were forgotten while short of tokens, for want of room.
	Evicted uint64
	// StoreErrors counts the calls to a remote store that failed.
	StoreErrors uint64
	// Degraded counts the decisions that OnStoreError made.
	Degraded uint64
	// Live is how many buckets are short of tokens now.
	Live uint64
	// Tracked is how many were short of tokens within the idle timeout.
	Tracked uint64
	// Capacity is how many can be live at once.
	Capacity uint64
}

// Stats reads the whole table, which takes a few milliseconds for each million of capacity.
func (l *Limiter) Stats() (Stats, error) {
	stats := C.spile_stats{size: C.sizeof_spile_stats}
	err := l.gate.do(func() error { return errorOf(C.spile_limiter_stats(l.handle, &stats)) })
	return Stats{
		Limited:     uint64(stats.limited),
		Evicted:     uint64(stats.evicted),
		StoreErrors: uint64(stats.store_errors),
		Degraded:    uint64(stats.degraded),
		Live:        uint64(stats.live),
		Tracked:     uint64(stats.tracked),
		Capacity:    uint64(stats.capacity),
	}, err
}

// Version is the release of the C library, such as "0.1.0".
func Version() string {
	return C.GoString(C.spile_version())
}
