package spile_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"spile"
)

// patience bounds a wait that ends in moments unless the machine is overloaded.
const patience = time.Minute

// must unwraps a call that cannot fail unless the test does.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func is(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func mentions(t *testing.T, text any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(text), want) {
		t.Fatalf("%q does not mention %q", text, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

// open makes a limiter that is closed when the test ends.
func open(t *testing.T, config spile.Config) *spile.Limiter {
	t.Helper()
	if config.Timeout == 0 {
		config.Timeout = patience
	}
	if config.Capacity == 0 {
		config.Capacity = 1000
	}
	limiter, err := spile.New(config)
	is(t, err, nil)
	t.Cleanup(func() { limiter.Close() })
	return limiter
}

func tableFile(t *testing.T) string {
	return filepath.Join(t.TempDir(), "table")
}

func onEveryStore(t *testing.T, test func(t *testing.T, store string)) {
	t.Run("memory", func(t *testing.T) { test(t, "memory") })
	t.Run("file", func(t *testing.T) { test(t, tableFile(t)) })
	t.Run("redis", func(t *testing.T) { test(t, startRedis(t).url) })
}
