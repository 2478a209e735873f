FUZZ_PARSERS ?= rate policy address path request log
FUZZ_SECONDS ?= 60
FUZZ_DIR := target/fuzz
# The instrumentation that cargo-fuzz asks for, which stable Rust has. Naming the target keeps it
# out of build scripts.
FUZZ_TARGET = $(shell rustc --print host-tuple)
FUZZ_FLAGS := --cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
	-Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
	-Cllvm-args=-sanitizer-coverage-trace-compares

LINTS += lint-fuzz

.PHONY: fuzz lint-fuzz

lint-fuzz:
	cargo clippy --locked --test fuzz -- -D warnings

# Each parser keeps its corpus between runs, and a failing input is saved beside them.
fuzz: packages
	RUSTFLAGS='$(FUZZ_FLAGS)' cargo build --release --manifest-path fuzz/Cargo.toml \
		--target $(FUZZ_TARGET) --target-dir $(FUZZ_DIR)
	set -e; for parser in $(FUZZ_PARSERS); do \
		mkdir -p $(FUZZ_DIR)/corpus/$$parser; \
		SPILE_FUZZ=$$parser $(FUZZ_DIR)/$(FUZZ_TARGET)/release/parsers -verbosity=0 -print_final_stats=1 \
			-max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$(FUZZ_DIR)/$$parser- $(FUZZ_DIR)/corpus/$$parser; \
	done
