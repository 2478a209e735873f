package spile_test

import (
	"net/http"
	"os"
	"strconv"
	"testing"
	"time"

	"spile"
)

func built(t *testing.T, config spile.PolicyConfig) *spile.Policy {
	t.Helper()
	policy, err := spile.NewPolicy(config)
	is(t, err, nil)
	t.Cleanup(func() { policy.Close() })
	return policy
}

func TestRulesBuiltInCode(t *testing.T) {
	policy := built(t, spile.PolicyConfig{
		Store: "memory", Capacity: 100, Clock: spile.ClockManual, WhenFull: spile.WhenFullDeny, IdleTimeout: 1500 * time.Millisecond,
		TrustedProxies: []string{"10.0.0.0/8"}, ForwardedHeader: "X-Client", Exempt: []string{"192.0.2.9"}, IPv6Prefix: 48,
		Default: spile.Rule{Rate: "10/h", Key: []string{"user", "ip"}, Plans: map[string]spile.Plan{
			"pro": {Rate: "10/h", Burst: 50}, "banned": {Rate: "1/h", DenyAll: true}, "staff": {Disabled: true},
		}},
		Routes: []spile.Rule{
			{Path: "/health", Disabled: true},
			{Path: "/free", Rate: "3/h", Free: true},
			{Path: "/trial", Rate: "1/h", DenyAll: true, DryRun: true},
			{Path: "/orders", Methods: []string{"POST"}, Hosts: []string{"shop.example"}, Rate: "100/h", Cost: 2,
				Also: []spile.Rule{{Rate: "7/day"}}},
		},
		Always: []spile.Rule{{Name: "all", Rate: "1000/h", Key: []string{"global"}}},
	})
	for i, c := range []struct {
		request   spile.Request
		allowed   bool
		remaining int
	}{
		{spile.Request{Peer: peer, Plan: "staff"}, true, 999},
		{spile.Request{Peer: peer, Path: "/trial"}, true, 998},
		{spile.Request{Peer: peer}, true, 9},
		{spile.Request{Peer: "10.0.0.1", Header: http.Header{"x-client": {"192.0.2.1"}}}, true, 8},
		{spile.Request{Peer: peer, User: "alice"}, true, 9},
		{spile.Request{Peer: "2001:db8:0:1::1"}, true, 9},
		{spile.Request{Peer: "2001:db8:0:2::1"}, true, 8},
		{spile.Request{Peer: peer, User: "bob", Plan: "pro"}, true, 49},
		{spile.Request{Peer: peer, Plan: "banned"}, false, 0},
		{spile.Request{Peer: "192.0.2.9"}, true, -1},
		{spile.Request{Peer: peer, Path: "/health"}, true, -1},
		{spile.Request{Peer: peer, Path: "/orders", Method: "POST", Host: "shop.example"}, true, 5},
		{spile.Request{Peer: peer, Path: "/orders", Method: "POST", Host: "other.example"}, true, 7},
		{spile.Request{Peer: peer, Path: "/free", Cost: 2}, true, 1},
	} {
		if verdict := decide(t, policy, c.request); verdict.Allowed != c.allowed || verdict.Remaining != c.remaining {
			t.Errorf("request %d got %+v", i, verdict)
		}
	}
	for range 3 {
		equal(t, decide(t, policy, spile.Request{Peer: peer, Path: "/free"}).Allowed, true)
	}
	equal(t, must(policy.Limiter().Stats()).Capacity, 100)
}

func TestResponsesBuiltInCode(t *testing.T) {
	config := spile.PolicyConfig{
		Store: "memory", Capacity: 100, Headers: "ietf", Status: 503, Body: "<p>later", ContentType: "text/html",
		Default: spile.Rule{Name: "site", Rate: "1/h", DenyAll: true},
	}
	policy := built(t, config)
	handler := policy.Middleware(hello)
	response := get(handler, "/")
	equal(t, response.Code, 503)
	equal(t, response.Body.String(), "<p>later")
	equal(t, response.Header().Get("Content-Type"), "text/html")
	mentions(t, response.Header().Get("RateLimit-Policy"), `"site"`)

	for _, config.DryRun = range []bool{true, false} {
		config.Disabled = !config.DryRun
		is(t, policy.Update(config), nil)
		equal(t, get(handler, "/").Code, 200)
	}
}

func TestAStoreBuiltInCode(t *testing.T) {
	server := startRedis(t)
	server.pause(t)
	local := tableFile(t)
	policy := built(t, spile.PolicyConfig{
		Store: server.url, Name: "shop", LocalStore: local, Group: strconv.Itoa(os.Getgid()), Capacity: 100,
		Timeout: 50 * time.Millisecond, OnStoreError: spile.OnStoreErrorDeny, Default: spile.Rule{Rate: "1/h"},
	})
	verdict := decide(t, policy, spile.Request{Peer: peer})
	equal(t, verdict.Degraded && !verdict.Allowed, true)
	is(t, policy.Limiter().LastError(), spile.ErrStore)
	equal(t, must(os.Stat(local)).Mode().Perm(), 0o660)
}

func TestABadConfigInCodeNamesTheCause(t *testing.T) {
	for mention, config := range map[string]spile.PolicyConfig{
		"fast":      {Default: spile.Rule{Rate: "fast"}},
		"-1":        {Default: spile.Rule{Rate: "1/s", Burst: -1}},
		"DenyAll":   {Default: spile.Rule{Rate: "1/s", Burst: 2, DenyAll: true}},
		"Free":      {Default: spile.Rule{Rate: "1/s", Cost: 2, Free: true}},
		"path":      {Routes: []spile.Rule{{Rate: "1/s"}}},
		"clock":     {Clock: 9},
		"when_full": {WhenFull: 9},
		"timeout":   {Timeout: -time.Second},
	} {
		config.Store = "memory"
		_, err := spile.NewPolicy(config)
		is(t, err, spile.ErrPolicy)
		mentions(t, err, mention)
	}
}
