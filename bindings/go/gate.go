package spile

import (
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	_ "unsafe" // For go:linkname.
)

// A gate keeps C memory alive under the calls that are using it.
//
// A caller counts itself in and then reads closed. The closer sets closed and then reads the
// counts. Go's atomics are sequentially consistent, so at least one of them sees the other. Each
// processor counts on a cache line of its own, so callers never contend.
type gate struct {
	closed atomic.Bool
	lanes  []lane
	// close turns callers away, waits for those inside, and frees the memory, once.
	close func()
}

type lane struct {
	calls atomic.Int64
	// Processors fetch cache lines in pairs.
	_ [120]byte
}

// newGate calls free on close, or after the gate becomes garbage. Nothing that free refers to may
// lead back to the gate.
func newGate(free func()) *gate {
	processors := max(runtime.GOMAXPROCS(0), runtime.NumCPU())
	g := &gate{lanes: make([]lane, 1<<bits.Len(uint(processors-1)))}
	// A caller holds its lane until it leaves, so the lanes outlive every call.
	cleanup := runtime.AddCleanup(&g.lanes[0], func(free func()) { free() }, free)
	g.close = sync.OnceFunc(func() {
		cleanup.Stop()
		g.closed.Store(true)
		for i := range g.lanes {
			for g.lanes[i].calls.Load() != 0 {
				time.Sleep(100 * time.Microsecond)
			}
		}
		free()
	})
	return g
}

// enter returns the lane to leave by, or nil if the gate is closed or was never made.
func (g *gate) enter() *lane {
	// Late callers keep off the counts, or they could keep the closer waiting for ever.
	if g == nil || g.closed.Load() {
		return nil
	}
	entered := &g.lanes[procPin()&(len(g.lanes)-1)]
	procUnpin()
	entered.calls.Add(1)
	if g.closed.Load() {
		entered.leave()
		return nil
	}
	return entered
}

func (l *lane) leave() {
	l.calls.Add(-1)
}

// do runs call inside the gate. The hottest calls enter and leave by hand.
func (g *gate) do(call func() error) error {
	entered := g.enter()
	if entered == nil {
		return ErrClosed
	}
	defer entered.leave()
	return call()
}

// procPin gives the number of the caller's processor. The runtime keeps this pair linkable, with
// these signatures: see go.dev/issue/67401.
//
//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()
