package spile

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// Wait takes cost tokens, and sleeps until they are there.
//
// It takes nothing, and returns at once, with [ErrLimited] if they would not be there by ctx's
// deadline, and [ErrExceedsBurst] if they never will be. When OnStoreError refused, the error is
// [ErrStore] as well as ErrLimited. If ctx ends during the sleep, Wait refunds the tokens,
// unless OnStoreError granted them, and returns ctx's error.
//
// The sleep is in real time whatever the limiter's clock, and does not hold up Close.
func (l *Limiter) Wait(ctx context.Context, key string, cost int) error {
	operation := Operation{Key: key, Tokens: cost, Action: ActionReserve, MaxWait: Never}
	if deadline, ok := ctx.Deadline(); ok {
		operation.MaxWait = time.Until(deadline)
	}
	decision, err := l.Apply(ctx, operation)
	switch {
	case err != nil:
		return err
	case !decision.Allowed:
		return l.refusal(decision)
	case decision.RetryAfter == 0:
		return nil
	}
	select {
	case <-time.After(decision.RetryAfter):
		return nil
	case <-ctx.Done():
		// A refund may reach Redis, which never gave what was granted in an outage.
		if !decision.Degraded {
			l.giveBack(key, decision.Taken)
		}
		return ctx.Err()
	}
}

// giveBack does not keep a caller whose context has ended waiting for Redis. A refund fails only
// after Close, when there is nothing to be done about it.
func (l *Limiter) giveBack(key string, tokens int) {
	if l.queue == nil {
		_, _ = l.Refund(key, tokens)
		return
	}
	// With copies, a caller's view and key can stay on its stack.
	view := *l
	go view.Refund(strings.Clone(key), tokens)
}

func (l *Limiter) refusal(decision Decision) error {
	if decision.RetryAfter == Never {
		return ErrExceedsBurst
	}
	if decision.Degraded {
		return fmt.Errorf("%w, after %w", ErrLimited, l.LastError())
	}
	return ErrLimited
}
