package spile_test

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"spile"
)

var withStatus = spile.MiddlewareConfig{StatusPath: "/_spile"}

func TestCountersEqualTheResponses(t *testing.T) {
	const toml = "[default]\nrate = \"150/day\"\n"
	onEveryStore(t, func(t *testing.T, store string) {
		policy := policyOn(t, store, toml)
		handler := limited(t, policy, withStatus, hello)
		server := httptest.NewServer(handler)
		defer server.Close()
		var responses [600]atomic.Uint64
		together(8, func() {
			for range 50 {
				responses[must(server.Client().Head(server.URL)).StatusCode].Add(1)
			}
			if err := policy.UpdateTOML(patient + toml); err != nil {
				t.Error(err)
			}
		})
		equal(t, responses[200].Load(), 150)
		equal(t, responses[429].Load(), 250)

		var served spile.Metrics
		is(t, json.Unmarshal(get(handler, "/_spile?format=json").Body.Bytes(), &served), nil)
		for _, metrics := range []spile.Metrics{served, must(policy.Limiter().Metrics())} {
			equal(t, metrics.Allowed == 150 && metrics.Limited == 250 && metrics.Capacity == 1000, true)
			equal(t, slices.Equal(metrics.Rules, []spile.RuleMetrics{{Name: "default", Allowed: 150, Limited: 250}}), true)
			equal(t, metrics.Clients[0].Client, "127.0.0.1")
		}
		mentions(t, get(handler, "/_spile").Body, "gateway_rate_limited_total{rule=\"default\"} 250\n")
	})
}

func TestTheStatusPathIsOffUnlessAskedFor(t *testing.T) {
	equal(t, get(policyOn(t, "memory", oneAnHour).Middleware(hello), "/_spile").Body.String(), "hello")
}

func TestTheStatusPathServesEachFormatAheadOfTheLimit(t *testing.T) {
	policy := policyOn(t, "memory", oneAnHour+`key = "header:Key"`)
	handler := limited(t, policy, withStatus, hello)
	for range 5 {
		get(handler, "/", "Key", "a-long-secret-api-key")
	}
	for accept, want := range map[string]string{"text/html": "text/html", "application/json": "application/json", "*/*": "text/plain"} {
		response := get(handler, "/_spile", "Accept", accept, "Key", "a-long-secret-api-key")
		equal(t, response.Code, 200)
		mentions(t, response.Header().Get("Content-Type"), want)
		equal(t, response.Header().Get("Cache-Control"), "no-store")
		equal(t, strings.Contains(response.Body.String(), "secret-api-key"), false)
	}
	equal(t, serve(handler, httptest.NewRequest("POST", "/_spile", nil)).Code, 405)
	policy.Close()
	equal(t, get(handler, "/_spile").Code, 503)
}

func TestPlainLimitersAreReportedTogether(t *testing.T) {
	var limiters []*spile.Limiter
	for i := range 2 {
		limiters = append(limiters, open(t, spile.Config{Rate: "1/h", DenyAll: true, Name: fmt.Sprint(i)}))
		limiters[i].Allow("key")
	}
	equal(t, must(limiters[0].Metrics()).Limited, 1)
	mentions(t, get(spile.StatusHandler(limiters...), "/?format=json").Body, `"gateway.rate_limited_total":2`)
}
