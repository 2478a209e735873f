package spile

// #include <spile.h>
import "C"

import (
	"encoding/json"
	"net/http"
	"strings"
	"unsafe"
)

// Metrics are counts since the store was made, over every process that shares its table.
type Metrics struct {
	// Allowed counts the requests that a policy let pass. A plain check counts only denials.
	Allowed uint64 `json:"allowed"`
	// Limited counts the requests that a policy refused, or without one the calls that were denied.
	Limited uint64 `json:"limited"`
	// DryRun counts the requests that a dry run would have refused.
	DryRun uint64 `json:"dry_run"`

	// The rest of this group are as in Stats, but in a large table Tracked is an estimate.
	Tracked     uint64 `json:"tracked"`
	Capacity    uint64 `json:"capacity"`
	Evicted     uint64 `json:"evicted"`
	StoreErrors uint64 `json:"store_errors"`
	Degraded    uint64 `json:"degraded"`

	// Warnings say what needs an operator's attention.
	Warnings []string `json:"warnings"`
	// Rules are in order of name.
	Rules []RuleMetrics `json:"rules"`
	// Clients are the most limited lately, most first.
	Clients []ClientMetrics `json:"clients"`
}

// RuleMetrics are one rule's share of [Metrics].
type RuleMetrics struct {
	Name    string `json:"name"`
	Allowed uint64 `json:"allowed"`
	Limited uint64 `json:"limited"`
	DryRun  uint64 `json:"dry_run"`
}

// ClientMetrics describe a client that was limited lately.
type ClientMetrics struct {
	// Client is its address or user, or its masked key.
	Client string `json:"client"`
	// Rule is the rule that limited it.
	Rule string `json:"rule"`
	// DryRun says that it was only a dry run that did.
	DryRun bool `json:"dry_run"`
	// Limited is how often. It is an estimate when denials or clients are many.
	Limited uint64 `json:"limited"`
	// SecondsAgo is the age of the last denial that was sampled.
	SecondsAgo uint64 `json:"seconds_ago"`
}

// Metrics reads the figures that [StatusHandler] serves. It never waits for Redis.
func (l *Limiter) Metrics() (Metrics, error) {
	var metrics Metrics
	_, body, err := report([]*Limiter{l}, "format=json", "")
	if err == nil {
		err = json.Unmarshal(body, &metrics)
	}
	return metrics, err
}

// StatusHandler serves the figures of limiters together; for a policy, pass its [Policy.Limiter]. A
// browser gets the status page, a client that accepts JSON gets that, and any other gets Prometheus
// text, unless the query has format=html, json or prometheus.
//
// The page shows clients' addresses and user names, and the handler authenticates nobody.
func StatusHandler(limiters ...*Limiter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, http.StatusText(http.StatusMethodNotAllowed), http.StatusMethodNotAllowed)
			return
		}
		contentType, body, err := report(limiters, r.URL.RawQuery, strings.Join(r.Header.Values("Accept"), ","))
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Cache-Control", "no-store")
		_, _ = w.Write(body)
	})
}

func report(limiters []*Limiter, query, accept string) (contentType string, body []byte, err error) {
	handles := make([]*C.spile_limiter, len(limiters))
	for i, limiter := range limiters {
		entered := limiter.gate.enter()
		if entered == nil {
			return "", nil, ErrClosed
		}
		defer entered.leave()
		handles[i] = limiter.handle
	}
	var made *C.spile_report
	status := C.spile_limiters_report(first(handles), C.size_t(len(handles)),
		chars(query), C.size_t(len(query)), chars(accept), C.size_t(len(accept)), &made)
	if status != C.SPILE_OK {
		return "", nil, errorOf(status)
	}
	defer C.spile_report_free(made)
	return C.GoString(made.content_type), C.GoBytes(unsafe.Pointer(made.body), C.int(made.body_len)), nil
}
