package spile_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"spile"
)

func remainingOf(response *httptest.ResponseRecorder) string {
	return response.Header().Get("X-RateLimit-Remaining")
}

func TestHooks(t *testing.T) {
	policy := policyOn(t, "memory", `[default]
		rate = "10/h"
		key = "user"
		plans = { pro = { rate = "100/h" } }`)
	handler := limited(t, policy, spile.MiddlewareConfig{
		User: fromHeader("User"),
		Plan: fromHeader("Plan"),
		Cost: func(r *http.Request) (int, bool) {
			cost, err := strconv.Atoi(r.Header.Get("Cost"))
			return cost, err == nil
		},
	}, hello)
	equal(t, remainingOf(get(handler, "/", "User", "alice")), "9")
	equal(t, remainingOf(get(handler, "/", "User", "alice", "Cost", "4")), "5")
	equal(t, remainingOf(get(handler, "/", "User", "alice", "Cost", "0")), "5")
	equal(t, remainingOf(get(handler, "/", "User", "bob")), "9")
	equal(t, remainingOf(get(handler, "/", "User", "carol", "Plan", "pro")), "99")
}

func TestANegativeCostIsAnErrorNotAPass(t *testing.T) {
	var log journal
	config := spile.MiddlewareConfig{Cost: func(*http.Request) (int, bool) { return -1, true }}
	equal(t, get(limited(t, policyOn(t, "memory", oneAnHour, log.option()), config, hello), "/").Code, 500)
	mentions(t, &log, "the cost is -1")
}

func TestALimitByUserNeedsTheHook(t *testing.T) {
	const byUser = oneAnHour + `key = "user"`
	_, err := policyOn(t, "memory", byUser).NewMiddleware(spile.MiddlewareConfig{})
	is(t, err, spile.ErrPolicy)
	mentions(t, err, "MiddlewareConfig.User")

	policy := policyOn(t, "memory", oneAnHour)
	policy.Middleware(hello)
	mentions(t, policy.UpdateTOML(patient+byUser), "user")

	defer func() { mentions(t, recover(), "MiddlewareConfig.User") }()
	policyOn(t, "memory", byUser).Middleware(hello)
}

func TestMiddlewareFollowsWhatAReloadNeeds(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store string) {
		policy := policyOn(t, store, oneAnHour)
		asked := 0
		handler := limited(t, policy, spile.MiddlewareConfig{User: func(r *http.Request) string {
			asked++
			return r.Header.Get("User")
		}}, hello)
		equal(t, get(handler, "/", "User", "alice").Code, 200)
		equal(t, asked, 0)
		is(t, policy.UpdateTOML(patient+oneAnHour+`key = ["user", "header:x-api-key", "cookie:id", "query:token"]`), nil)
		for _, want := range []int{200, 429} {
			equal(t, get(handler, "/", "User", "alice").Code, want)
			equal(t, get(handler, "/", "X-API-Key", "k").Code, want)
			equal(t, get(handler, "/", "Cookie", "a=1", "Cookie", "id=k").Code, want)
			equal(t, get(handler, "/?token=k").Code, want)
		}
	})
}

func TestAHandlerRefundsThroughItsVerdict(t *testing.T) {
	login := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		verdict, ok := spile.VerdictFrom(r.Context())
		equal(t, ok, true)
		if r.Header.Get("Password") == "right" {
			is(t, verdict.Refund(r.Context()), nil)
		}
	})
	handler := limited(t, policyOn(t, "memory", oneAnHour), spile.MiddlewareConfig{KeepVerdict: true}, login)
	for _, password := range []string{"right", "right", "wrong"} {
		equal(t, get(handler, "/", "Password", password).Code, 200)
	}
	equal(t, get(handler, "/", "Password", "right").Code, 429)
}

func TestRoutesSeeThePathThatWasSent(t *testing.T) {
	policy := policyOn(t, "memory", "[[route]]\npath = \"/api/login\"\nrate = \"1/h\"\nburst = 0")
	handler := http.StripPrefix("/api", policy.Middleware(hello))
	for _, target := range []string{"/api/login?a=b", "/api/%6cogin", "http://shop.example/api/login", "http:/api/login"} {
		equal(t, get(handler, target).Code, 429)
	}
	equal(t, serve(policy.Middleware(hello), must(http.NewRequest("GET", "/api/login", nil))).Code, 429)
	equal(t, get(handler, "/api/other").Code, 200)
}

func TestAnOversizedRequestIsStillLimited(t *testing.T) {
	huge := strings.Repeat("a", 1<<20)
	for _, request := range [][]string{{"/" + huge}, {"/", "Key", huge}} {
		handler := policyOn(t, "memory", oneAnHour+`key = "header:Key"`, new(journal).option()).Middleware(hello)
		get(handler, request[0], request[1:]...)
		equal(t, get(handler, request[0], request[1:]...).Code/100, 4)
	}
}

func TestEachResponseOwnsItsHeaders(t *testing.T) {
	handler := policyOn(t, "memory", "[default]\nrate = \"1000/h\"").Middleware(hello)
	var responses []*httptest.ResponseRecorder
	for range 1000 {
		response := get(handler, "/")
		equal(t, response.Header().Get("X-RateLimit-Burst-Capacity"), "1000")
		response.Header()["X-Ratelimit-Burst-Capacity"][0] = "changed"
		for name := range response.Header() {
			response.Header().Add(name, "added")
		}
		responses = append(responses, response)
	}
	for i, response := range responses {
		equal(t, remainingOf(response), strconv.Itoa(999-i))
		equal(t, response.Header().Get("X-RateLimit-Burst-Capacity"), "changed")
	}
}

