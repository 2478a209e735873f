package main

import (
	"cmp"
	"context"
	"log"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sethvargo/go-limiter/memorystore"
	"golang.org/x/time/rate"

	"spile"
)

// A load is a limit of tokens in each period, with a burst of as many, and who sends the requests.
type load struct {
	work, goal          string
	clients, goroutines int
	rate                string
	tokens              int
	period              time.Duration
}

const (
	generous       = "1000000000/s"
	generousTokens = 1_000_000_000
)

func allowRows() {
	const row = "Go Allow"
	if !wanted(row) {
		return
	}
	for _, l := range []load{
		{"1,000 keys", "1.5", 1000, 1, generous, generousTokens, time.Second},
		{"1,000,000 keys", "3", 1_000_000, 1, generous, generousTokens, time.Second},
		{"2 goroutines, 100,000 keys", "-", 100_000, 2, generous, generousTokens, time.Second},
		{"denied, 1,000 keys", "-", 1000, 1, "1/day", 1, 24 * time.Hour},
	} {
		log.Print(row, ", ", l.work)
		timings := l.race()
		ours, floor, peers := timings[0], timings[1], timings[2:]
		// Starting the goroutines takes a few.
		if ours.allocations > 0.001 {
			log.Fatalf("Allow allocates %v times", ours.allocations)
		}
		fastest := slices.MinFunc(peers, func(a, b timing) int { return cmp.Compare(a.ns, b.ns) })
		printBeside(row, l.work, ours, fastest, l.goal)
		if l.goal != "-" {
			printBeside("Floor: "+row, l.work, floor, fastest, "-")
		}
	}
}

func (l load) race() []timing {
	calls := max(l.clients, 400_000)
	t := newTraffic(l.clients, calls, "")
	limiter := must(spile.New(spile.Config{Rate: l.rate}))
	defer limiter.Close()
	ctx := context.Background()
	store := must(memorystore.New(&memorystore.Config{Tokens: uint64(l.tokens), Interval: l.period}))
	defer store.Close(ctx)
	take := func(key string) bool {
		_, _, _, ok, _ := store.Take(ctx, key)
		return ok
	}
	grants := calls
	if l.tokens == 1 {
		grants = 0
	}
	return race(calls, grants,
		l.contender(t, "spile", limiter.Allow),
		l.contender(t, "a bare table in C", bareTable(l.clients, grants > 0)),
		l.contender(t, "x/time/rate in a map", l.limitersInAMap()),
		l.contender(t, "sethvargo/go-limiter", take))
}

func (l load) contender(t traffic, name string, allow func(string) bool) contender {
	granted(t.clients, allow)
	return contender{name, func() int {
		var grants atomic.Int64
		var group sync.WaitGroup
		for share := range slices.Chunk(t.requests, len(t.requests)/l.goroutines) {
			group.Go(func() {
				grants.Add(int64(granted(share, allow)))
			})
		}
		group.Wait()
		return int(grants.Load())
	}}
}

// limitersInAMap never forgets a client, which spares it the sweeps that a real server needs.
func (l load) limitersInAMap() func(string) bool {
	var mutex sync.Mutex
	limiters := map[string]*rate.Limiter{}
	return func(key string) bool {
		mutex.Lock()
		limiter := limiters[key]
		if limiter == nil {
			limiter = rate.NewLimiter(rate.Limit(float64(l.tokens)/l.period.Seconds()), l.tokens)
			limiters[key] = limiter
		}
		mutex.Unlock()
		return limiter.Allow()
	}
}
