package spile

// #include <spile.h>
import "C"

import (
	"context"
	"fmt"
	"sync/atomic"
	"unsafe"
)

// A receipt is what it takes to change a request's cost afterwards.
type receipt struct {
	policy *Policy
	packed []byte
	taken  atomic.Uint32
}

// Refund gives back what the request took, after a login that succeeded, say. Only the first call
// does anything, and none does if a reload has since given the request other buckets or costs. The
// context works as for [Verdict.Charge].
func (v Verdict) Refund(ctx context.Context) error {
	r := v.receipt
	now := func() C.spile_status {
		return C.spile_policy_refund_packed(r.policy.handle, r.request(), r.size(), C.uint32_t(r.taken.Swap(0)))
	}
	start := func(tag C.uint64_t) (pending *C.spile_pending, status C.spile_status) {
		status = C.spile_policy_start_refund_packed(r.policy.handle, r.policy.limiter.queue.handle, tag,
			r.request(), r.size(), C.uint32_t(r.taken.Swap(0)), &pending)
		return pending, status
	}
	return r.adjust(ctx, now, start)
}

// Charge takes more tokens for the request, into debt if need be, from the limits that its own cost
// applies to. This is for a cost that is known only afterwards.
//
// The context bounds only the wait for Redis. The charge is made even if it has ended, so that a
// client cannot escape one by hanging up.
//
// On a verdict from middleware, it fails with [ErrPolicy] and takes nothing if a reload has since made
// the request's limits read a part of it that was not kept.
func (v Verdict) Charge(ctx context.Context, tokens int) error {
	if err := notNegative("the number of tokens", tokens); err != nil {
		return err
	}
	r := v.receipt
	now := func() C.spile_status {
		return C.spile_policy_charge_packed(r.policy.handle, r.request(), r.size(), C.uint64_t(tokens))
	}
	start := func(tag C.uint64_t) (pending *C.spile_pending, status C.spile_status) {
		status = C.spile_policy_start_charge_packed(r.policy.handle, r.policy.limiter.queue.handle, tag,
			r.request(), r.size(), C.uint64_t(tokens), &pending)
		return pending, status
	}
	return r.adjust(ctx, now, start)
}

// adjust calls now on a table, and start on a remote store.
func (r *receipt) adjust(ctx context.Context, now func() C.spile_status, start starter) error {
	if r == nil {
		return fmt.Errorf("%w: the verdict is not that of a policy", ErrArgument)
	}
	limiter := &r.policy.limiter
	if limiter.queue == nil {
		return limiter.gate.do(func() error { return errorOf(now()) })
	}
	// Entering before the goroutine starts makes a Close that follows wait for it.
	entered := limiter.gate.enter()
	if entered == nil {
		return ErrClosed
	}
	done := make(chan error, 1)
	go func() {
		defer entered.leave()
		done <- limiter.queue.call(context.Background(), start, func(pending *C.spile_pending) C.spile_status {
			return C.spile_policy_finish(r.policy.handle, pending, nil)
		})
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *receipt) request() unsafe.Pointer {
	return unsafe.Pointer(bytesOf(r.packed))
}

func (r *receipt) size() C.size_t {
	return C.size_t(len(r.packed))
}
