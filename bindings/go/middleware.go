package spile

// #include <spile.h>
import "C"

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// MiddlewareConfig tells middleware what only the application knows. Every field is optional.
type MiddlewareConfig struct {
	// User says who has been authenticated, or "" for nobody, so authentication must run first. A
	// policy with a limit by user is refused without it, and it is called only for such a policy.
	User func(*http.Request) string
	// Plan says which plan the client is on. It is called only for a policy with plans.
	Plan func(*http.Request) string
	// Cost replaces the cost of the route or the default, when ok is true.
	Cost func(*http.Request) (cost int, ok bool)
	// KeepVerdict puts the verdict in an allowed request's context, for VerdictFrom.
	KeepVerdict bool

	// StatusPath, such as "/_spile", serves StatusHandler there, ahead of the limits and to anyone
	// who gets as far as the middleware.
	StatusPath string

	// Store is asked in place of the policy's own. It says only yes or no, so each request may have
	// one limit, of cost 1, and there can be no Cost or KeepVerdict. Its keys are 32 hex digits.
	Store RateLimitStore
	// OnStoreError says who answers when Store gives an error. The default is the policy's own store.
	OnStoreError OnStoreError
}

// Middleware limits the requests that reach next. It adds the rate-limit headers to each response,
// answers denied requests itself, and hands the others on with their own ResponseWriter.
//
// It panics if the policy has a limit by user, which needs [Policy.NewMiddleware].
func (p *Policy) Middleware(next http.Handler) http.Handler {
	wrap, err := p.NewMiddleware(MiddlewareConfig{})
	if err != nil {
		panic(err)
	}
	return wrap(next)
}

// NewMiddleware makes a [Policy.Middleware] with a config. It fails if the policy needs what the
// config does not give, and so does any later reload that would.
func (p *Policy) NewMiddleware(config MiddlewareConfig) (func(http.Handler) http.Handler, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	if err := p.readNeeds(); err != nil {
		return nil, err
	}
	if config.User == nil {
		if err := p.restrict(C.SPILE_RESTRICT_NO_USER); err != nil {
			return nil, fmt.Errorf("%w (MiddlewareConfig.User is not set)", err)
		}
	}
	if config.Store != nil {
		if err := p.restrict(C.SPILE_RESTRICT_SINGLE_LIMITS); err != nil {
			return nil, err
		}
	}
	shared := &middleware{MiddlewareConfig: config, policy: p}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if passed := shared.admit(w, r); passed != nil {
				next.ServeHTTP(w, passed)
			}
		})
	}, nil
}

func (c MiddlewareConfig) check() error {
	switch {
	case c.StatusPath != "" && !strings.HasPrefix(c.StatusPath, "/"):
		return fmt.Errorf("%w: StatusPath %q does not start with a slash", ErrArgument, c.StatusPath)
	case c.Store != nil && (c.Cost != nil || c.KeepVerdict):
		return fmt.Errorf("%w: a RateLimitStore takes one token, so it rules out Cost and KeepVerdict", ErrArgument)
	case c.Store == nil && c.OnStoreError != OnStoreErrorLocal:
		return fmt.Errorf("%w: without a Store, set on_store_error in the policy, not OnStoreError", ErrArgument)
	case c.OnStoreError > OnStoreErrorDeny:
		return fmt.Errorf("%w: OnStoreError is %d, which is not one of its constants", ErrArgument, c.OnStoreError)
	}
	return nil
}

type verdictKey struct{}

// VerdictFrom gives the verdict on a request that passed middleware with KeepVerdict, from the
// request's context.
func VerdictFrom(ctx context.Context) (Verdict, bool) {
	verdict, ok := ctx.Value(verdictKey{}).(Verdict)
	return verdict, ok
}

type middleware struct {
	MiddlewareConfig
	policy *Policy
	// loggedMinute is when an error was last logged, in minutes since 1970.
	loggedMinute atomic.Int64
}

// admit returns the request to hand on, or nil once it has been answered.
func (m *middleware) admit(w http.ResponseWriter, r *http.Request) *http.Request {
	if m.StatusPath != "" && r.URL.Path == m.StatusPath {
		StatusHandler(m.policy.Limiter()).ServeHTTP(w, r)
		return nil
	}
	x := exchanges.Get().(*exchange)
	defer x.release()
	if err := m.decide(r, x); err != nil {
		m.fail(w, r, err)
		return nil
	}
	if x.verdict.has_warning {
		m.policy.logWarnings()
	}
	x.setHeaders(w.Header())
	switch {
	case !bool(x.verdict.allowed):
		w.WriteHeader(int(x.verdict.status))
		_, _ = w.Write(x.text(x.verdict.body))
		return nil
	case m.KeepVerdict:
		return r.WithContext(context.WithValue(r.Context(), verdictKey{}, m.policy.verdictOf(x)))
	default:
		return r
	}
}

func (m *middleware) decide(r *http.Request, x *exchange) error {
	var request Request
	request.describe(r)
	if m.Cost != nil {
		if cost, ok := m.Cost(r); ok {
			request.Cost, request.HasCost = cost, true
		}
	}
	for {
		needs := m.policy.needs.Load()
		if needs.user && m.User != nil {
			request.User = m.User(r)
		}
		if needs.plan && m.Plan != nil {
			request.Plan = m.Plan(r)
		}
		if err := x.pack(&request, needs); err != nil {
			return err
		}
		if err := m.ask(r.Context(), x); err != errStale {
			return err
		}
		if err := m.policy.readNeeds(); err != nil {
			return err
		}
	}
}

func (m *middleware) ask(ctx context.Context, x *exchange) error {
	if m.Store != nil {
		return m.askForeignStore(ctx, x)
	}
	return m.policy.decide(ctx, x)
}

// fail answers a request that got no verdict. None is let through unlimited.
func (m *middleware) fail(w http.ResponseWriter, r *http.Request, err error) {
	status := http.StatusServiceUnavailable
	if err != r.Context().Err() {
		m.logError("spile: cannot decide on a request", err)
		if !errors.Is(err, ErrClosed) {
			status = http.StatusInternalServerError
		}
	}
	http.Error(w, http.StatusText(status), status)
}

// logError logs once a minute at most, since every request may meet the same error.
func (m *middleware) logError(message string, err error) {
	if minute := time.Now().Unix() / 60; m.loggedMinute.Swap(minute) != minute {
		m.policy.log().Error(message, "error", err)
	}
}
