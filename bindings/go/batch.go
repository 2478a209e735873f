package spile

/*
#cgo noescape spile_limiter_check_packed
#cgo nocallback spile_limiter_check_packed
#cgo noescape batch_check_all
#cgo nocallback batch_check_all
#include "batch.h"
*/
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
)

const (
	// MaxBatch is the most keys in one CheckMany.
	MaxBatch = C.SPILE_MAX_BATCH
	// MaxAllOrNothing is the most operations in one CheckAll.
	MaxAllOrNothing = C.SPILE_MAX_ALL_OR_NOTHING
)

// A JointDecision is the answer of [Limiter.CheckAll].
type JointDecision struct {
	// Decision is that of the bucket that denied with the longest wait, or else of the one with the
	// longest reservation or the fewest tokens left.
	Decision
	// DeniedBy is the position of the operation that denied, or -1 if none did.
	DeniedBy int
}

// CheckMany checks each key on its own, in order, several times faster than one by one. A key
// that is too long is denied, and spoils no other. The context works as for [Limiter.Apply].
func (l *Limiter) CheckMany(ctx context.Context, keys []string, cost int) ([]Decision, error) {
	decisions := make([]Decision, len(keys))
	return decisions, l.CheckManyInto(ctx, decisions, keys, cost)
}

// CheckManyInto is [Limiter.CheckMany] with no allocation. It needs one decision for each key.
func (l *Limiter) CheckManyInto(ctx context.Context, decisions []Decision, keys []string, cost int) error {
	clear(decisions)
	if len(decisions) != len(keys) {
		return fmt.Errorf("%w: %d decisions for %d keys", ErrArgument, len(decisions), len(keys))
	}
	if err := cmp.Or(ctx.Err(), notNegative("the cost", cost), atMost(MaxBatch, len(keys))); err != nil {
		return err
	}
	b := newBatch(len(keys))
	defer batches.Put(b)
	for _, key := range keys {
		// One byte too many is enough for a refusal.
		b.addKey(key[:min(len(key), MaxKeyLen+1)])
	}
	if err := l.checkMany(ctx, b, cost); err != nil {
		return err
	}
	for i := range decisions {
		decisions[i].set(&b.decisions[i])
	}
	return nil
}

func (l *Limiter) checkMany(ctx context.Context, b *batch, cost int) error {
	if l.queue != nil {
		return l.checkManyRemotely(ctx, b, cost)
	}
	return l.gate.do(func() error {
		return errorOf(C.spile_limiter_check_packed(l.handle, bytesOf(b.keys), C.size_t(len(b.keys)),
			first(b.keyLens), C.size_t(len(b.keyLens)), C.uint64_t(cost), l.limit.orNull(), first(b.decisions)))
	})
}

// CheckAll takes from every bucket or from none. Each operation is a check or a reservation, and a
// bucket that is named twice is charged the sum. The context works as for [Limiter.Apply].
func (l *Limiter) CheckAll(ctx context.Context, operations ...Operation) (JointDecision, error) {
	failed := JointDecision{DeniedBy: -1}
	if err := cmp.Or(ctx.Err(), atMost(MaxAllOrNothing, len(operations))); err != nil {
		return failed, err
	}
	b := newBatch(len(operations))
	defer batches.Put(b)
	for i := range operations {
		if action := operations[i].Action; action != ActionCheck && action != ActionReserve {
			return failed, fmt.Errorf("%w: operation %d is not a check or a reservation", ErrArgument, i)
		}
		if err := b.add(&operations[i], l.limitOf(&operations[i])); err != nil {
			return failed, err
		}
	}
	var decision C.spile_decision
	if err := l.checkAll(ctx, b, &decision); err != nil {
		return failed, err
	}
	// SPILE_NONE converts to -1.
	joint := JointDecision{DeniedBy: int(b.deniedBy)}
	joint.set(&decision)
	return joint, nil
}

func (l *Limiter) checkAll(ctx context.Context, b *batch, joint *C.spile_decision) error {
	if l.queue != nil {
		return l.checkAllRemotely(ctx, b, joint)
	}
	return l.gate.do(func() error {
		return errorOf(C.batch_check_all(l.handle, bytesOf(b.keys), first(b.entries),
			C.size_t(len(b.entries)), joint, &b.deniedBy))
	})
}

func atMost(most, count int) error {
	if count > most {
		return fmt.Errorf("%w: %d keys in one call, and the most is %d", ErrArgument, count, most)
	}
	return nil
}

// A batch is several operations in the form that C takes, and room for their answers.
type batch struct {
	keys      []byte
	keyLens   []C.uint32_t
	entries   []C.batch_entry
	decisions []C.spile_decision
	deniedBy  C.size_t
}

var batches = sync.Pool{New: func() any { return &batch{keys: make([]byte, 0, 256)} }}

// newBatch takes an empty batch from the pool.
func newBatch(count int) *batch {
	b := batches.Get().(*batch)
	b.keys, b.keyLens, b.entries = b.keys[:0], b.keyLens[:0], b.entries[:0]
	b.decisions = slices.Grow(b.decisions[:0], count)[:count]
	return b
}

func (b *batch) addKey(key string) {
	b.keys = append(b.keys, key...)
	b.keyLens = append(b.keyLens, C.uint32_t(len(key)))
}

func (b *batch) add(operation *Operation, limit *Limit) error {
	if err := notNegative("the number of tokens", operation.Tokens); err != nil {
		return err
	}
	if len(operation.Key) > MaxKeyLen {
		return ErrKeyTooLong
	}
	b.addKey(operation.Key)
	b.addEntry(C.uint32_t(len(operation.Key)), operation, limit)
	return nil
}

func (b *batch) addEntry(keyLen C.uint32_t, operation *Operation, limit *Limit) {
	b.entries = append(b.entries, C.batch_entry{
		limit:       limit.c,
		has_limit:   C.bool(!limit.isZero()),
		tokens:      C.uint64_t(operation.Tokens),
		max_wait_ns: operation.maxWaitNs(),
		key_len:     keyLen,
		action:      C.uint32_t(operation.Action),
	})
}
