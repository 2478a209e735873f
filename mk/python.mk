# The Python package. `make test-python PYTHON=python3.10` tests another interpreter.
PYTHON ?= python3
PYTHON_VENV := $(CURDIR)/target/python/$(shell $(PYTHON) -c 'import sys; print(sys.implementation.cache_tag)')
PYTHON_ENV := PYTHONPATH=$(CURDIR)/bindings/python/src SPILE_LIBRARY=$(CURDIR)/$(OUT)/libspile.so

PACKAGES += curl git python3 python3-venv redis-server
LINTS += lint-python
TESTS += test-python

.PHONY: lint-python test-python

$(PYTHON_VENV)/installed: bindings/python/requirements-dev.txt | packages
	$(PYTHON) -m venv $(PYTHON_VENV)
	$(PYTHON_VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $< >&2
	touch $@

lint-python: $(PYTHON_VENV)/installed
	cd bindings/python && $(PYTHON_VENV)/bin/ruff check && $(PYTHON_VENV)/bin/ruff format --check
	cd bindings/python && $(PYTHON_VENV)/bin/mypy

test-python: build $(PYTHON_VENV)/installed
	cd bindings/python && $(PYTHON_ENV) $(PYTHON_VENV)/bin/pytest --quiet
