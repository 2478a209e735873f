# Each area keeps its rules in mk/, and adds itself to these lists.
PACKAGES := build-essential pkg-config
LINTS := lint-rust
TESTS := test-rust
BENCHES :=

PROFILE ?= release
OUT := target/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
ABI_VERSION := 1

.PHONY: build command library header packages lint lint-rust test test-rust
.NOTPARALLEL:

build: command library

command:
	cargo build --locked --profile $(PROFILE) --bin spile

# Cargo skips LTO when it also builds an rlib, and a SONAME set in build.rs would leak into dependents.
library:
	cargo rustc --locked --profile $(PROFILE) --lib --crate-type cdylib,staticlib -- \
		-C link-arg=-Wl,-soname,libspile.so.$(ABI_VERSION) -C link-arg=-Wl,-z,nodelete
	ln -sf libspile.so $(OUT)/libspile.so.$(ABI_VERSION)

include $(wildcard mk/*.mk)

header:
	cargo run --locked --quiet --example header > include/spile.h.new
	mv include/spile.h.new include/spile.h

packages:
	@scripts/install-packages $(sort $(PACKAGES))

lint: $(LINTS)

lint-rust:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --no-default-features -- -D warnings

test: packages lint $(TESTS)

test-rust: packages build
	cargo test --locked
