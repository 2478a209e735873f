package main

import (
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-chi/httprate"

	"spile"
)

// middlewareRows time a handler with and without middleware, with no socket. Both limit by address,
// and both set their rate-limit headers, under a limit slow enough that the count remaining varies.
func middlewareRows() {
	const row, calls = "Go middleware", 200_000
	if !wanted(row) {
		return
	}
	for _, size := range sizes {
		log.Print(row, ", ", size.name)
		t := newTraffic(size.clients, calls, ":40000")
		policy := must(spile.NewPolicy(spile.PolicyConfig{Store: "memory", Default: spile.Rule{Rate: "10000/day"}}))
		timings := race(calls, calls,
			t.contender("no middleware", serving(func(next http.Handler) http.Handler { return next })),
			t.contender("spile", serving(policy.Middleware)),
			t.contender("go-chi/httprate", serving(httprate.LimitBy(10_000, 24*time.Hour, addressKey))))
		policy.Close()
		bare, ours, peer := timings[0], timings[1], timings[2]
		ours.ns -= bare.ns
		peer.ns -= bare.ns
		printBeside(row, "time added to a request, "+size.name+" clients", ours, peer, "2")
	}
}

func addressKey(r *http.Request) (string, error) {
	host, _, err := net.SplitHostPort(r.RemoteAddr)
	return httprate.CanonicalizeIP(host), err
}

// serving reuses one request and one header map, which a server makes with or without middleware.
func serving(middleware func(http.Handler) http.Handler) func(peer string) bool {
	var reached bool
	handler := middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached = true }))
	response, request := httptest.NewRecorder(), httptest.NewRequest("GET", "/api/items?page=2", nil)
	request.Header = http.Header{"Accept": {"*/*"}, "Accept-Encoding": {"gzip"}, "User-Agent": {"bench"}}
	return func(peer string) bool {
		clear(response.Header())
		reached, request.RemoteAddr = false, peer
		handler.ServeHTTP(response, request)
		return reached
	}
}
