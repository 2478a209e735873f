PACKAGES += redis-server redis-tools openssl
LINTS += lint-redis-peer
BENCHES += bench-redis

.PHONY: servers test-redis lint-redis-peer bench-redis

# Debian has neither the oldest Redis that spile supports nor Valkey, so both come from conda-forge.
servers: target/servers/redis-6.2/bin/redis-server target/servers/valkey/bin/valkey-server

target/servers/redis-6.2/bin/redis-server:
	micromamba create --quiet --yes --prefix $(abspath $(@D)/..) --channel conda-forge redis-server=6.2

target/servers/valkey/bin/valkey-server:
	micromamba create --quiet --yes --prefix $(abspath $(@D)/..) --channel conda-forge valkey-server

test-rust: servers

test-redis: packages servers
	cargo test --locked --test redis

lint-redis-peer:
	test -z "$$(gofmt -l benches/redis)"
	cd benches/redis && go vet ./...

bench-redis: packages
	cd benches/redis && go build -o $(abspath target/redis-peer) .
	cargo bench --locked --quiet --bench redis -- $(ROWS)
