package spile_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"spile"
)

func Example() {
	limiter, err := spile.New(spile.Config{Rate: "2/min", Burst: 5})
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	fmt.Println(limiter.Allow("alice"))
	decision, err := limiter.Check("alice", 3)
	fmt.Println(decision.Allowed, decision.Remaining, err)
	// Output:
	// true
	// true 1 <nil>
}

func ExampleLimiter_SetTime() {
	limiter, _ := spile.New(spile.Config{Rate: "2/s", Burst: 1, Clock: spile.ClockManual})
	defer limiter.Close()

	limiter.Allow("alice")
	decision, _ := limiter.Check("alice", 1)
	fmt.Println(decision.Allowed, decision.RetryAfter)
	limiter.SetTime(decision.RetryAfter)
	fmt.Println(limiter.Allow("alice"))
	// Output:
	// false 500ms
	// true
}

func ExampleLimiter_Wait() {
	limiter, _ := spile.New(spile.Config{Rate: "1/h"})
	defer limiter.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	fmt.Println(limiter.Wait(ctx, "crawler", 1))
	err := limiter.Wait(ctx, "crawler", 1) // The next token is an hour away.
	fmt.Println(errors.Is(err, spile.ErrLimited))
	// Output:
	// <nil>
	// true
}

func ExampleLimiter_WithLimit() {
	limiter, _ := spile.New(spile.Config{Rate: "10/min"})
	defer limiter.Close()

	pro, _ := spile.NewLimit("1000/min", 200)
	decision, _ := limiter.WithLimit(pro).Check("alice", 50)
	fmt.Println(decision.Allowed, decision.Remaining)
	// Output: true 150
}

func ExampleLimiter_CheckAll() {
	limiter, _ := spile.New(spile.Config{Rate: "10/min"})
	defer limiter.Close()

	daily, _ := spile.ParseLimit("3/day")
	joint, _ := limiter.CheckAll(context.Background(),
		spile.Operation{Key: "alice", Tokens: 4},
		spile.Operation{Key: "alice's team", Tokens: 4, Limit: daily},
	)
	fmt.Println(joint.Allowed, joint.DeniedBy)
	// Output: false 1
}

func ExampleStore() {
	store, err := spile.NewStore(spile.Config{Store: "memory"})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	var limits spile.RateLimitStore = store
	fmt.Println(limits.Allow(context.Background(), "alice", 2.5, 10))
	// Output: true <nil>
}
