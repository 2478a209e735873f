PACKAGES += curl libevent-dev libjansson-dev redis-server valgrind
LINTS += lint-c
TESTS += test-c test-together
BENCHES += bench-c

C_WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror
C_COMPILE = $(CC) -std=gnu23 -O2 -g $(C_WARNINGS) -Iinclude
C_LINK = -L$(OUT) -lspile -Wl,-rpath,"$(abspath $(OUT))" -pthread
C_PYTEST = PROFILE=$(PROFILE) C_WARNINGS="$(C_WARNINGS)" $(PYTEST)

.PHONY: demo demo-packages lint-c test-c test-together bench-c

demo: demo-packages library
	$(C_COMPILE) examples/c/demo.c $(C_LINK) -o $(OUT)/demo
	@echo
	@$(OUT)/demo

demo-packages:
	@scripts/install-packages build-essential

lint-c: packages
	$(C_COMPILE) -fsyntax-only benches/c/*.c

test-c: python-tools build
	$(C_PYTEST) tests/c

test-together: python-tools build
	$(C_PYTEST) tests/together

# benches/limiter loads this from the path in SPILE_BENCH_C.
target/bench/c_loops.so: benches/c/loops.c build
	mkdir -p $(@D)
	$(C_COMPILE) -shared -fPIC $< $(C_LINK) -o $@

# The Python benchmarks load this from the path in SPILE_BENCH_BARE.
target/bench/bare.so: benches/c/bare.c
	mkdir -p $(@D)
	$(C_COMPILE) -shared -fPIC -fno-semantic-interposition $< -o $@

target/bench/c: $(filter-out %/loops.c %/bare.c,$(wildcard benches/c/*)) build
	mkdir -p $(@D)
	$(C_COMPILE) $(filter %.c,$^) $(C_LINK) -o $@

bench-c: target/bench/c
	$< "$(ROWS)"
