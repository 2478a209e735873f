package spile_test

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"spile"
)

func readCases[T any](t *testing.T, name string) []T {
	var cases []T
	is(t, json.Unmarshal(must(os.ReadFile("../../tests/cases/"+name)), &cases), nil)
	if len(cases) == 0 {
		t.Fatal("no cases in", name)
	}
	return cases
}

type terms struct {
	Rate  string
	Burst int
}

func (t *terms) limit() spile.Limit {
	if t == nil {
		return spile.Limit{}
	}
	return must(spile.NewLimit(t.Rate, t.Burst))
}

type bucketCase struct {
	terms
	Name  string
	Steps []bucketStep
}

type bucketStep struct {
	At         time.Duration `json:"at_ns"`
	Op         string
	Cost       int
	MaxWait    time.Duration `json:"max_wait_ns"`
	Limit      *terms
	Allowed    *bool
	Taken      *int
	Remaining  int
	RetryAfter *time.Duration `json:"retry_after_ns"`
	ResetAfter time.Duration  `json:"reset_after_ns"`
}

func (s bucketStep) run(limiter *spile.Limiter) (spile.Decision, error) {
	view := limiter.WithLimit(s.Limit.limit())
	switch s.Op {
	case "check":
		return view.Check("key", s.Cost)
	case "peek":
		return view.Peek("key", s.Cost)
	case "reserve":
		return view.Reserve("key", s.Cost, s.MaxWait)
	case "take_up_to":
		return view.TakeUpTo("key", s.Cost)
	case "charge":
		return view.Charge("key", s.Cost)
	case "refund":
		return view.Refund("key", s.Cost)
	case "reset":
		return view.Reset("key")
	case "set_limit":
		return spile.Decision{}, limiter.SetLimit(s.Limit.limit())
	}
	panic("unknown op " + s.Op)
}

func (s bucketStep) expects(got spile.Decision) bool {
	if got.Degraded || s.Taken != nil && got.Taken != *s.Taken {
		return false
	}
	retryAfter := spile.Never
	if s.RetryAfter != nil {
		retryAfter = *s.RetryAfter
	}
	return s.Allowed == nil || got.Allowed == *s.Allowed && got.Remaining == s.Remaining &&
		(got.RetryAfter-retryAfter).Abs() <= time.Microsecond &&
		(got.ResetAfter-s.ResetAfter).Abs() <= time.Microsecond
}

func TestBucketCases(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		for _, c := range readCases[bucketCase](t, "bucket.json") {
			t.Run(c.Name, func(t *testing.T) {
				config := spile.Config{Limit: c.limit(), Store: store, Name: c.Name, Clock: spile.ClockManual}
				if store[0] == '/' {
					// A file keeps its manual clock, which cannot go back to zero.
					config.Store = tableFile(t)
				}
				limiter := open(t, config)
				for i, step := range c.Steps {
					is(t, limiter.SetTime(step.At), nil)
					if got, err := step.run(limiter); err != nil || !step.expects(got) {
						t.Fatalf("step %d, %s, gave %+v, %v", i, step.Op, got, err)
					}
				}
			})
		}
	})
}
