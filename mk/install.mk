PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib

.PHONY: install

# Under sudo this installs what `make build` left: root seldom has cargo, and would own target/.
install: $(if $(SUDO_USER),,build)
	packaging/install $(OUT) $(ABI_VERSION) "$(PREFIX)" "$(LIBDIR)" "$(DESTDIR)"
