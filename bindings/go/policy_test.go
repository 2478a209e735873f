package spile_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"spile"
)

func TestVerdictFields(t *testing.T) {
	policy := policyOn(t, "memory", oneAnHour+`
		[[route]]
		name = "trial"
		path = "/trial"
		rate = "1/h"
		burst = 0
		dry_run = true`)
	passed := decide(t, policy, spile.Request{Peer: peer})
	equal(t, passed.Allowed && passed.Remaining == 0 && passed.RetryAfter == 0 && passed.Body == "", true)
	denied := decide(t, policy, spile.Request{Peer: peer})
	equal(t, !denied.Allowed && denied.Rule == "default", true)
	equal(t, denied.RetryAfter.Round(time.Second), time.Hour)
	equal(t, decide(t, policy, spile.Request{Peer: peer, Cost: 2}).RetryAfter, spile.Never)
	equal(t, decide(t, policy, spile.Request{Peer: peer, HasCost: true}).Allowed, true)
	trial := decide(t, policy, spile.Request{Peer: peer, Path: "/trial"})
	equal(t, trial.Allowed && trial.WouldDeny && trial.Rule == "trial" && trial.Remaining == -1, true)

	_, err := policy.Decide(t.Context(), spile.Request{Cost: -1})
	is(t, err, spile.ErrArgument)
}

func TestRefundAndCharge(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		policy := policyOn(t, store, "[default]\nrate = \"10/h\"")
		remaining := func() int { return decide(t, policy, spile.Request{Peer: peer, HasCost: true}).Remaining }
		decide(t, policy, spile.Request{Peer: peer})
		verdict := decide(t, policy, spile.Request{Peer: peer, Cost: 3})
		for range 2 {
			is(t, verdict.Refund(t.Context()), nil)
			equal(t, remaining(), 9)
		}
		is(t, verdict.Charge(t.Context(), 4), nil)
		is(t, verdict.Charge(t.Context(), -1), spile.ErrArgument)
		is(t, decide(t, policy, spile.Request{Peer: peer, Cost: 6}).Refund(t.Context()), nil)
		equal(t, remaining(), 5)

		hungUp, cancel := context.WithCancel(t.Context())
		cancel()
		verdict.Charge(hungUp, 2)
		eventually(t, "a client that hung up is charged", func() bool { return remaining() == 3 })

		policy.Close()
		is(t, verdict.Charge(t.Context(), 1), spile.ErrClosed)
		is(t, spile.Verdict{}.Refund(t.Context()), spile.ErrArgument)
	})
}

func TestABadPolicyNamesTheCause(t *testing.T) {
	_, err := spile.LoadPolicy(policyFile(t, "[default]\nrate = \"1/s\"\nbrust = 5\n"))
	is(t, err, spile.ErrPolicy)
	mentions(t, err, "burst")
	_, err = spile.LoadPolicy(tableFile(t) + ".toml")
	mentions(t, err, "table.toml")
	_, err = spile.LoadPolicy("a\x00b")
	is(t, err, spile.ErrArgument)
	_, err = spile.ParsePolicy(oneAnHour)
	mentions(t, err, "store")
	_, err = spile.ParsePolicy(oneAnHour, spile.WithStore("memory"), spile.WithCapacity(-1))
	is(t, err, spile.ErrArgument)
}

func TestAFileWithNoStoreIsSharedByThoseWhoLoadIt(t *testing.T) {
	path := policyFile(t, "\ufeffcapacity = 100\r\n\r\n[default]\r\nrate = \"1/h\"\r\n")
	for _, want := range []bool{true, false} {
		policy := must(spile.LoadPolicy(path))
		equal(t, decide(t, policy, spile.Request{Peer: peer}).Allowed, want)
		policy.Close()
	}
}

func TestEnabledIsOverridden(t *testing.T) {
	const denyAll = oneAnHour + "burst = 0"
	off := policyOn(t, "memory", denyAll, spile.WithEnabled(false))
	equal(t, decide(t, off, spile.Request{Peer: peer}).Allowed, true)
	on := policyOn(t, "memory", "enabled = false\n"+denyAll, spile.WithEnabled(true))
	equal(t, decide(t, on, spile.Request{Peer: peer}).Allowed, false)
}

