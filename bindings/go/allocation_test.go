//go:build !race

package spile_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"spile"
)

func TestOperationsDoNotAllocate(t *testing.T) {
	limiter := open(t, spile.Config{Rate: "1000000000/s"})
	ctx, store, limit := t.Context(), limiter.Store(), must(spile.ParseLimit("5/h"))
	keys, decisions := []string{"a", "b"}, make([]spile.Decision, 2)
	calls := map[string]func(){
		"a key on the stack": func() {
			key := []byte{'k', 'e', 'y'}
			limiter.Allow(string(key))
			limiter.Check(string(key), 1)
		},
		"WithLimit":     func() { limiter.WithLimit(limit).Allow("key") },
		"Reset":         func() { limiter.Reset("key") },
		"Store.Allow":   func() { store.Allow(ctx, "key", 2.5, 5) },
		"PerSecond":     func() { spile.PerSecond(2.5, 5) },
		"CheckManyInto": func() { limiter.CheckManyInto(ctx, decisions, keys, 1) },
	}
	for name, call := range everyCall(ctx, limiter, "key", 1) {
		if name != "CheckMany" {
			calls[name] = func() { must(call()) }
		}
	}
	for name, call := range calls {
		if allocations := testing.AllocsPerRun(100, call); allocations != 0 {
			t.Errorf("%s allocates %v times", name, allocations)
		}
	}
}

func TestMiddlewareAllocatesOnlyAnOccasionalBlock(t *testing.T) {
	policy := policyOn(t, "memory", "[default]\nrate = \"100000/h\"\nkey = \"header:Key\"")
	handler := policy.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	response, request := httptest.NewRecorder(), httptest.NewRequest("GET", "/a?b", nil)
	request.Header.Set("Key", "key")
	allocations := testing.AllocsPerRun(10, func() {
		for range 1000 {
			handler.ServeHTTP(response, request)
		}
	})
	equal(t, remainingOf(response), "89000")
	if allocations > 25 {
		t.Errorf("a thousand requests allocate %v times", allocations)
	}
}
