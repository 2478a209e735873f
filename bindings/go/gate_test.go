package spile

import (
	"sync/atomic"
	"testing"
	"time"
)

func TestGateFreesOnceAfterTheLastCallerLeaves(t *testing.T) {
	var freed atomic.Int64
	g := newGate(func() { freed.Add(1) })
	inside := g.enter()
	closed := make(chan struct{})
	for range 2 {
		go func() {
			g.close()
			closed <- struct{}{}
		}()
	}
	for g.do(func() error { return nil }) == nil {
		time.Sleep(time.Millisecond)
	}
	select {
	case <-closed:
		t.Fatal("closed with a caller inside")
	case <-time.After(20 * time.Millisecond):
	}
	before := freed.Load()
	inside.leave()
	<-closed
	<-closed
	if before != 0 || freed.Load() != 1 {
		t.Fatalf("freed %d times before the caller left, and %d after", before, freed.Load())
	}
}
