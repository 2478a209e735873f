LINTS += lint-loom
TESTS += test-as-root loom-quick

.PHONY: lint-loom loom loom-quick test-as-root test-aarch64

# The tests' tokio sees the flag too, and then builds only with `sync`. The models' lines hold one
# slot, which makes a modulo trivial.
lint-loom:
	RUSTFLAGS='--cfg loom' cargo clippy --locked --no-default-features --features tokio/sync --lib \
		--profile test --target-dir target/loom/lint -- -D warnings -A clippy::modulo_one

loom:
	src/table/loom/run.sh models
	src/table/loom/run.sh faults

loom-quick:
	SPILE_PREEMPTIONS=1,2 src/table/loom/run.sh models table::loom:: --skip three_on_ --skip a_helper

# Only the built tests run under sudo, not the compiler.
ROOT_RUNNER := $(if $(filter 0,$(shell id -u)),env,sudo)

test-as-root:
	cargo test --locked --config "target.'cfg(unix)'.runner='$(ROOT_RUNNER)'" --test file -- --ignored

AARCH64 := aarch64-unknown-linux-gnu

# An emulated test cannot start the other build, and none of these needs Redis or the command.
test-aarch64:
	scripts/install-packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
	rustup target add $(AARCH64)
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='qemu-aarch64 -L /usr/aarch64-linux-gnu' \
	cargo test --locked --no-fail-fast --target $(AARCH64) --no-default-features --features ffi \
		--test core --test model --test stress --test file -- --skip builds::
