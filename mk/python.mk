# The Python package. PYTHON names the interpreter.
PYTHON ?= python3
PYTHON_VENV := $(CURDIR)/target/python/$(shell $(PYTHON) -c 'import sys; print(sys.implementation.cache_tag)')
PYTHON_PATH := $(CURDIR)/bindings/python/src:$(CURDIR)/tests/common
PYTHON_ENV := PYTHONPATH=$(PYTHON_PATH) SPILE_LIBRARY=$(CURDIR)/$(OUT)/libspile.so
PYTEST := $(PYTHON_ENV) $(PYTHON_VENV)/bin/pytest --quiet

PACKAGES += curl git redis-server redis-tools
LINTS += lint-python
TESTS += test-python
BENCHES += bench-python

.PHONY: python-tools lint-python test-python bench-python

# A fixed name, since files that make reads before this one cannot use its variables in prerequisites.
python-tools: $(PYTHON_VENV)/installed

$(PYTHON_VENV)/installed: bindings/python/requirements-dev.txt | packages
	$(PYTHON) -m venv $(PYTHON_VENV)
	$(PYTHON_VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $< >&2
	touch $@

# ruff reads every Python file in the repository.
lint-python: python-tools
	$(PYTHON_VENV)/bin/ruff check
	$(PYTHON_VENV)/bin/ruff format --check
	cd bindings/python && $(PYTHON_VENV)/bin/mypy

test-python: library python-tools
	cd bindings/python && $(PYTEST)

bench-python: library python-tools target/bench/bare.so
	cd bindings/python && $(PYTHON_ENV) SPILE_BENCH_BARE=$(CURDIR)/target/bench/bare.so \
		$(PYTHON_VENV)/bin/python benches $(ROWS)
