package spile

// #include <spile.h>
import "C"

import (
	"cmp"
	"fmt"
	"log/slog"
	"sync/atomic"
)

// A Policy is rules for HTTP requests, and the store that keeps their buckets. Any number of
// goroutines may use one at once. [Policy.Middleware] puts it in front of a handler, and
// [Policy.Decide] answers for one request.
type Policy struct {
	handle *C.spile_policy
	// limiter's gate and queue serve the policy too.
	limiter Limiter
	// needs is for middleware, which reads it again when the core says that it is stale.
	needs  atomic.Pointer[needs]
	logger *slog.Logger
}

// A PolicyOption overrides what a policy says, after a reload too.
type PolicyOption func(*policyOptions)

type policyOptions struct {
	c        C.spile_policy_options
	store    string
	capacity int
	logger   *slog.Logger
}

// WithStore uses another store, spelt as [Config.Store] is.
func WithStore(store string) PolicyOption {
	return func(o *policyOptions) { o.store = store }
}

// WithCapacity gives the table another capacity.
func WithCapacity(capacity int) PolicyOption {
	return func(o *policyOptions) { o.capacity = capacity }
}

// WithEnabled turns limiting on or off. Off, the store is "memory" unless [WithStore] gives one.
func WithEnabled(enabled bool) PolicyOption {
	return func(o *policyOptions) {
		o.c.enabled = C.SPILE_POLICY_DISABLED
		if enabled {
			o.c.enabled = C.SPILE_POLICY_ENABLED
		}
	}
}

// WithClock uses [ClockCoarse] or [ClockManual]. With the manual clock, the store is "memory" unless
// [WithStore] gives one.
func WithClock(clock Clock) PolicyOption {
	return func(o *policyOptions) { o.c.clock = C.uint32_t(clock) }
}

// WithWatch picks up changes to the policy's file within two seconds. A bad file is logged, and
// leaves the old policy in force.
func WithWatch() PolicyOption {
	return func(o *policyOptions) { o.c.watch = 1 }
}

// WithLogger sends warnings to logger in place of [slog.Default].
func WithLogger(logger *slog.Logger) PolicyOption {
	return func(o *policyOptions) { o.logger = logger }
}

// LoadPolicy reads a policy file and opens its store. A file that names no store gets a table of its
// own, which every process of this user that loads the file shares.
func LoadPolicy(path string, options ...PolicyOption) (*Policy, error) {
	var texts cStrings
	defer texts.Unpin()
	terminated := texts.add("the path", path)
	if path == "" {
		return nil, fmt.Errorf("%w: the path of the policy is empty", ErrArgument)
	}
	if texts.err != nil {
		return nil, texts.err
	}
	return openPolicy(options, func(o *C.spile_policy_options, handle **C.spile_policy, cause *C.spile_error) C.spile_status {
		return C.spile_policy_load(terminated, o, handle, cause)
	})
}

// ParsePolicy is [LoadPolicy] for the text of a file. The text or an option must name the store.
func ParsePolicy(toml string, options ...PolicyOption) (*Policy, error) {
	return parsePolicy(toml, C.SPILE_FORMAT_TOML, options)
}

// NewPolicy opens a policy that is built in code. The config or an option must name the store.
func NewPolicy(config PolicyConfig, options ...PolicyOption) (*Policy, error) {
	text, err := config.json()
	if err != nil {
		return nil, err
	}
	return parsePolicy(text, C.SPILE_FORMAT_JSON, options)
}

func parsePolicy(text string, format C.uint32_t, options []PolicyOption) (*Policy, error) {
	return openPolicy(options, func(o *C.spile_policy_options, handle **C.spile_policy, cause *C.spile_error) C.spile_status {
		return C.spile_policy_parse(chars(text), C.size_t(len(text)), format, o, handle, cause)
	})
}

func openPolicy(
	options []PolicyOption,
	open func(*C.spile_policy_options, **C.spile_policy, *C.spile_error) C.spile_status,
) (*Policy, error) {
	var chosen policyOptions
	for _, option := range options {
		option(&chosen)
	}
	var texts cStrings
	defer texts.Unpin()
	// C is given a copy, since it may not be passed memory that also points to the logger.
	given := chosen.c
	given.size, given.capacity = C.sizeof_spile_policy_options, C.uint64_t(chosen.capacity)
	given.store = texts.add("the store", chosen.store)
	if err := cmp.Or(texts.err, notNegative("the capacity", chosen.capacity)); err != nil {
		return nil, err
	}
	var handle *C.spile_policy
	var cause C.spile_error
	if err := explained(open(&given, &handle, &cause), &cause); err != nil {
		return nil, err
	}
	limiter, err := adopt(C.spile_policy_limiter(handle), func() { C.spile_policy_free(handle) })
	if err != nil {
		return nil, err
	}
	return &Policy{handle: handle, limiter: *limiter, logger: chosen.logger}, nil
}

// Close waits for the decisions in flight and frees the policy. Later ones fail with [ErrClosed], and
// its middleware answers 503. The error is always nil, and closing twice does no harm.
func (p *Policy) Close() error {
	return p.limiter.Close()
}

// Limiter is the limiter behind the policy, for its Metrics, Stats, LastError and SetTime. Closing
// either closes both.
func (p *Policy) Limiter() *Limiter {
	return &p.limiter
}

// Reload reads the policy's file again while requests run. Buckets survive, and spent tokens carry
// over to a changed limit. After an error the old policy is still in force. The store is never
// opened again, so a change to its settings is an error.
func (p *Policy) Reload() error {
	return p.change(func(cause *C.spile_error) C.spile_status { return C.spile_policy_reload(p.handle, cause) })
}

// UpdateTOML is [Policy.Reload] from the text of a file.
func (p *Policy) UpdateTOML(toml string) error {
	return p.update(toml, C.SPILE_FORMAT_TOML)
}

// Update is [Policy.Reload] from a policy that is built in code.
func (p *Policy) Update(config PolicyConfig) error {
	text, err := config.json()
	if err != nil {
		return err
	}
	return p.update(text, C.SPILE_FORMAT_JSON)
}

func (p *Policy) update(text string, format C.uint32_t) error {
	return p.change(func(cause *C.spile_error) C.spile_status {
		return C.spile_policy_update(p.handle, chars(text), C.size_t(len(text)), format, cause)
	})
}

func (p *Policy) restrict(restriction C.uint32_t) error {
	return p.change(func(cause *C.spile_error) C.spile_status {
		return C.spile_policy_restrict(p.handle, restriction, cause)
	})
}

func (p *Policy) change(call func(*C.spile_error) C.spile_status) error {
	var cause C.spile_error
	return p.limiter.gate.do(func() error { return explained(call(&cause), &cause) })
}

func (p *Policy) log() *slog.Logger {
	return cmp.Or(p.logger, slog.Default())
}

// logWarnings is called outside the gate, so that a slow log does not hold up Close.
func (p *Policy) logWarnings() {
	var warning C.spile_error
	for {
		var taken C.bool
		_ = p.limiter.gate.do(func() error {
			taken = C.spile_policy_take_warning(p.handle, &warning)
			return nil
		})
		if !taken {
			return
		}
		p.log().Warn("spile: " + C.GoString(&warning.message[0]))
	}
}
