package spile_test

import (
	"context"
	"testing"
	"time"

	"spile"
)

func TestWait(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		hourly := open(t, spile.Config{Rate: "1/h", Store: store, Clock: spile.ClockManual})
		untilFull := func(key string) time.Duration { return must(hourly.Peek(key, 0)).ResetAfter.Round(time.Hour) }

		t.Run("sleeps until the tokens are there", func(t *testing.T) {
			limiter := hourly.WithLimit(must(spile.NewLimit("50/s", 1)))
			is(t, limiter.Wait(t.Context(), "key", 1), nil)
			start := time.Now()
			is(t, limiter.Wait(t.Context(), "key", 1), nil)
			equal(t, time.Since(start) >= 19*time.Millisecond, true)
		})
		t.Run("refuses what it cannot get", func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			is(t, hourly.Wait(ctx, "refused", 2), spile.ErrExceedsBurst)
			is(t, hourly.Wait(ctx, "refused", 1), nil)
			is(t, hourly.Wait(ctx, "refused", 1), spile.ErrLimited)
			equal(t, untilFull("refused"), time.Hour)
		})
		t.Run("refunds when cancelled", func(t *testing.T) {
			hourly.Allow("cancelled")
			ctx, cancel := context.WithCancel(t.Context())
			ended := make(chan error)
			go func() { ended <- hourly.Wait(ctx, "cancelled", 1) }()
			// Until it has heard the store's answer, it has nothing to refund.
			eventually(t, "it sleeps", func() bool { return parkedIn("(*Limiter).Wait") == 1 })
			equal(t, untilFull("cancelled"), 2*time.Hour)
			cancel()
			is(t, <-ended, context.Canceled)
			eventually(t, "it is refunded", func() bool { return untilFull("cancelled") == time.Hour })
		})
	})
}
