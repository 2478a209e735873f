// Bench times spile from Go beside its peers, and prints one tab-separated row for each figure. An
// argument selects the rows whose name contains it.
//
// It is a module of its own, so that the peers are no dependencies of spile's users.
package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
)

const rounds = 5

func main() {
	log.SetFlags(0)
	floorRow()
	allowRows()
	middlewareRows()
	operationRows()
	upkeepRows()
}

func wanted(row string) bool {
	return len(os.Args) < 2 || strings.Contains(row, os.Args[1])
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A contender's pass does the work once, and says how many calls were granted.
type contender struct {
	name string
	pass func() (grants int)
}

// A timing is the median time of one call, and the fewest allocations that it made.
type timing struct {
	name            string
	ns, allocations float64
}

// race has the contenders take turns. Each pass must make calls calls and get grants grants.
func race(calls, grants int, contenders ...contender) []timing {
	times, allocations := make([][]float64, len(contenders)), make([][]float64, len(contenders))
	runtime.GC()
	for range rounds {
		for i, c := range contenders {
			before, start := allocated(), time.Now()
			granted := c.pass()
			times[i] = append(times[i], float64(time.Since(start))/float64(calls))
			allocations[i] = append(allocations[i], float64(allocated()-before)/float64(calls))
			if granted != grants {
				log.Fatalf("%s granted %d, not %d", c.name, granted, grants)
			}
		}
	}
	var timings []timing
	for i, c := range contenders {
		slices.Sort(times[i])
		timings = append(timings, timing{c.name, times[i][rounds/2], slices.Min(allocations[i])})
		log.Printf("  %s: %.1f ns, %.3f allocations", c.name, timings[i].ns, timings[i].allocations)
	}
	return timings
}

func allocated() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

func printAlone(row, work string, figure float64, unit string) {
	fmt.Printf("go\t%s: %s\t%.1f\t-\t-\t%s\t-\n", row, work, figure, unit)
}

func printBeside(row, work string, ours, peer timing, goal string) {
	fmt.Printf("go\t%s: %s\t%.1f\t%s\t%.1f\tns\t%s\n", row, work, ours.ns, peer.name, peer.ns, goal)
}

// traffic is distinct clients, and requests that are drawn from them at random.
type traffic struct {
	clients, requests []string
}

// newTraffic uses dotted quads with a suffix. Each request has its own copy of its key, as one that
// has just been read would.
func newTraffic(clients, requests int, suffix string) traffic {
	var t traffic
	for i := range uint32(clients) {
		// An odd multiplier scatters the addresses and keeps them distinct.
		n := i * 0x9e3779b1
		t.clients = append(t.clients, netip.AddrFrom4([4]byte{203, byte(n >> 16), byte(n >> 8), byte(n)}).String()+suffix)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range requests {
		t.requests = append(t.requests, strings.Clone(t.clients[random.IntN(clients)]))
	}
	return t
}

// contender has seen every client once.
func (t traffic) contender(name string, allow func(key string) bool) contender {
	granted(t.clients, allow)
	return contender{name, func() int { return granted(t.requests, allow) }}
}

func granted(keys []string, allow func(key string) bool) (grants int) {
	for _, key := range keys {
		if allow(key) {
			grants++
		}
	}
	return grants
}

// sizes are the numbers of clients that rows are timed at.
var sizes = []struct {
	clients int
	name    string
}{{1000, "1,000"}, {1_000_000, "1,000,000"}}
