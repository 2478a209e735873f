package spile

/*
#cgo noescape hot_allow
#cgo nocallback hot_allow
#cgo noescape hot_apply
#cgo nocallback hot_apply
#include "hot.h"
*/
import "C"

import (
	"context"
	"time"
	"unsafe"
)

// An Action is what an [Operation] does. Each has a method of [Limiter] by the same name.
type Action uint32

// The actions.
const (
	ActionCheck    Action = C.SPILE_ACTION_CHECK
	ActionPeek     Action = C.SPILE_ACTION_PEEK
	ActionReserve  Action = C.SPILE_ACTION_RESERVE
	ActionTakeUpTo Action = C.SPILE_ACTION_TAKE_UP_TO
	ActionCharge   Action = C.SPILE_ACTION_CHARGE
	ActionRefund   Action = C.SPILE_ACTION_REFUND
	ActionReset    Action = C.SPILE_ACTION_RESET
)

// An Operation is one action on one key's bucket. With only Key and Tokens set, it is a check.
type Operation struct {
	Key string
	// Tokens is the cost, or how many tokens to move. It must be given: 0 takes nothing.
	Tokens int
	// Limit is zero for the limiter's own.
	Limit  Limit
	Action Action
	// MaxWait is for ActionReserve. Below zero it is zero, like a deadline that has passed.
	MaxWait time.Duration
}

// Allow takes one token if it is there. It is the cheapest call. Where Check gives an error, as
// for a key that is too long or after Close, Allow gives false.
func (l *Limiter) Allow(key string) bool {
	if l.queue != nil || !l.limit.isZero() {
		decision, _ := l.Check(key, 1)
		return decision.Allowed
	}
	entered := l.gate.enter()
	if entered == nil {
		return false
	}
	allowed := C.hot_allow(address(unsafe.Pointer(l.handle)), chars(key), C.size_t(len(key)))
	entered.leave()
	return bool(allowed)
}

// Check takes cost tokens if they are there. A denial takes nothing.
func (l *Limiter) Check(key string, cost int) (Decision, error) {
	return l.apply(context.Background(), &Operation{Key: key, Tokens: cost})
}

// CheckContext is [Limiter.Check] with a context, as for [Limiter.Apply].
func (l *Limiter) CheckContext(ctx context.Context, key string, cost int) (Decision, error) {
	return l.Apply(ctx, Operation{Key: key, Tokens: cost})
}

// Peek says whether Check would pass, and changes nothing.
func (l *Limiter) Peek(key string, cost int) (Decision, error) {
	return l.apply(context.Background(), &Operation{Key: key, Tokens: cost, Action: ActionPeek})
}

// Reserve takes cost tokens now, into debt, if they will be there within maxWait. The caller should
// then wait for the decision's RetryAfter.
func (l *Limiter) Reserve(key string, cost int, maxWait time.Duration) (Decision, error) {
	operation := Operation{Key: key, Tokens: cost, Action: ActionReserve, MaxWait: maxWait}
	return l.apply(context.Background(), &operation)
}

// TakeUpTo takes as many whole tokens as there are, at most tokens. The decision's Taken says how
// many, and if there were none, its RetryAfter says when there will be one.
func (l *Limiter) TakeUpTo(key string, tokens int) (Decision, error) {
	return l.apply(context.Background(), &Operation{Key: key, Tokens: tokens, Action: ActionTakeUpTo})
}

// Charge takes tokens whatever is there, into debt, for a cost that is known only afterwards.
func (l *Limiter) Charge(key string, tokens int) (Decision, error) {
	return l.apply(context.Background(), &Operation{Key: key, Tokens: tokens, Action: ActionCharge})
}

// Refund gives tokens back, never above the burst.
func (l *Limiter) Refund(key string, tokens int) (Decision, error) {
	return l.apply(context.Background(), &Operation{Key: key, Tokens: tokens, Action: ActionRefund})
}

// Reset makes the bucket full.
func (l *Limiter) Reset(key string) (Decision, error) {
	return l.apply(context.Background(), &Operation{Key: key, Action: ActionReset})
}

// Apply carries out any operation. If ctx has ended, it does nothing and returns ctx's error. If
// ctx ends while Redis is being asked, it returns that error at once, and the operation may still
// be carried out.
func (l *Limiter) Apply(ctx context.Context, operation Operation) (Decision, error) {
	if err := ctx.Err(); err != nil {
		return Decision{}, err
	}
	return l.apply(ctx, &operation)
}

func (l *Limiter) apply(ctx context.Context, operation *Operation) (decision Decision, err error) {
	if l.queue != nil {
		return l.applyRemotely(ctx, operation)
	}
	if operation.Tokens < 0 {
		return Decision{}, notNegative("the number of tokens", operation.Tokens)
	}
	entered := l.gate.enter()
	if entered == nil {
		return Decision{}, ErrClosed
	}
	var answer C.spile_decision
	status := C.hot_apply(address(unsafe.Pointer(l.handle)), chars(operation.Key), C.size_t(len(operation.Key)),
		C.uint32_t(operation.Action), C.uint64_t(operation.Tokens), operation.maxWaitNs(),
		l.limitOf(operation).orNull(), &answer)
	entered.leave()
	if status != C.SPILE_OK {
		return Decision{}, errorOf(status)
	}
	decision.set(&answer)
	return decision, nil
}

func (l *Limiter) limitOf(operation *Operation) *Limit {
	if operation.Limit.isZero() {
		return &l.limit
	}
	return &operation.Limit
}

func (o *Operation) maxWaitNs() C.uint64_t {
	return C.uint64_t(max(o.MaxWait, 0))
}
