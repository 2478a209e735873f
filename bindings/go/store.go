package spile

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
)

// A RateLimitStore takes one token from a key's bucket, under a rate in tokens a second and a burst
// that are given on each call. A [Store] is one.
type RateLimitStore interface {
	Allow(ctx context.Context, key string, rate float64, burst int) (bool, error)
}

// A Store is a [RateLimitStore] in memory, in a file or in Redis. Each rate and burst has buckets of
// its own.
type Store struct {
	limiter *Limiter
	limits  limitCache
}

// NewStore opens a store as [New] opens a limiter. The config has no limit.
func NewStore(config Config) (*Store, error) {
	if config.spellsLimit() || !config.Limit.isZero() {
		return nil, fmt.Errorf("%w: a Store is given its rate and burst on each call", ErrArgument)
	}
	config.Rate, config.DenyAll = "1/s", true
	limiter, err := New(config)
	if err != nil {
		return nil, err
	}
	return limiter.Store(), nil
}

// Store returns the limiter as a [RateLimitStore]. Closing either closes both.
func (l *Limiter) Store() *Store {
	return &Store{limiter: l}
}

// Allow takes one token if it is there. A burst of 0 denies everything. When Redis fails, the answer
// is that of [Config.OnStoreError], with no error.
func (s *Store) Allow(ctx context.Context, key string, rate float64, burst int) (bool, error) {
	limit, err := s.limits.get(rate, burst)
	if err != nil {
		return false, err
	}
	decision, err := s.limiter.Apply(ctx, Operation{Key: key, Tokens: 1, Limit: limit})
	return decision.Allowed, err
}

// Limiter gives the store's other operations, through [Limiter.WithLimit], and its stats. The own
// limit of one that [NewStore] opened denies everything.
func (s *Store) Limiter() *Limiter {
	return s.limiter
}

// Close is [Limiter.Close].
func (s *Store) Close() error {
	return s.limiter.Close()
}

// A limitCache saves working a limit out on every call. An entry is never replaced, so a program
// with more limits than fit pays for the working out, but neither allocates nor contends.
type limitCache [1 << limitCacheBits]atomic.Pointer[cachedLimit]

const (
	limitCacheBits   = 10
	limitCacheProbes = 4
)

type cachedLimit struct {
	rate  float64
	burst int
	limit Limit
}

func (c *limitCache) get(rate float64, burst int) (Limit, error) {
	const goldenRatio = 0x9e3779b97f4a7c15
	home := (math.Float64bits(rate) + uint64(burst)*goldenRatio) * goldenRatio >> (64 - limitCacheBits)
	for probe := range uint64(limitCacheProbes) {
		slot := &c[(home+probe)%uint64(len(c))]
		cached := slot.Load()
		if cached == nil {
			limit, err := PerSecond(rate, burst)
			if err == nil {
				slot.CompareAndSwap(nil, &cachedLimit{rate, burst, limit})
			}
			return limit, err
		}
		if cached.rate == rate && cached.burst == burst {
			return cached.limit, nil
		}
	}
	return PerSecond(rate, burst)
}