func TestNoHeaderIsLeftOverFromAnEarlierResponse(t *testing.T) {
	bursts, policy := []int{12, 120, 121}, ""
	for _, burst := range bursts {
		policy += fmt.Sprintf("[[route]]\npath = '/%d'\nrate = '1/day'\nburst = %[1]d\n", burst)
	}
	handler := limited(t, policyOn(t, "memory", policy), spile.MiddlewareConfig{}, hello)
	random, sent := rand.New(rand.NewPCG(1, 1)), map[int]int{}
	for range 600 {
		equal(t, remainingOf(get(handler, "/unlimited")), "")
		burst := bursts[random.IntN(len(bursts))]
		sent[burst]++
		response := get(handler, fmt.Sprint("/", burst))
		equal(t, remainingOf(response), strconv.Itoa(max(burst-sent[burst], 0)))
		equal(t, response.Header().Get("X-RateLimit-Burst-Capacity"), strconv.Itoa(burst))
		equal(t, response.Header().Get("X-RateLimit-Requested-Tokens"), "1")
		equal(t, response.Header().Get("Retry-After") != "", sent[burst] > burst)
	}
}

func TestFlushingWorksOverHTTP1AndHTTP2(t *testing.T) {
	for _, major := range []int{1, 2} {
		read := make(chan struct{})
		stream := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			io.WriteString(w, "first\n")
			w.(http.Flusher).Flush()
			<-read
		})
		server := httptest.NewUnstartedServer(policyOn(t, "memory", oneAnHour).Middleware(stream))
		server.EnableHTTP2 = major == 2
		server.StartTLS()
		response := must(server.Client().Get(server.URL))
		equal(t, must(bufio.NewReader(response.Body).ReadString('\n')), "first\n")
		close(read)
		equal(t, response.ProtoMajor, major)
		equal(t, response.Header.Get("X-RateLimit-Remaining"), "0")
		response.Body.Close()
		equal(t, must(server.Client().Head(server.URL)).StatusCode, 429)
		server.Close()
	}
}

func TestHijackingWorksAndDoesNotHoldUpClose(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		connection, buffered, err := w.(http.Hijacker).Hijack()
		if err != nil {
			panic(err)
		}
		defer connection.Close()
		io.WriteString(connection, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		io.Copy(connection, buffered.Reader)
	})
	policy := policyOn(t, "memory", oneAnHour)
	server := httptest.NewServer(policy.Middleware(echo))
	defer server.Close()
	request := must(http.NewRequest("GET", server.URL, nil))
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
	response := must(server.Client().Do(request))
	defer response.Body.Close()
	equal(t, response.StatusCode, 101)
	equal(t, must(server.Client().Do(request)).StatusCode, 429)

	policy.Close()
	io.WriteString(response.Body.(io.Writer), "ping\n")
	equal(t, must(bufio.NewReader(response.Body).ReadString('\n')), "ping\n")
}

func TestAProxyOnAUnixSocketCanBeTrusted(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	server := http.Server{Handler: policyOn(t, "memory", "trusted_proxies = [\"unix\"]\n"+oneAnHour).Middleware(hello)}
	go server.Serve(must(net.Listen("unix", socket)))
	defer server.Close()
	proxy := http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }}
	for _, want := range []int{200, 429} {
		for _, client := range []string{"192.0.2.1", "192.0.2.2"} {
			request := must(http.NewRequest("HEAD", "http://localhost/", nil))
			request.Header.Set("X-Forwarded-For", client)
			equal(t, must(proxy.RoundTrip(request)).StatusCode, want)
		}
	}
}

func TestAnUntrustedProxyIsLoggedOnce(t *testing.T) {
	var log journal
	handler := policyOn(t, "memory", oneAnHour, log.option()).Middleware(hello)
	for range 3 {
		request := httptest.NewRequest("GET", "/", nil)
		request.RemoteAddr = "10.0.0.1:4000"
		request.Header.Set("X-Forwarded-For", "192.0.2.1")
		serve(handler, request)
	}
	mentions(t, &log, "trusted_proxies")
	equal(t, strings.Count(log.String(), "\n"), 1)
}

func TestARequestThatEndsWhileRedisIsAskedIsNotServed(t *testing.T) {
	server := startRedis(t)
	handler := policyOn(t, server.url, oneAnHour).Middleware(hello)
	server.pause(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	equal(t, serve(handler, httptest.NewRequestWithContext(ctx, "GET", "/", nil)).Code, 503)
}

func TestABadMiddlewareConfigNamesTheCause(t *testing.T) {
	for mention, config := range map[string]spile.MiddlewareConfig{
		"StatusPath":     {StatusPath: "status"},
		"KeepVerdict":    {Store: answering(true, nil), KeepVerdict: true},
		"on_store_error": {OnStoreError: spile.OnStoreErrorDeny},
		"is 9":           {Store: answering(true, nil), OnStoreError: 9},
	} {
		_, err := policyOn(t, "memory", oneAnHour).NewMiddleware(config)
		is(t, err, spile.ErrArgument)
		mentions(t, err, mention)
	}
}
