package spile

/*
#cgo noescape batch_start
#cgo nocallback batch_start
#cgo noescape spile_limiter_finish
#cgo nocallback spile_limiter_finish
#cgo noescape spile_decisions_combine
#cgo nocallback spile_decisions_combine
#include "batch.h"
*/
import "C"

import "context"

// send has the remote store carry out a batch, and fills in its answers.
func (l *Limiter) send(ctx context.Context, b *batch, allOrNothing bool) error {
	count := C.size_t(len(b.entries))
	start := func(tag C.uint64_t) (*C.spile_pending, C.spile_status) {
		started := C.batch_start(l.handle, l.queue.handle, tag, C.bool(allOrNothing), bytesOf(b.keys),
			first(b.entries), count, first(b.decisions), &b.deniedBy)
		return started.pending, started.status
	}
	finish := func(pending *C.spile_pending) C.spile_status {
		return C.spile_limiter_finish(l.handle, pending, first(b.decisions), count, &b.deniedBy)
	}
	return l.gate.do(func() error { return l.queue.call(ctx, start, finish) })
}

func (l *Limiter) applyRemotely(ctx context.Context, operation *Operation) (decision Decision, err error) {
	b := newBatch(1)
	defer batches.Put(b)
	if err := b.add(operation, l.limitOf(operation)); err != nil {
		return Decision{}, err
	}
	if err := l.send(ctx, b, false); err != nil {
		return Decision{}, err
	}
	decision.set(&b.decisions[0])
	return decision, nil
}

func (l *Limiter) checkManyRemotely(ctx context.Context, b *batch, cost int) error {
	for _, keyLen := range b.keyLens {
		b.addEntry(keyLen, &Operation{Tokens: cost}, &l.limit)
	}
	return l.send(ctx, b, false)
}

func (l *Limiter) checkAllRemotely(ctx context.Context, b *batch, joint *C.spile_decision) error {
	if err := l.send(ctx, b, true); err != nil {
		return err
	}
	return errorOf(C.spile_decisions_combine(first(b.decisions), C.size_t(len(b.decisions)), b.deniedBy, joint))
}
