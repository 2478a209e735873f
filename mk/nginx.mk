# The nginx module, built for Debian's nginx. docs/nginx.md says how to build it for any other.
NGINX_SOURCE := /usr/share/nginx/src
NGINX_TREE := target/nginx/$(PROFILE)
NGINX_MODULE := target/nginx/ngx_http_spile_module.so

PACKAGES += curl nginx nginx-dev redis-server wrk
TESTS += test-nginx
BENCHES += bench-nginx

.PHONY: nginx nginx-packages test-nginx bench-nginx

# A web server that builds the module has no use for what the tests need.
nginx-packages:
	@scripts/install-packages build-essential nginx nginx-dev

# configure writes into the folder that it runs in, so it gets one that links to the source.
$(NGINX_TREE)/objs/Makefile: bindings/nginx/config bindings/nginx/src $(wildcard $(NGINX_SOURCE)/src/core/nginx.h) | nginx-packages library
	mkdir -p $(NGINX_TREE)
	ln -sf -t $(NGINX_TREE) $(addprefix $(NGINX_SOURCE)/,auto conf_flags configure src)
	cd $(NGINX_TREE) && SPILE_LIBRARY=../../../$(OUT)/libspile.a bash -c '. ./conf_flags && \
		./configure "$${NGX_CONF_FLAGS[@]}" --with-cc-opt="-O2 -fstack-protector-strong" \
		--with-ld-opt=-Wl,-z,relro,-z,now --add-dynamic-module=../../../bindings/nginx' \
		> configure.log 2>&1 || { tail configure.log >&2; rm -f objs/Makefile; exit 1; }

# A running nginx has the old file mapped, so it is replaced rather than written over.
nginx: nginx-packages library $(NGINX_TREE)/objs/Makefile
	$(MAKE) --silent -C $(NGINX_TREE) -f objs/Makefile modules >&2
	cp --remove-destination $(NGINX_TREE)/objs/ngx_http_spile_module.so $(NGINX_MODULE)

test-nginx: packages nginx command python-tools
	cd bindings/nginx && SPILE_COMMAND=$(CURDIR)/$(OUT)/spile $(PYTEST)

NGINX_INCLUDES := -Iinclude $(addprefix -I$(NGINX_TREE)/,objs $(addprefix src/,core event os/unix http http/modules http/v2))

target/bench/nginx_floor.so: bindings/nginx/bench/floor.c benches/c/bare.c nginx
	mkdir -p $(@D)
	$(CC) -std=gnu23 -O2 -Wall -Werror -shared -fPIC -Wl,-Bsymbolic $(NGINX_INCLUDES) $(filter %.c,$^) -o $@

bench-nginx: packages target/bench/nginx_floor.so python-tools
	cd bindings/nginx && PYTHONPATH=$(PYTHON_PATH):tests $(PYTHON_VENV)/bin/python bench/main.py $(ROWS)
