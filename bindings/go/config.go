package spile

// #include <spile.h>
import "C"

import (
	"cmp"
	"fmt"
	"time"
)

// Config says how to open a [Limiter]. Only Rate is needed: zero is each field's default.
type Config struct {
	// Rate is like "100/s", "2.5/s", "30/min", "5/15min" or "100 per minute".
	Rate string
	// Burst is the most tokens that a bucket holds. The default is the rate's count, rounded up.
	Burst int
	// DenyAll makes the burst 0.
	DenyAll bool
	// Limit is given in place of Rate, Burst and DenyAll.
	Limit Limit

	// Store is "memory" (the default) for this process, a file's path for every process on the host
	// that opens it, or a Redis URL for every host.
	Store string
	// Name keeps limiters that share a store apart.
	Name string
	// Group shares a table file with a group, by name or number. By default it is its owner's alone.
	Group string
	// Capacity is how many buckets can be short of tokens at once, at 32 bytes each. The default is
	// a million, or what an existing table has.
	Capacity int
	// WhenFull says what happens past Capacity.
	WhenFull WhenFull
	// IdleTimeout is how long a full bucket still counts as tracked. The default is ten minutes.
	IdleTimeout time.Duration
	// Clock says where the time comes from.
	Clock Clock

	// Timeout is one deadline for a whole call to Redis. The default is 100 ms.
	Timeout time.Duration
	// OnStoreError says who answers when Redis does not.
	OnStoreError OnStoreError
	// LocalStore is the file for this host's own table beside Redis. By default each process has
	// its own.
	LocalStore string
}

// A Clock is a source of time.
type Clock uint32

const (
	// ClockPrecise is the kernel's monotonic clock.
	ClockPrecise Clock = C.SPILE_CLOCK_PRECISE
	// ClockCoarse is the same as of the kernel's last tick, 1 to 10 ms ago. It can be cheaper,
	// and any span can get up to one tick's worth of tokens more or fewer.
	ClockCoarse Clock = C.SPILE_CLOCK_COARSE
	// ClockManual is whatever SetTime last said, starting at zero.
	ClockManual Clock = C.SPILE_CLOCK_MANUAL
)

// WhenFull is what a table does past its capacity.
type WhenFull uint32

const (
	// WhenFullEvict forgets a bucket that is about to be full, and counts it.
	WhenFullEvict WhenFull = C.SPILE_WHEN_FULL_EVICT
	// WhenFullDeny denies the newcomer.
	WhenFullDeny WhenFull = C.SPILE_WHEN_FULL_DENY
)

// OnStoreError is what a limiter does when a remote store fails.
type OnStoreError uint32

const (
	// OnStoreErrorLocal applies the same limit on this host's own table.
	OnStoreErrorLocal OnStoreError = C.SPILE_ON_STORE_ERROR_LOCAL
	// OnStoreErrorAllow allows.
	OnStoreErrorAllow OnStoreError = C.SPILE_ON_STORE_ERROR_ALLOW
	// OnStoreErrorDeny denies.
	OnStoreErrorDeny OnStoreError = C.SPILE_ON_STORE_ERROR_DENY
)

func (c Config) limit() (Limit, error) {
	switch {
	case !c.Limit.isZero() && c.spellsLimit():
		return Limit{}, fmt.Errorf("%w: Limit stands in place of Rate, Burst and DenyAll", ErrArgument)
	case !c.Limit.isZero():
		return c.Limit, nil
	case c.DenyAll && c.Burst != 0:
		return Limit{}, fmt.Errorf("%w: DenyAll contradicts a Burst of %d", ErrArgument, c.Burst)
	case c.DenyAll || c.Burst != 0:
		return NewLimit(c.Rate, c.Burst)
	default:
		return ParseLimit(c.Rate)
	}
}

func (c Config) spellsLimit() bool {
	return c.Rate != "" || c.Burst != 0 || c.DenyAll
}

func (c Config) open() (*C.spile_limiter, error) {
	limit, err := c.limit()
	var texts cStrings
	defer texts.Unpin()
	texts.Pin(&limit)
	options := C.spile_options{
		size:            C.sizeof_spile_options,
		limit:           &limit.c,
		store:           texts.add("Store", c.Store),
		name:            texts.add("Name", c.Name),
		group:           texts.add("Group", c.Group),
		local_store:     texts.add("LocalStore", c.LocalStore),
		capacity:        C.uint64_t(c.Capacity),
		idle_timeout_ns: C.uint64_t(c.IdleTimeout),
		timeout_ns:      C.uint64_t(c.Timeout),
		clock:           C.uint32_t(c.Clock),
		when_full:       C.uint32_t(c.WhenFull),
		on_store_error:  C.uint32_t(c.OnStoreError),
	}
	err = cmp.Or(err, texts.err, notNegative("Capacity", c.Capacity),
		notNegative("IdleTimeout", c.IdleTimeout), notNegative("Timeout", c.Timeout))
	if err != nil {
		return nil, err
	}
	var handle *C.spile_limiter
	var cause C.spile_error
	err = explained(C.spile_limiter_new(&options, &handle, &cause), &cause)
	return handle, err
}
