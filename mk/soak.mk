SOAK_SECONDS ?= 600
SOAK = $(PYTHON_ENV) PYTHONPATH=$(PYTHON_PATH):$(CURDIR) $(PYTHON_VENV)/bin/python \
	tests/soak/soak.py $(OUT)/spile "$(GO_PREFIX)/server"

TESTS += test-soak

.PHONY: soak-servers soak test-soak

soak-servers: nginx go-library python-tools
	rm -f "$(GO_PREFIX)/server"
	$(GO) -C bindings/go build -buildvcs=false -o "$(GO_PREFIX)/server" ./examples/server

soak: soak-servers
	$(SOAK) $(SOAK_SECONDS)

test-soak: soak-servers
	$(SOAK) 15
