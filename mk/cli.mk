# The command's tests and benchmark read its peak memory with GNU time.
PACKAGES += time
BENCHES += bench-replay

.PHONY: bench-replay
bench-replay:
	cargo bench --locked --quiet --bench replay -- $(ROWS)
