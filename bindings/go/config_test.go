package spile_test

import (
	"math"
	"os"
	"strconv"
	"testing"
	"time"

	"spile"
)

func TestBadConfigNamesTheCause(t *testing.T) {
	foreign := tableFile(t)
	is(t, os.WriteFile(foreign, []byte("not a table"), 0o600), nil)
	for _, c := range []struct {
		config  spile.Config
		want    error
		mention string
	}{
		{spile.Config{}, spile.ErrLimit, "rate"},
		{spile.Config{Rate: "fast"}, spile.ErrLimit, "fast"},
		{spile.Config{Rate: "1/s\x00junk"}, spile.ErrArgument, "NUL"},
		{spile.Config{Rate: "1/s", Burst: -1}, spile.ErrLimit, "-1"},
		{spile.Config{Rate: "1000/s", Burst: 1<<32 + 5}, spile.ErrLimit, "4294967301"},
		{spile.Config{Rate: "1/s", Burst: 1, DenyAll: true}, spile.ErrArgument, "DenyAll"},
		{spile.Config{Rate: "1/s", Limit: must(spile.ParseLimit("2/s"))}, spile.ErrArgument, "Limit"},
		{spile.Config{Rate: "1/s", Name: "a\x00b"}, spile.ErrArgument, "Name"},
		{spile.Config{Rate: "1/s", Capacity: -1}, spile.ErrArgument, "Capacity"},
		{spile.Config{Rate: "1/s", Capacity: math.MaxInt}, spile.ErrArgument, "capacity"},
		{spile.Config{Rate: "1/s", Timeout: -time.Second}, spile.ErrArgument, "Timeout is -1s"},
		{spile.Config{Rate: "1/s", IdleTimeout: -1}, spile.ErrArgument, "IdleTimeout"},
		{spile.Config{Rate: "1/s", Clock: 9}, spile.ErrArgument, "clock"},
		{spile.Config{Rate: "1/s", WhenFull: 9}, spile.ErrArgument, "when_full"},
		{spile.Config{Rate: "1/s", OnStoreError: 9}, spile.ErrArgument, "on_store_error"},
		{spile.Config{Rate: "1/s", Store: foreign}, spile.ErrStore, foreign},
	} {
		limiter, err := spile.New(c.config)
		equal(t, limiter, nil)
		is(t, err, c.want)
		mentions(t, err, c.mention)
	}
}

func TestZeroBurstIsTheDefaultOnlyInAConfig(t *testing.T) {
	equal(t, open(t, spile.Config{Rate: "30/min"}).Limit().Burst(), 30)
	equal(t, open(t, spile.Config{Rate: "30/min", DenyAll: true}).Allow("key"), false)
	equal(t, open(t, spile.Config{Limit: must(spile.NewLimit("30/min", 0))}).Allow("key"), false)
}

func TestLimits(t *testing.T) {
	limit := must(spile.PerSecond(1.0/60, 3))
	equal(t, limit, must(spile.NewLimit("1 Per Minute", 3)))
	equal(t, limit.Rate(), 1.0/60)
	equal(t, limit.String(), "1/min, burst 3")
	for _, rate := range []float64{0, -1, math.NaN(), math.Inf(1)} {
		_, err := spile.PerSecond(rate, 1)
		is(t, err, spile.ErrLimit)
		mentions(t, err, "a second")
	}
}

func TestNamesKeepLimitersOnOneFileApart(t *testing.T) {
	config := spile.Config{Rate: "1/h", Store: tableFile(t), Name: "a"}
	equal(t, open(t, config).Allow("key"), true)
	equal(t, open(t, config).Allow("key"), false)
	config.Name = "b"
	equal(t, open(t, config).Allow("key"), true)
}

func TestGroupOpensAFileToIt(t *testing.T) {
	for group, mode := range map[string]os.FileMode{"": 0o600, strconv.Itoa(os.Getgid()): 0o660} {
		path := tableFile(t)
		open(t, spile.Config{Rate: "1/h", Store: path, Group: group})
		equal(t, must(os.Stat(path)).Mode().Perm(), mode)
	}
}

func TestWhenFull(t *testing.T) {
	for _, whenFull := range []spile.WhenFull{spile.WhenFullEvict, spile.WhenFullDeny} {
		limiter := open(t, spile.Config{Rate: "1/h", Capacity: 10, WhenFull: whenFull})
		for key := range 10_000 {
			limiter.Allow(strconv.Itoa(key))
		}
		stats := must(limiter.Stats())
		equal(t, stats.Capacity, 10)
		equal(t, stats.Evicted > 0, whenFull == spile.WhenFullEvict)
		equal(t, stats.Limited > 0, whenFull == spile.WhenFullDeny)
	}
}

func TestStatsFollowTheIdleTimeout(t *testing.T) {
	limiter := open(t, spile.Config{Rate: "1/s", Clock: spile.ClockManual, IdleTimeout: time.Minute})
	limiter.Allow("key")
	limiter.Allow("key")
	equal(t, must(limiter.Stats()), spile.Stats{Limited: 1, Live: 1, Tracked: 1, Capacity: 1000})
	is(t, limiter.SetTime(30*time.Second), nil)
	equal(t, must(limiter.Stats()), spile.Stats{Limited: 1, Tracked: 1, Capacity: 1000})
	is(t, limiter.SetTime(2*time.Minute), nil)
	equal(t, must(limiter.Stats()), spile.Stats{Limited: 1, Capacity: 1000})
}

func TestOnlyAManualClockCanBeSet(t *testing.T) {
	for _, clock := range []spile.Clock{spile.ClockPrecise, spile.ClockCoarse} {
		err := open(t, spile.Config{Rate: "1/s", Clock: clock}).SetTime(time.Second)
		is(t, err, spile.ErrArgument)
		mentions(t, err, "manual")
	}
}
