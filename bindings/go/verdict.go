package spile

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"
)

// A Verdict says whether a request may go ahead, and what to tell its client. The zero Verdict,
// which comes with an error, is a denial.
type Verdict struct {
	// Allowed says whether the request may go ahead.
	Allowed bool
	// Degraded says that the store failed, so that on_store_error gave the answer.
	Degraded bool
	// WouldDeny says that the request goes ahead only because the rule that denied it is a dry run.
	WouldDeny bool
	// Rule is the name of the rule that denied, or that would have.
	Rule string
	// Remaining is the whole tokens left under the limit that Header describes, or -1 if no enforced
	// limit covers the request or the store does not say.
	Remaining int
	// RetryAfter is 0 if the request may go ahead, and Never if waiting will not help.
	RetryAfter time.Duration

	// Status is 200 if the request may go ahead.
	Status int
	// Header belongs in the response in either case.
	Header http.Header
	// Body is that of a denial.
	Body string

	receipt *receipt
}

// Decide takes the request's tokens if every limit on it has them. The context works as for
// [Limiter.Apply].
func (p *Policy) Decide(ctx context.Context, request Request) (Verdict, error) {
	x := exchanges.Get().(*exchange)
	defer x.release()
	if err := cmp.Or(ctx.Err(), x.pack(&request, everything)); err != nil {
		return Verdict{}, err
	}
	if err := p.decide(ctx, x); err != nil {
		return Verdict{}, err
	}
	if x.verdict.has_warning {
		p.logWarnings()
	}
	return p.verdictOf(x), nil
}

func (p *Policy) verdictOf(x *exchange) Verdict {
	verdict := Verdict{
		Allowed:    bool(x.verdict.allowed),
		Degraded:   bool(x.verdict.degraded),
		WouldDeny:  bool(x.verdict.would_deny),
		Rule:       string(x.text(x.verdict.rule)),
		Remaining:  int(x.verdict.remaining), // SPILE_UNKNOWN converts to -1.
		RetryAfter: durationOf(x.verdict.retry_after_ns),
		Status:     int(x.verdict.status),
		Header:     http.Header{},
		Body:       string(x.text(x.verdict.body)),
		receipt:    &receipt{policy: p, packed: slices.Clone(x.packed)},
	}
	x.setHeaders(verdict.Header)
	verdict.receipt.taken.Store(uint32(x.verdict.taken))
	return verdict
}

// Write adds the verdict's headers to a response and, if it is a denial, sends it.
func (v Verdict) Write(w http.ResponseWriter) {
	maps.Copy(w.Header(), v.Header.Clone())
	if !v.Allowed {
		w.WriteHeader(cmp.Or(v.Status, http.StatusInternalServerError))
		_, _ = io.WriteString(w, v.Body)
	}
}
