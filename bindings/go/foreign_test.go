package spile_test

import (
	"context"
	"errors"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"spile"
)

type storeFunc func(ctx context.Context, key string, rate float64, burst int) (bool, error)

func (f storeFunc) Allow(ctx context.Context, key string, rate float64, burst int) (bool, error) {
	return f(ctx, key, rate, burst)
}

func answering(allowed bool, err error) storeFunc {
	return func(context.Context, string, float64, int) (bool, error) { return allowed, err }
}

func TestAForeignStoreDecides(t *testing.T) {
	spent := map[string]int{}
	store := storeFunc(func(_ context.Context, key string, rate float64, burst int) (bool, error) {
		equal(t, regexp.MustCompile("^[0-9a-f]{32}$").MatchString(key), true)
		equal(t, rate, 0.25)
		spent[key]++
		return spent[key] <= burst, nil
	})
	policy := policyOn(t, "memory", `[default]
		rate = "15/min"
		burst = 2
		key = "header:Key"
		[[route]]
		path = "/health"
		enabled = false`)
	handler := limited(t, policy, spile.MiddlewareConfig{Store: store}, hello)
	for _, key := range []string{"a", "a", "b"} {
		equal(t, get(handler, "/", "Key", key).Code, 200)
	}
	equal(t, get(handler, "/health", "Key", "c").Code, 200)
	equal(t, len(spent), 2)

	denied := get(handler, "/", "Key", "a")
	equal(t, denied.Code, 429)
	equal(t, denied.Header().Get("Retry-After"), "4")
	equal(t, denied.Body.String(), `{"error":"rate limit exceeded","retryAfter":4}`)
	metrics := must(policy.Limiter().Metrics())
	equal(t, metrics.Limited, 1)
	equal(t, metrics.Tracked, 0)
}

func TestASpileStoreServesAsAForeignOne(t *testing.T) {
	onEveryStore(t, func(t *testing.T, location string) {
		store := open(t, spile.Config{Rate: "1/s", Store: location}).Store()
		for _, want := range []int{200, 429} {
			handler := limited(t, policyOn(t, "memory", oneAnHour), spile.MiddlewareConfig{Store: store}, hello)
			equal(t, get(handler, "/").Code, want)
		}
	})
}

func TestAForeignStoreRulesOutOtherPolicies(t *testing.T) {
	config := spile.MiddlewareConfig{Store: answering(true, nil)}
	for _, more := range []string{"burst = 5\ncost = 2", `also = [{ rate = "5/day" }]`, "[[always]]\nrate = \"5/s\""} {
		_, err := policyOn(t, "memory", oneAnHour+more).NewMiddleware(config)
		is(t, err, spile.ErrPolicy)

		policy := policyOn(t, "memory", oneAnHour)
		limited(t, policy, config, hello)
		mentions(t, policy.UpdateTOML(patient+oneAnHour+more), "this store")
	}
}

func TestOnStoreErrorAnswersForAForeignStore(t *testing.T) {
	for choice, statuses := range [][]int{
		spile.OnStoreErrorLocal: {200, 429},
		spile.OnStoreErrorAllow: {200, 200},
		spile.OnStoreErrorDeny:  {429, 429},
	} {
		var log journal
		config := spile.MiddlewareConfig{Store: answering(true, errors.New("unplugged")), OnStoreError: spile.OnStoreError(choice)}
		handler := limited(t, policyOn(t, "memory", oneAnHour, log.option()), config, hello)
		for _, want := range statuses {
			equal(t, get(handler, "/").Code, want)
		}
		mentions(t, &log, "unplugged")
		for range 10 {
			get(handler, "/")
		}
		// The minute may turn once.
		equal(t, strings.Count(log.String(), "\n") <= 2, true)
	}
}

func TestHangingUpIsNoWayRoundAForeignStore(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	store := storeFunc(func(ctx context.Context, _ string, _ float64, _ int) (bool, error) { return false, ctx.Err() })
	config := spile.MiddlewareConfig{Store: store, OnStoreError: spile.OnStoreErrorAllow}
	handler := limited(t, policyOn(t, "memory", oneAnHour), config, hello)
	equal(t, serve(handler, httptest.NewRequestWithContext(ctx, "GET", "/", nil)).Code, 503)
}

func TestAForeignStoreThatPanicsDoesNotHoldUpClose(t *testing.T) {
	store := storeFunc(func(context.Context, string, float64, int) (bool, error) { panic("broken") })
	policy := policyOn(t, "memory", oneAnHour)
	defer policy.Close()
	defer func() { mentions(t, recover(), "broken") }()
	get(limited(t, policy, spile.MiddlewareConfig{Store: store}, hello), "/")
}
