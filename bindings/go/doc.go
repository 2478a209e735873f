// Package spile limits how often each client may do something, with a token bucket for each key.
// The buckets live in this process, in a file that every process on the host shares, or in Redis.
//
// Start with [New] and [Limiter.Allow], or for a server with [LoadPolicy] and [Policy.Middleware].
//
// The package links the spile C library statically, found by pkg-config as spile-static. The build
// tag spile_shared links the shared library instead.
package spile
