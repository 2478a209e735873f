# Each of these reads every file of its language. The checks that need a build are in their areas.
PACKAGES += clang-format-22 shellcheck
LINTS += lint-format lint-shell

.PHONY: lint-format lint-shell

# cbindgen lays out spile.h.
C_FOLDERS := benches bindings examples tests
C_SOURCES = include/spile.hpp $(shell find $(C_FOLDERS) -name '*.[ch]' -o -name '*.[ch]pp')

# `cargo fmt` does not reach this program.
lint-format: packages
	rustfmt --check --edition 2024 tests/file/peer/main.rs
	clang-format-22 --dry-run --Werror $(C_SOURCES)
	test -z "$$(gofmt -d benches bindings tests | tee /dev/stderr)"

lint-shell: packages
	shellcheck .ci/run packaging/install scripts/* src/table/loom/run.sh
