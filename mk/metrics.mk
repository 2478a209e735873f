# The tests load the status page in a browser, and read the text with Prometheus's own parser.
PACKAGES += chromium python3-prometheus-client
BENCHES += bench-metrics

.PHONY: bench-metrics
bench-metrics:
	cargo bench --locked --quiet --bench metrics -- $(ROWS)
