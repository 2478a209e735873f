package spile_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"spile"
)

// together runs work on count goroutines, and waits for them.
func together(count int, work func()) {
	var group sync.WaitGroup
	for range count {
		group.Go(func() {
			work()
		})
	}
	group.Wait()
}

// everyCall has each operation that can fail, on one key and for one cost.
func everyCall(ctx context.Context, l *spile.Limiter, key string, cost int) map[string]func() (spile.Decision, error) {
	return map[string]func() (spile.Decision, error){
		"Check":        func() (spile.Decision, error) { return l.Check(key, cost) },
		"CheckContext": func() (spile.Decision, error) { return l.CheckContext(ctx, key, cost) },
		"Peek":         func() (spile.Decision, error) { return l.Peek(key, cost) },
		"Reserve":      func() (spile.Decision, error) { return l.Reserve(key, cost, spile.Never) },
		"TakeUpTo":     func() (spile.Decision, error) { return l.TakeUpTo(key, cost) },
		"Charge":       func() (spile.Decision, error) { return l.Charge(key, cost) },
		"Refund":       func() (spile.Decision, error) { return l.Refund(key, cost) },
		"Wait":         func() (spile.Decision, error) { return spile.Decision{}, l.Wait(ctx, key, cost) },
		"CheckMany": func() (spile.Decision, error) {
			decisions, err := l.CheckMany(ctx, []string{"other", key}, cost)
			return decisions[0], err
		},
		"CheckAll": func() (spile.Decision, error) {
			joint, err := l.CheckAll(ctx, spile.Operation{Key: "other", Tokens: 1}, spile.Operation{Key: key, Tokens: cost})
			return joint.Decision, err
		},
	}
}

func everyCallFails(t *testing.T, limiter *spile.Limiter, key string, cost int, want error) {
	calls := everyCall(t.Context(), limiter, key, cost)
	if want == spile.ErrKeyTooLong {
		delete(calls, "CheckMany")
	}
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			decision, err := call()
			is(t, err, want)
			equal(t, decision, spile.Decision{})
		})
	}
}

func TestBadArgumentsDenyAndTakeNothing(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		limiter := open(t, spile.Config{Rate: "1/h", Store: store})
		tooLong := strings.Repeat("k", spile.MaxKeyLen+1)
		equal(t, limiter.Allow(tooLong), false)
		everyCallFails(t, limiter, tooLong, 1, spile.ErrKeyTooLong)
		everyCallFails(t, limiter, "key", -1, spile.ErrArgument)
		_, err := limiter.Apply(t.Context(), spile.Operation{Key: "key", Tokens: 1, Action: 99})
		is(t, err, spile.ErrArgument)
		is(t, limiter.SetLimit(spile.Limit{}), spile.ErrLimit)
		equal(t, limiter.Allow("key") && limiter.Allow("other"), true)
	})
}

func TestAKeyIsAnyBytes(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		limiter := open(t, spile.Config{Rate: "1/h", Store: store})
		keys := []string{"", "\x00", "a", "a\x00b", "\xff", strings.Repeat("k", spile.MaxKeyLen)}
		for _, key := range keys {
			equal(t, limiter.Allow(key), true)
		}
		for _, decision := range must(limiter.CheckMany(t.Context(), keys, 1)) {
			equal(t, decision.Allowed, false)
		}
	})
}

func TestACostIsNeverTruncated(t *testing.T) {
	decision := must(open(t, spile.Config{Rate: "5/h"}).Check("key", 1<<32+1))
	equal(t, decision, spile.Decision{Remaining: 5, RetryAfter: spile.Never})
}

func TestANegativeMaxWaitIsNoWait(t *testing.T) {
	limiter := open(t, spile.Config{Rate: "1/h"})
	equal(t, must(limiter.Reserve("key", 1, -time.Second)).Allowed, true)
	equal(t, must(limiter.Reserve("key", 1, -time.Second)).Allowed, false)
}

