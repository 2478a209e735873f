package spile

import (
	"context"
	"fmt"
	"time"
)

// Wait takes cost tokens, and sleeps until they are there.
//
// It takes nothing, and returns at once, with [ErrLimited] if they would not be there by ctx's
// deadline, and [ErrExceedsBurst] if they never will be. When OnStoreError refused, the error is
// [ErrStore] as well as ErrLimited. If ctx ends during the sleep, Wait refunds the tokens and
// returns ctx's error.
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
		// This fails only after Close, and ctx's error is the one that the caller is waiting for.
		_, _ = l.Refund(key, decision.Taken)
		return ctx.Err()
	}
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
