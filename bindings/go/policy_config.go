package spile

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"time"
)

// PolicyConfig is a policy that is built in code. It has the fields of a policy file, and zero is
// each one's default.
type PolicyConfig struct {
	// Disabled lets every request pass.
	Disabled bool
	// DryRun counts and reports denials, but lets every request pass.
	DryRun bool

	// Store must be given, here or by WithStore. It and the rest of this group are as in Config.
	Store        string
	Name         string
	Group        string
	Capacity     int
	WhenFull     WhenFull
	IdleTimeout  time.Duration
	Clock        Clock
	Timeout      time.Duration
	OnStoreError OnStoreError
	LocalStore   string

	// TrustedProxies are the addresses and networks whose forwarded header is believed, and "unix".
	TrustedProxies []string
	// ForwardedHeader is where proxies put the client's address. The default is X-Forwarded-For.
	ForwardedHeader string
	// Exempt are the addresses and networks that are never limited.
	Exempt []string
	// IPv6Prefix is how many leading bits of an IPv6 address name a client. The default is 64.
	IPv6Prefix int

	// Headers is "x-ratelimit" (the default), "ietf" or "none".
	Headers string
	// Status is that of a denial. The default is 429.
	Status int
	// Body replaces the standard JSON body of a denial.
	Body string
	// ContentType is the type of Body, when it is neither JSON nor plain text.
	ContentType string

	// Default is for requests that match no route.
	Default Rule
	// Routes replace the default for some requests.
	Routes []Rule
	// Always apply on top of the others.
	Always []Rule
}

// A Rule is a policy's default, a route, an always-on rule, or an entry in the Also of one of those.
type Rule struct {
	// Name names the rule's buckets and metrics.
	Name string
	// Path is a route's, such as "/api/**" or "/users/{id}".
	Path string
	// Methods and Hosts narrow a route. Empty means any.
	Methods, Hosts []string
	// Disabled leaves the rule's requests unlimited.
	Disabled bool
	// DryRun counts and reports the rule's denials, but does not enforce them.
	DryRun bool

	// Rate, Burst and DenyAll are as in Config.
	Rate    string
	Burst   int
	DenyAll bool
	// Cost is the tokens that a request takes. The default is 1, or in Also the cost of its rule.
	Cost int
	// Free makes the cost 0, for requests that are charged afterwards.
	Free bool
	// Key identifies a client by the first of these that the request has, such as "user",
	// "header:X-API-Key" and "ip".
	Key []string
	// Plans replace the rate and burst for requests on a plan.
	Plans map[string]Plan
	// Also are further limits, all of which a request must pass.
	Also []Rule
}

// A Plan is a rule's limit for some of its clients.
type Plan struct {
	// Rate, Burst and DenyAll are as in Config.
	Rate    string
	Burst   int
	DenyAll bool
	// Disabled lifts the limit.
	Disabled bool
}

// json spells the config for the core, which checks it.
func (c PolicyConfig) json() (string, error) {
	policy := fields{
		"dry_run": c.DryRun,

		"store":          c.Store,
		"name":           c.Name,
		"group":          c.Group,
		"capacity":       c.Capacity,
		"when_full":      spell(c.WhenFull, "", "deny"),
		"idle_timeout":   spellDuration(c.IdleTimeout),
		"clock":          spell(c.Clock, "", "coarse", "manual"),
		"timeout":        spellDuration(c.Timeout),
		"on_store_error": spell(c.OnStoreError, "", "allow", "deny"),
		"local_store":    c.LocalStore,

		"trusted_proxies":  c.TrustedProxies,
		"forwarded_header": c.ForwardedHeader,
		"exempt":           c.Exempt,
		"ipv6_prefix":      c.IPv6Prefix,

		"headers":      c.Headers,
		"status":       c.Status,
		"body":         c.Body,
		"content_type": c.ContentType,

		"default": c.Default.fields(),
		"route":   fieldsOf(c.Routes),
		"always":  fieldsOf(c.Always),
	}.written(c.Disabled)
	text, err := json.Marshal(policy)
	return string(text), err
}

func (r Rule) fields() fields {
	plans := fields{}
	for name, plan := range r.Plans {
		burst := count("DenyAll", plan.DenyAll, plan.Burst)
		plans[name] = fields{"rate": plan.Rate, "burst": burst}.written(plan.Disabled)
	}
	return fields{
		"name":    r.Name,
		"path":    r.Path,
		"methods": r.Methods,
		"hosts":   r.Hosts,
		"dry_run": r.DryRun,
		"rate":    r.Rate,
		"burst":   count("DenyAll", r.DenyAll, r.Burst),
		"cost":    count("Free", r.Free, r.Cost),
		"key":     r.Key,
		"plans":   plans,
		"also":    fieldsOf(r.Also),
	}.written(r.Disabled)
}

func fieldsOf(rules []Rule) (all []fields) {
	for _, rule := range rules {
		all = append(all, rule.fields())
	}
	return all
}

// fields are one table of a policy.
type fields map[string]any

// written leaves out what is zero or empty, as a file would.
func (f fields) written(disabled bool) fields {
	for name, value := range f {
		if table, isTable := value.(fields); isTable && len(table) == 0 || reflect.ValueOf(value).IsZero() {
			delete(f, name)
		}
	}
	if disabled {
		f["enabled"] = false
	}
	return f
}

// count is a number whose zero has to be asked for by a flag.
func count(flag string, isZero bool, number int) any {
	switch {
	case isZero && number != 0:
		return fmt.Sprintf("both %s and %d", flag, number) // The core refuses this, and says where.
	case isZero:
		return json.Number("0")
	default:
		return number
	}
}

// spell gives a choice that is not listed as its number, which the core refuses.
func spell[T ~uint32](choice T, names ...string) string {
	if int(choice) < len(names) {
		return names[choice]
	}
	return strconv.Itoa(int(choice))
}

func spellDuration(duration time.Duration) string {
	if duration == 0 {
		return ""
	}
	return strconv.FormatFloat(duration.Seconds(), 'f', -1, 64) + "s"
}