func TestReloadKeepsSpentTokensAndSurvivesABadFile(t *testing.T) {
	path := policyFile(t, oneAnHour)
	policy := must(spile.LoadPolicy(path, spile.WithClock(spile.ClockManual), spile.WithCapacity(100)))
	defer policy.Close()
	decide(t, policy, spile.Request{Peer: peer})

	is(t, os.WriteFile(path, []byte(oneAnHour+"burst = 5"), 0o600), nil)
	is(t, policy.Reload(), nil)
	equal(t, decide(t, policy, spile.Request{Peer: peer}).Remaining, 3)

	is(t, os.WriteFile(path, []byte("[default"), 0o600), nil)
	is(t, policy.Reload(), spile.ErrPolicy)
	equal(t, decide(t, policy, spile.Request{Peer: peer}).Remaining, 2)
}

func TestAWatchedFileIsFollowedAndItsMistakesLogged(t *testing.T) {
	var log journal
	path := policyFile(t, oneAnHour)
	policy := must(spile.LoadPolicy(path, spile.WithWatch(), spile.WithStore("memory"), log.option()))
	defer policy.Close()
	handler := policy.Middleware(hello)
	burst := func() string { return get(handler, "/").Header().Get("X-RateLimit-Burst-Capacity") }

	is(t, os.WriteFile(path, []byte(oneAnHour+"brust = 7"), 0o600), nil)
	eventually(t, "the mistake is logged", func() bool { return burst() == "1" && strings.Contains(log.String(), "brust") })
	is(t, os.WriteFile(path, []byte(oneAnHour+"burst = 7"), 0o600), nil)
	eventually(t, "the change is in force", func() bool { return burst() == "7" })
}

func TestUpdatesAndCloseUnderRequests(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		policy := policyOn(t, store, oneAnHour, new(journal).option())
		handler := policy.Middleware(hello)
		var sent atomic.Int64
		together(8, func() {
			for {
				switch status := get(handler, "/", "A", "a").Code; status {
				case http.StatusServiceUnavailable:
					return
				case http.StatusOK, http.StatusTooManyRequests:
				default:
					t.Error("got the status", status)
				}
				switch count := sent.Add(1); {
				case count >= 500:
					policy.Close()
				case count%10 == 0:
					key := []string{`key = "ip"`, `key = "header:A"`}[count/10%2]
					if err := policy.UpdateTOML(patient + oneAnHour + key); err != nil && !errors.Is(err, spile.ErrClosed) {
						t.Error(err)
					}
				}
			}
		})
		_, err := policy.Decide(t.Context(), spile.Request{})
		is(t, err, spile.ErrClosed)
		_, err = policy.NewMiddleware(spile.MiddlewareConfig{})
		is(t, err, spile.ErrClosed)
	})
}

func TestAPolicyWaitsForRedisWithoutThreads(t *testing.T) {
	server := startRedis(t)
	policy := policyOn(t, server.url, "[default]\nrate = \"1000/h\"\nkey = \"header:Client\"")
	handler := policy.Middleware(hello)
	holdNoThreads(t, server, func(client string) bool { return get(handler, "/", "Client", client).Code == http.StatusOK })
	verdict := decide(t, policy, spile.Request{Peer: peer})
	holdNoThreads(t, server, func(string) bool { return verdict.Charge(t.Context(), 1) == nil })
}

func TestAContextEndsAPolicysCallToRedis(t *testing.T) {
	server := startRedis(t)
	policy := policyOn(t, server.url, oneAnHour)
	verdict := decide(t, policy, spile.Request{Peer: peer})
	resume := server.pause(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := policy.Decide(ctx, spile.Request{Peer: "192.0.2.2"})
	is(t, err, context.DeadlineExceeded)
	is(t, verdict.Refund(ctx), context.DeadlineExceeded)
	resume()
	eventually(t, "the refund is made", func() bool { return decide(t, policy, spile.Request{Peer: peer}).Allowed })
}
