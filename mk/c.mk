BENCHES += bench-c

C_WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror
C_COMPILE = $(CC) -std=gnu11 -O2 -g $(C_WARNINGS) -Iinclude
C_LINK = -L$(OUT) -lspile -Wl,-rpath,"$(abspath $(OUT))" -pthread

.PHONY: demo demo-packages bench-c

demo: demo-packages build
	$(C_COMPILE) examples/c/demo.c $(C_LINK) -o $(OUT)/demo
	@echo
	@$(OUT)/demo

demo-packages:
	@scripts/install-packages build-essential

# benches/limiter.rs loads this from the path in SPILE_BENCH_C.
target/bench/c_loops.so: benches/c/loops.c build
	mkdir -p $(@D)
	$(C_COMPILE) -shared -fPIC $< $(C_LINK) -o $@

bench-c: build
	mkdir -p target/bench
	$(C_COMPILE) benches/c/operations.c $(C_LINK) -o target/bench/c_operations
	target/bench/c_operations "$(ROWS)"
