// The peer of benches/redis.rs: go-redis/redis_rate, one script call per check.
//
// Usage: redis-peer ADDRESS CALLERS CHECKS_EACH KEYS BURST
//
// It prints the nanoseconds that the checks took, and how many were granted.
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
)

func number(argument int) int {
	value, err := strconv.Atoi(os.Args[argument])
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	callers, checksEach := number(2), number(3)
	keys := make([]string, number(4))
	for i := range keys {
		keys[i] = fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255)
	}
	limit := redis_rate.Limit{Rate: 1, Period: time.Hour, Burst: number(5)}
	// A connection for each caller, so that none waits for the pool.
	limiter := redis_rate.NewLimiter(redis.NewClient(&redis.Options{Addr: os.Args[1], PoolSize: callers}))

	run := func(checks int, nextKey func() string) int64 {
		var granted atomic.Int64
		var running sync.WaitGroup
		for range callers {
			running.Go(func() {
				for range checks {
					result, err := limiter.Allow(context.Background(), nextKey(), limit)
					if err != nil {
						log.Fatal(err)
					}
					granted.Add(int64(result.Allowed))
				}
			})
		}
		running.Wait()
		return granted.Load()
	}

	run(1000/callers, func() string { return fmt.Sprint("warm-up ", rand.Uint32()) })
	start := time.Now()
	granted := run(checksEach, func() string { return keys[rand.IntN(len(keys))] })
	fmt.Println(time.Since(start).Nanoseconds(), granted)
}
