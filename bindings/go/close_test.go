package spile_test

import (
	"errors"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"spile"
)

func isMapped(path string) bool {
	return strings.Contains(string(must(os.ReadFile("/proc/self/maps"))), path)
}

// existingTable is there before the test opens it, so that it is mapped under its own name.
func existingTable(t *testing.T) string {
	path := tableFile(t)
	open(t, spile.Config{Rate: "1/s", Store: path}).Close()
	return path
}

func TestAClosedOrZeroLimiterDenies(t *testing.T) {
	closed := open(t, spile.Config{Rate: "1/s"})
	view := closed.WithLimit(closed.Limit())
	is(t, closed.Close(), nil)
	for _, limiter := range []*spile.Limiter{closed, view, {}} {
		equal(t, limiter.Allow("key"), false)
		everyCallFails(t, limiter, "key", 1, spile.ErrClosed)
		_, err := limiter.Stats()
		is(t, err, spile.ErrClosed)
		is(t, limiter.SetLimit(view.Limit()), spile.ErrClosed)
		is(t, limiter.SetTime(0), spile.ErrClosed)
		is(t, limiter.Close(), nil)
	}
}

func TestCloseUnderCallsInFlight(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		for range 20 {
			// Stats stays in a table this large for long enough to be there when it is unmapped.
			limiter := open(t, spile.Config{Rate: "1000000/s", Store: store, Capacity: 200_000})
			calls := everyCall(t.Context(), limiter, "key", 1)
			calls["Stats"] = func() (spile.Decision, error) {
				_, err := limiter.Stats()
				return spile.Decision{}, err
			}
			var made atomic.Int64
			together(8, func() {
				for {
					for name, call := range calls {
						limiter.Allow("key")
						if _, err := call(); errors.Is(err, spile.ErrClosed) {
							return
						} else if err != nil {
							t.Error(name, err)
						}
						if made.Add(1) >= 100 {
							limiter.Close()
						}
					}
				}
			})
		}
	})
}

func TestCloseUnmapsTheTable(t *testing.T) {
	path := existingTable(t)
	limiter := open(t, spile.Config{Rate: "1/s", Store: path})
	equal(t, isMapped(path), true)
	limiter.Close()
	equal(t, isMapped(path), false)
}

func TestAForgottenLimiterIsFreedAfterItsLastView(t *testing.T) {
	path := existingTable(t)
	view := must(spile.New(spile.Config{Rate: "1/s", Store: path})).WithLimit(spile.Limit{})
	for range 3 {
		runtime.GC()
	}
	equal(t, isMapped(path), true)
	equal(t, view.Allow("key"), true)
	eventually(t, "the table is unmapped", func() bool {
		runtime.GC()
		return !isMapped(path)
	})
}
