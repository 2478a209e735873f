# The command's tests and benchmark read its peak memory with GNU time.
PACKAGES += time
# The metrics' tests load the status page in a browser, and read the text with Prometheus's parser.
PACKAGES += chromium python3-prometheus-client

RUST_BENCHES := bench-policy bench-replay bench-metrics
BENCHES += $(RUST_BENCHES)

.PHONY: $(RUST_BENCHES)

$(RUST_BENCHES): bench-%:
	cargo bench --locked --quiet --bench $* -- $(ROWS)
