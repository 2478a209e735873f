package spile_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"spile"
	"spile/internal/redistest"
)

type redis struct {
	*redistest.Server
	url string
}

func startRedis(t *testing.T, arguments ...string) redis {
	server := must(redistest.Start(t.TempDir(), arguments...))
	t.Cleanup(server.Stop)
	return redis{server, "redis://" + server.Address}
}

// pause leaves calls unanswered until resume is called or the test ends.
func (r redis) pause(t *testing.T) (resume func()) {
	is(t, r.Signal(syscall.SIGSTOP), nil)
	eventually(t, "the server stops", func() bool {
		return strings.Contains(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", r.Pid)))), "State:\tT")
	})
	resume = func() { r.Signal(syscall.SIGCONT) }
	t.Cleanup(resume)
	return resume
}

func countOf(folder string) int {
	return len(must(os.ReadDir("/proc/self/" + folder)))
}

// parkedIn counts the goroutines that are waiting in a function's select.
func parkedIn(function string) int {
	stacks := make([]byte, 16<<20)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "[select]:\nspile."+function+"(")
}

func waitingForRedis() int {
	return parkedIn("(*queue).call")
}

func TestLimitersOnOneRedisShareBuckets(t *testing.T) {
	config := spile.Config{Rate: "1/h", Store: startRedis(t).url}
	equal(t, open(t, config).Allow("key"), true)
	equal(t, open(t, config).Allow("key"), false)
}

func TestAContextEndsACallToRedis(t *testing.T) {
	server := startRedis(t)
	limiter := open(t, spile.Config{Rate: "100/s", Store: server.url})
	resume := server.pause(t)
	for _, name := range []string{"CheckContext", "Wait", "CheckMany", "CheckAll"} {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		decision, err := everyCall(ctx, limiter, "key", 1)[name]()
		cancel()
		is(t, err, context.DeadlineExceeded)
		equal(t, decision, spile.Decision{})
	}
	resume()
	decision := must(limiter.Check("another", 1))
	equal(t, decision.Allowed && !decision.Degraded, true)
	equal(t, spile.SignalsHeld(limiter), 0)
}

func TestCancellingAsAnswersArriveLeavesNothingBehind(t *testing.T) {
	limiter := open(t, spile.Config{Rate: "1000000/s", Store: startRedis(t).url})
	together(20, func() {
		for i := range 200 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*5*time.Microsecond)
			if decision, err := limiter.CheckContext(ctx, "key", 1); decision.Allowed != (err == nil) {
				t.Errorf("got %+v with the error %v", decision, err)
			}
			cancel()
		}
	})
	equal(t, limiter.Allow("key"), true)
	equal(t, spile.SignalsHeld(limiter), 0)
}

// holdNoThreads runs 500 calls, which must succeed, while the server is paused.
func holdNoThreads(t *testing.T, server redis, call func(client string) bool) {
	// Go adds a thread for each call into C that a busy machine holds up, so few begin at once.
	const callers, atOnce = 500, 25
	resume, before := server.pause(t), countOf("task")
	results := make(chan bool)
	for caller := range callers {
		go func() { results <- call(strconv.Itoa(caller)) }()
		if begun := caller + 1; begun%atOnce == 0 {
			eventually(t, "every call is waiting", func() bool { return waitingForRedis() == begun })
		}
	}
	if added := countOf("task") - before; added > callers/4 {
		t.Errorf("%d calls added %d threads", callers, added)
	}
	resume()
	for range callers {
		equal(t, <-results, true)
	}
}

func TestWaitingCallsHoldNoThreads(t *testing.T) {
	server := startRedis(t)
	holdNoThreads(t, server, open(t, spile.Config{Rate: "1/h", Store: server.url}).Allow)
}

func TestCloseWaitsForACallToRedisAndLeavesNothingBehind(t *testing.T) {
	server := startRedis(t)
	goroutines, descriptors := runtime.NumGoroutine(), countOf("fd")
	limiter := open(t, spile.Config{Rate: "1/h", Store: server.url})
	resume := server.pause(t)
	answer := make(chan bool)
	go func() { answer <- limiter.Allow("key") }()
	eventually(t, "the call is waiting", func() bool { return waitingForRedis() == 1 })
	time.AfterFunc(20*time.Millisecond, resume)
	limiter.Close()
	equal(t, <-answer, true)
	eventually(t, "its goroutine and descriptors are gone", func() bool {
		return runtime.NumGoroutine() <= goroutines && countOf("fd") <= descriptors
	})
}

func TestOnStoreErrorAnswersInAnOutage(t *testing.T) {
	server := startRedis(t)
	answers := map[*spile.Limiter][2]bool{}
	var denying *spile.Limiter
	for choice, want := range [][2]bool{
		spile.OnStoreErrorLocal: {true, false},
		spile.OnStoreErrorAllow: {true, true},
		spile.OnStoreErrorDeny:  {false, false},
	} {
		denying = open(t, spile.Config{
			Rate: "1/h", Store: server.url, Timeout: 50 * time.Millisecond, OnStoreError: spile.OnStoreError(choice),
		})
		answers[denying] = want
	}
	server.pause(t)
	for limiter, want := range answers {
		for _, allowed := range want {
			decision := must(limiter.Check("key", 1))
			equal(t, decision.Degraded, true)
			equal(t, decision.Allowed, allowed)
		}
		is(t, limiter.LastError(), spile.ErrStore)
		stats := must(limiter.Stats())
		equal(t, stats.Degraded == 2 && stats.StoreErrors > 0, true)
	}
	err := denying.Wait(t.Context(), "key", 1)
	is(t, err, spile.ErrLimited)
	is(t, err, spile.ErrStore)
}

func TestAWaitFromAnOutageRefundsNothingToRedis(t *testing.T) {
	server := startRedis(t)
	otherHost := open(t, spile.Config{Rate: "1/h", Store: server.url})
	limiter := open(t, spile.Config{Rate: "1/h", Store: server.url, Timeout: 200 * time.Millisecond})
	equal(t, otherHost.Allow("key"), true)

	resume := server.pause(t)
	equal(t, must(limiter.Check("key", 1)).Degraded, true)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- limiter.Wait(ctx, "key", 1) }()
	eventually(t, "it sleeps", func() bool { return parkedIn("(*Limiter).Wait") == 1 })
	resume()
	eventually(t, "service resumes", func() bool { return !must(limiter.Peek("key", 1)).Degraded })
	cancel()
	is(t, <-ended, context.Canceled)
	// A refund would be on its way by now.
	time.Sleep(50 * time.Millisecond)
	equal(t, must(otherHost.Peek("key", 1)).Allowed, false)
}

func TestLocalStoreIsSharedInAnOutage(t *testing.T) {
	server := startRedis(t)
	server.pause(t)
	config := spile.Config{Rate: "1/h", Store: server.url, LocalStore: tableFile(t), Timeout: 50 * time.Millisecond}
	equal(t, open(t, config).Allow("key"), true)
	equal(t, open(t, config).Allow("key"), false)
}

func TestAWrongPasswordFailsToOpenAndIsNotShown(t *testing.T) {
	server := startRedis(t, "--requirepass", "right")
	_, err := spile.New(spile.Config{Rate: "1/s", Store: "redis://:hunter2@" + server.Address, Timeout: patience})
	is(t, err, spile.ErrStore)
	equal(t, strings.Contains(fmt.Sprint(err), "hunter2"), false)
}
