PACKAGES += curl redis-server
LINTS += lint-go
TESTS += test-go
BENCHES += bench-go

.PHONY: go-library lint-go test-go bench-go

GO_PREFIX := $(CURDIR)/target/go/$(PROFILE)
# Go's cache sees neither the header, nor the library, nor what pkg-config says. So the flags carry
# the profile and the header's checksum, and test results and programs are never reused.
GO = PKG_CONFIG_PATH="$(GO_PREFIX)/lib/pkgconfig" PROFILE=$(PROFILE) \
	CGO_CPPFLAGS=-DSPILE_BUILD=$(PROFILE)_$(firstword $(shell cksum include/spile.h)) go

go-library: packages
	@$(MAKE) --no-print-directory install PREFIX="$(GO_PREFIX)" LIBDIR="$(GO_PREFIX)/lib" DESTDIR= >&2

lint-go: go-library
	$(GO) -C bindings/go vet ./...
	$(GO) -C bindings/go/bench vet ./...

# The race detector makes sync.Pool drop items, so allocations are counted without it.
test-go: go-library
	$(GO) -C bindings/go test -count=1 -race ./...
	$(GO) -C bindings/go test -count=1 -run Allocat .

bench-go: go-library
	rm -f "$(GO_PREFIX)/bench"
	$(GO) -C bindings/go/bench build -o "$(GO_PREFIX)/bench"
	"$(GO_PREFIX)/bench" "$(ROWS)"
