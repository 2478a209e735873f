package spile_test

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"spile"
)

const (
	peer      = "192.0.2.1:4000"
	oneAnHour = "[default]\nrate = \"1/h\"\n"
)

var hello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "hello") })

// policyOn makes a policy on the manual clock, which is closed when the test ends.
func policyOn(t *testing.T, store, toml string, options ...spile.PolicyOption) *spile.Policy {
	t.Helper()
	usual := []spile.PolicyOption{spile.WithStore(store), spile.WithCapacity(1000), spile.WithClock(spile.ClockManual)}
	policy, err := spile.ParsePolicy(patient+toml, append(usual, options...)...)
	is(t, err, nil)
	t.Cleanup(func() { policy.Close() })
	return policy
}

// patient starts a policy's text, and keeps a slow machine from looking like an outage.
const patient = "timeout = \"1min\"\n"

func policyFile(t *testing.T, toml string) string {
	path := filepath.Join(t.TempDir(), "spile.toml")
	is(t, os.WriteFile(path, []byte(toml), 0o600), nil)
	return path
}

func decide(t *testing.T, policy *spile.Policy, request spile.Request) spile.Verdict {
	t.Helper()
	verdict, err := policy.Decide(t.Context(), request)
	is(t, err, nil)
	return verdict
}

func limited(t *testing.T, policy *spile.Policy, config spile.MiddlewareConfig, next http.Handler) http.Handler {
	t.Helper()
	wrap, err := policy.NewMiddleware(config)
	is(t, err, nil)
	return wrap(next)
}

// get takes each header as a name and then a value.
func get(handler http.Handler, target string, headers ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequest("GET", target, nil)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	return serve(handler, request)
}

func serve(handler http.Handler, request *http.Request) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, request)
	return response
}

func fromHeader(name string) func(*http.Request) string {
	return func(r *http.Request) string { return r.Header.Get(name) }
}

// A journal keeps what a policy logs.
type journal struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (j *journal) option() spile.PolicyOption {
	return spile.WithLogger(slog.New(slog.NewTextHandler(j, nil)))
}

func (j *journal) Write(line []byte) (int, error) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return j.text.Write(line)
}

func (j *journal) String() string {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return j.text.String()
}
