module spile/bench

go 1.27

require (
	github.com/go-chi/httprate v0.16.1
	github.com/sethvargo/go-limiter v1.3.0
	golang.org/x/time v0.16.0
	spile v0.0.0
)

require (
	github.com/zeebo/xxh3 v1.2.1 // indirect
	golang.org/x/sys v0.51.0 // indirect
)

replace spile => ../
