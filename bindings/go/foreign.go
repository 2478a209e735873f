package spile

/*
#cgo noescape spile_policy_prepare_packed
#cgo nocallback spile_policy_prepare_packed
#cgo noescape spile_policy_respond_to_answers
#cgo nocallback spile_policy_respond_to_answers
#include <spile.h>
*/
import "C"

import (
	"context"
	"errors"
	"unsafe"
)

// errFallBack hands a request from a RateLimitStore that failed to the policy's own store.
var errFallBack = errors.New("spile: the store failed")

// askForeignStore runs the policy's two steps with the config's RateLimitStore between them.
func (m *middleware) askForeignStore(ctx context.Context, x *exchange) error {
	err := m.policy.limiter.gate.do(func() error {
		var prepared *C.spile_prepared
		var checks [C.SPILE_MAX_CHECKS]C.spile_check
		var count C.size_t
		status := C.spile_policy_prepare_packed(m.policy.handle, unsafe.Pointer(bytesOf(x.packed)),
			C.size_t(len(x.packed)), &prepared, &checks[0], &count)
		if status != C.SPILE_OK {
			return errorOf(status)
		}
		// This is deferred because the store may panic.
		defer func() { C.spile_prepared_free(prepared) }()

		var answers [C.SPILE_MAX_CHECKS]C.uint8_t
		asked, allowed := C.size_t(0), true
		for ; allowed && asked < count; asked++ {
			var err error
			if allowed, err = m.allow(ctx, &checks[asked]); err != nil {
				return err
			}
			if allowed {
				answers[asked] = 1
			}
		}
		status = C.spile_policy_respond_to_answers(m.policy.handle, prepared, &answers[0], asked, &x.verdict)
		prepared = nil
		return errorOf(status)
	})
	if err == errFallBack {
		return m.policy.decide(ctx, x)
	}
	return err
}

func (m *middleware) allow(ctx context.Context, check *C.spile_check) (bool, error) {
	key := string(unsafe.Slice((*byte)(unsafe.Pointer(&check.key)), len(check.key)-1))
	allowed, err := m.Store.Allow(ctx, key, float64(check.per_second), int(check.burst))
	if err == nil {
		return allowed, nil
	}
	// Hanging up must not be a way round the store.
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	m.logError("spile: the RateLimitStore failed", err)
	if m.OnStoreError == OnStoreErrorLocal {
		return false, errFallBack
	}
	return m.OnStoreError == OnStoreErrorAllow, nil
}
