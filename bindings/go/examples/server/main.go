// Server answers "hello", under the limits of a policy file that it watches.
//
// It prints its address once it is listening.
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"spile"
)

func main() {
	path := flag.String("policy", "spile.toml", "the policy `file`")
	address := flag.String("listen", "127.0.0.1:8080", "the `address` to serve; port 0 picks a free one")
	statusPath := flag.String("status", "", "the `path` of the status page and metrics, such as /_spile")
	flag.Parse()

	policy, err := spile.LoadPolicy(*path, spile.WithWatch())
	if err != nil {
		log.Fatal(err)
	}
	limit, err := policy.NewMiddleware(spile.MiddlewareConfig{StatusPath: *statusPath})
	if err != nil {
		log.Fatal(err)
	}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })

	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("http://%s\n", listener.Addr())
	server := http.Server{Handler: limit(hello), ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.Serve(listener))
}
