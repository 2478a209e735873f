# `make bench ROWS=text` runs only the rows that mention the text, where a benchmark can choose.
.PHONY: bench bench-limiter speed-page

bench: packages
	mkdir -p target
	$(MAKE) --silent bench-limiter $(BENCHES) > target/bench.tsv
	python3 benches/report.py target/bench.tsv

bench-limiter: target/bench/c_loops.so
	SPILE_BENCH_C=$(abspath $<) cargo bench --locked --quiet --bench limiter -- $(if $(ROWS),"$(ROWS)")

# Puts the figures of the last `make bench` in the docs.
speed-page:
	python3 benches/report.py target/bench.tsv --page docs/speed.md
