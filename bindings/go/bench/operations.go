package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"spile"
)

// operationRows time the other operations beside Check, to show any that is out of line with it.
func operationRows() {
	const row = "Go operation"
	if !wanted(row) {
		return
	}
	for _, size := range sizes {
		log.Print(row, ", ", size.name)
		calls := 256_000
		t := newTraffic(size.clients, calls, "")
		limiter := must(spile.New(spile.Config{Rate: generous}))
		contenders := []contender{
			t.contender("Check", func(key string) bool { return must(limiter.Check(key, 1)).Allowed }),
			{"CheckManyInto of 32, a key", inBatches(limiter, t.requests)},
		}
		operations := operationsOf(limiter)
		for _, name := range slices.Sorted(maps.Keys(operations)) {
			contenders = append(contenders, t.contender(name, operations[name]))
		}
		timings := race(calls, calls, contenders...)
		limiter.Close()
		printAlone(row, "Check, "+size.name+" keys", timings[0].ns, "ns")
		for _, timing := range timings[1:] {
			printBeside(row, timing.name+", "+size.name+" keys", timing, timings[0], "-")
		}
	}
}

func operationsOf(limiter *spile.Limiter) map[string]func(key string) bool {
	// The same limit as the limiter's own keeps a million keys to a million buckets.
	ctx, limit, store := context.Background(), limiter.Limit(), limiter.Store()
	return map[string]func(string) bool{
		"Peek":    func(key string) bool { return must(limiter.Peek(key, 1)).Allowed },
		"Reserve": func(key string) bool { return must(limiter.Reserve(key, 1, spile.Never)).Allowed },
		"Refund":  func(key string) bool { return must(limiter.Refund(key, 1)).Allowed },
		"CheckAll of 2": func(key string) bool {
			client, everyone := spile.Operation{Key: key, Tokens: 1}, spile.Operation{Key: "everyone", Tokens: 1}
			return must(limiter.CheckAll(ctx, client, everyone)).Allowed
		},
		"a limit per call": func(key string) bool { return must(limiter.WithLimit(limit).Check(key, 1)).Allowed },
		"Store.Allow":      func(key string) bool { return must(store.Allow(ctx, key, generousTokens, generousTokens)) },
	}
}

func inBatches(limiter *spile.Limiter, requests []string) func() int {
	decisions := make([]spile.Decision, 32)
	return func() (grants int) {
		for keys := range slices.Chunk(requests, len(decisions)) {
			must(0, limiter.CheckManyInto(context.Background(), decisions, keys, 1))
			for _, decision := range decisions {
				if decision.Allowed {
					grants++
				}
			}
		}
		return grants
	}
}

// upkeepRows time what is done seldom, at the usual size and at ten times that.
func upkeepRows() {
	const row = "Go upkeep"
	if !wanted(row) {
		return
	}
	once := func(work string, succeeds func() bool) {
		timings := race(1, 1, contender{work, func() int {
			return granted([]string{""}, func(string) bool { return succeeds() })
		}})
		printAlone(row, work, timings[0].ns/1000, "µs")
	}
	folder := must(os.MkdirTemp("", "spile-bench"))
	defer os.RemoveAll(folder)
	for _, millions := range []int{1, 10} {
		config := spile.Config{Rate: "1/h", Burst: 100, Capacity: millions * 1_000_000}
		size := fmt.Sprintf(", capacity %d,000,000", millions)
		opens := func() bool {
			limiter := must(spile.New(config))
			defer limiter.Close()
			return limiter.Allow("key")
		}
		once("open, check and close in memory"+size, opens)

		limiter := must(spile.New(config))
		clients := uint64(granted(newTraffic(100_000, 0, "").clients, limiter.Allow))
		once("Stats"+size, func() bool { return must(limiter.Stats()).Live == clients })
		limiter.Close()

		config.Store = filepath.Join(folder, fmt.Sprint(millions))
		opens()
		once("open, check and close a table file"+size, opens)
	}
	for _, routes := range []int{100, 1000} {
		path := filepath.Join(folder, "spile.toml")
		must(0, os.WriteFile(path, policyWith(routes), 0o600))
		policy := must(spile.LoadPolicy(path, spile.WithStore("memory")))
		once(fmt.Sprintf("Reload, %d routes", routes), func() bool { return policy.Reload() == nil })
		policy.Close()
	}
}

func policyWith(routes int) []byte {
	var toml strings.Builder
	for i := range routes {
		fmt.Fprintf(&toml, "[[route]]\npath = \"/api/service%d/**\"\nrate = \"10/s\"\n", i)
	}
	return []byte(toml.String())
}
