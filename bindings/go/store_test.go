package spile_test

import (
	"math"
	"testing"

	"spile"
)

func admitted(t *testing.T, store spile.RateLimitStore, rate float64, burst int) (count int) {
	for range burst + 2 {
		if must(store.Allow(t.Context(), "key", rate, burst)) {
			count++
		}
	}
	return count
}

func TestStore(t *testing.T) {
	onEveryStore(t, func(t *testing.T, location string) {
		store := must(spile.NewStore(spile.Config{Store: location, Capacity: 1000, Timeout: patience}))
		for _, burst := range []int{0, 1, 5} {
			equal(t, admitted(t, store, 1.0/3600, burst), burst)
		}
		equal(t, store.Limiter().WithLimit(must(spile.NewLimit("1/h", 5))).Allow("key"), false)

		for rate, burst := range map[float64]int{0: 1, math.NaN(): 1, 1: -1} {
			allowed, err := store.Allow(t.Context(), "key", rate, burst)
			equal(t, allowed, false)
			is(t, err, spile.ErrLimit)
		}
		is(t, store.Close(), nil)
		_, err := store.Allow(t.Context(), "key", 1, 1)
		is(t, err, spile.ErrClosed)
	})
}

func TestStoreTellsApartMoreLimitsThanItCaches(t *testing.T) {
	store := open(t, spile.Config{Rate: "1/s", Capacity: 10_000, Clock: spile.ClockManual}).Store()
	for i := range 5000 {
		equal(t, admitted(t, store, float64(1+i/4), i%4), i%4)
	}
}

func TestStoreTakesNoLimitWhenOpened(t *testing.T) {
	_, err := spile.NewStore(spile.Config{Rate: "1/s"})
	is(t, err, spile.ErrArgument)
}