func TestAnEndedContextTakesNothing(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		limiter := open(t, spile.Config{Rate: "1/h", Store: store})
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		calls := everyCall(ctx, limiter, "key", 1)
		for _, name := range []string{"CheckContext", "Wait", "CheckMany", "CheckAll"} {
			_, err := calls[name]()
			is(t, err, context.Canceled)
		}
		equal(t, limiter.Allow("key"), true)
	})
}

func TestGoroutinesShareExactlyTheBurst(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		limiter := open(t, spile.Config{Rate: "1/day", Burst: 1000, Store: store})
		var admitted atomic.Int64
		together(50, func() {
			for range 40 {
				if limiter.Allow("key") {
					admitted.Add(1)
				}
			}
		})
		equal(t, admitted.Load(), 1000)
	})
}

func TestAViewHasItsOwnBuckets(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		limiter := open(t, spile.Config{Rate: "1/h", Store: store})
		limit := must(spile.ParseLimit("3/h"))
		view := limiter.WithLimit(limit)
		equal(t, view.Limit(), limit)
		equal(t, view.Allow("key"), true)
		equal(t, must(view.CheckMany(t.Context(), []string{"key"}, 1))[0].Remaining, 1)
		equal(t, must(view.CheckAll(t.Context(), spile.Operation{Key: "key", Tokens: 1})).Allowed, true)
		equal(t, view.Allow("key"), false)
		equal(t, limiter.Allow("key"), true)
	})
}

func TestCheckMany(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		limiter := open(t, spile.Config{Rate: "1/day", Burst: 200, Store: store, Clock: spile.ClockManual})
		equal(t, len(must(limiter.CheckMany(t.Context(), nil, 1))), 0)
		keys := strings.Fields(strings.Repeat("a bb ", 150))
		for i, decision := range must(limiter.CheckMany(t.Context(), keys, 2)) {
			equal(t, decision.Allowed, i < 200)
			equal(t, decision.Remaining, max(0, 198-i/2*2))
		}
		mixed := must(limiter.CheckMany(t.Context(), []string{strings.Repeat("k", 2*spile.MaxKeyLen), "c"}, 1))
		equal(t, !mixed[0].Allowed && mixed[0].RetryAfter == spile.Never && mixed[1].Allowed, true)
		is(t, limiter.CheckManyInto(t.Context(), nil, keys, 1), spile.ErrArgument)
	})
}

func TestCheckAll(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		limiter := open(t, spile.Config{Rate: "5/h", Store: store, Clock: spile.ClockManual})
		user := spile.Operation{Key: "user", Tokens: 2}
		team := spile.Operation{Key: "team", Tokens: 1, Limit: must(spile.ParseLimit("1/h"))}
		joint := must(limiter.CheckAll(t.Context(), user, team))
		equal(t, joint.Allowed && joint.DeniedBy == -1 && joint.Remaining == 0, true)

		joint = must(limiter.CheckAll(t.Context(), user, team))
		equal(t, !joint.Allowed && joint.DeniedBy == 1, true)
		equal(t, must(limiter.Peek("user", 0)).Remaining, 3)

		team.Action, team.MaxWait = spile.ActionReserve, spile.Never
		joint = must(limiter.CheckAll(t.Context(), user, team))
		equal(t, joint.Allowed, true)
		equal(t, joint.RetryAfter.Round(time.Second), time.Hour)

		equal(t, must(limiter.CheckAll(t.Context())).Allowed, true)
		equal(t, must(limiter.CheckAll(t.Context(), make([]spile.Operation, spile.MaxAllOrNothing)...)).Allowed, true)
		_, err := limiter.CheckAll(t.Context(), make([]spile.Operation, spile.MaxAllOrNothing+1)...)
		is(t, err, spile.ErrArgument)
		_, err = limiter.CheckAll(t.Context(), spile.Operation{Action: spile.ActionReset})
		is(t, err, spile.ErrArgument)
	})
}
