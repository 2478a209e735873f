package spile_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"spile"
)

// startServer runs the example server, and gives its URL.
func startServer(t *testing.T, program, policy string) string {
	server := exec.Command(program, "-policy", policy, "-listen", "127.0.0.1:0", "-status", "/_spile")
	server.Stderr, server.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output := must(server.StdoutPipe())
	is(t, server.Start(), nil)
	t.Cleanup(func() {
		server.Process.Kill()
		server.Wait()
	})
	return strings.TrimSpace(must(bufio.NewReader(output).ReadString('\n')))
}

// sixCurls sends from a single curl, so that it is quick. The requests go one after another, since
// those that race can be told of a token too few.
func sixCurls(t *testing.T, url string) (responses []*http.Response, took time.Duration) {
	start := time.Now()
	output := shell(t, ".", `curl --silent --include --noproxy '*'`+strings.Repeat(" "+url, 6))
	took = time.Since(start)
	for _, text := range strings.Split(output, "HTTP/1.1 ")[1:] {
		responses = append(responses, must(http.ReadResponse(bufio.NewReader(strings.NewReader("HTTP/1.1 "+text)), nil)))
	}
	return responses, took
}

func TestExampleServer(t *testing.T) {
	program := filepath.Join(t.TempDir(), "server")
	shell(t, ".", `go build -o "$PROGRAM" ./examples/server`, "PROGRAM="+program)

	t.Run("six curls", func(t *testing.T) {
		var responses []*http.Response
		eventually(t, "six curls beat the refill", func() bool {
			var took time.Duration
			responses, took = sixCurls(t, startServer(t, program, "examples/server/spile.toml"))
			return took < 500*time.Millisecond
		})
		var seen []string
		for _, response := range responses {
			header := response.Header.Get
			equal(t, header("X-RateLimit-Burst-Capacity"), "5")
			equal(t, header("X-RateLimit-Replenish-Rate"), "2")
			equal(t, header("X-RateLimit-Requested-Tokens"), "1")
			equal(t, header("Content-Type") == "application/json", response.StatusCode == 429)
			seen = append(seen, fmt.Sprintf("%d %s [%s] %s", response.StatusCode,
				header("X-RateLimit-Remaining"), header("Retry-After"), must(io.ReadAll(response.Body))))
		}
		equal(t, strings.Join(seen, ""), "200 4 [] hello\n200 3 [] hello\n200 2 [] hello\n200 1 [] hello\n200 0 [] hello\n"+
			`429 0 [1] {"error":"rate limit exceeded","retryAfter":1}`)
	})

	t.Run("four processes share one limit and its counters", func(t *testing.T) {
		policy := policyFile(t, "capacity = 1000\n[default]\nrate = \"100/day\"\n")
		var urls []string
		for range 4 {
			urls = append(urls, startServer(t, program, policy))
		}
		var responses [600]atomic.Uint64
		together(8, func() {
			for i := range 100 {
				responses[must(http.Head(urls[i%4])).StatusCode].Add(1)
			}
		})
		equal(t, responses[200].Load(), 100)
		equal(t, responses[429].Load(), 700)
		for _, url := range urls {
			var metrics spile.Metrics
			response := must(http.Get(url + "/_spile?format=json"))
			is(t, json.NewDecoder(response.Body).Decode(&metrics), nil)
			response.Body.Close()
			equal(t, [2]uint64{metrics.Allowed, metrics.Limited}, [2]uint64{100, 700})
		}
	})
}
