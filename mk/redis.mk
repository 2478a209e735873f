PACKAGES += redis-server redis-tools openssl
LINTS += lint-redis-peer
BENCHES += bench-redis

.PHONY: servers test-redis lint-redis-peer bench-redis

# Debian has neither the oldest Redis that spile supports nor Valkey, so both come from conda-forge.
servers: target/servers/redis-6.2/bin/redis-server target/servers/valkey/bin/valkey-server

define install_server
@command -v micromamba > /dev/null || { \
	echo "The tests need Redis 6.2 and Valkey from conda-forge. Install micromamba" \
		"(https://mamba.readthedocs.io), put it on the PATH, and run make again." >&2; \
	exit 1; }
micromamba create --quiet --yes --prefix $(abspath $(@D)/..) --override-channels --channel conda-forge $(1)
endef

target/servers/redis-6.2/bin/redis-server:
	$(call install_server,redis-server=6.2)

target/servers/valkey/bin/valkey-server:
	$(call install_server,valkey-server)

test-rust: servers

test-redis: packages servers
	cargo test --locked --test redis
	cargo test --locked --doc store::

lint-redis-peer:
	cd benches/redis && go vet ./...

bench-redis: packages
	cd benches/redis && go build -o $(abspath target/redis-peer) .
	cargo bench --locked --quiet --bench redis -- $(ROWS)
