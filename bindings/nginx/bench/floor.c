// The least that a module does to limit a request: it asks a bare table about the peer's address.
// It keeps no context and counts nothing, and its headers never change.

#include "../src/ngx_http_spile.h"

void bare_clear(size_t clients);
bool bare_take(const char *key, size_t len);

enum { WITHOUT_HEADERS, WITH_HEADERS };

static ngx_conf_enum_t modes[] = {
    {ngx_string("none"), WITHOUT_HEADERS},
    {ngx_string("x-ratelimit"), WITH_HEADERS},
    {},
};

static const ngx_keyval_t headers[] = {
    {ngx_string("X-RateLimit-Remaining"), ngx_string("999")},
    {ngx_string("X-RateLimit-Burst-Capacity"), ngx_string("1000")},
    {ngx_string("X-RateLimit-Replenish-Rate"), ngx_string("1000")},
    {ngx_string("X-RateLimit-Requested-Tokens"), ngx_string("1")},
};

static ngx_module_t module;

static ngx_int_t
handler(ngx_http_request_t *r)
{
    ngx_uint_t *mode = ngx_http_get_module_loc_conf(r, module);
    ngx_str_t *address = &r->connection->addr_text;

    if (*mode == NGX_CONF_UNSET_UINT) {
        return NGX_DECLINED;
    }
    if (!bare_take((const char *) address->data, address->len)) {
        return NGX_HTTP_TOO_MANY_REQUESTS;
    }
    for (size_t i = 0; *mode == WITH_HEADERS && i < sizeof headers / sizeof *headers; i++) {
        if (ngx_http_spile_add_header(r, headers[i].key, headers[i].value) != NGX_OK) {
            return NGX_HTTP_INTERNAL_SERVER_ERROR;
        }
    }
    return NGX_DECLINED;
}

static void *
create_conf(ngx_conf_t *cf)
{
    ngx_uint_t *mode = ngx_palloc(cf->pool, sizeof *mode);

    if (mode != NULL) {
        *mode = NGX_CONF_UNSET_UINT;
    }
    return mode;
}

static ngx_int_t
install(ngx_conf_t *cf)
{
    ngx_http_core_main_conf_t *core = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
    ngx_http_handler_pt *place = ngx_array_push(&core->phases[NGX_HTTP_PREACCESS_PHASE].handlers);

    if (place == NULL) {
        return NGX_ERROR;
    }
    *place = handler;
    return NGX_OK;
}

// In the worker, since the master's huge pages would be split as they were copied.
static ngx_int_t
clear_table(ngx_cycle_t *cycle)
{
    bare_clear(1000000);
    return NGX_OK;
}

static ngx_command_t commands[] = {
    {ngx_string("floor"), NGX_HTTP_LOC_CONF | NGX_CONF_TAKE1, ngx_conf_set_enum_slot,
     NGX_HTTP_LOC_CONF_OFFSET, 0, modes},
    {},
};

static ngx_http_module_t context = {.postconfiguration = install, .create_loc_conf = create_conf};

static ngx_module_t module = {
    NGX_MODULE_V1,
    .ctx = &context,
    .commands = commands,
    .type = NGX_HTTP_MODULE,
    .init_process = clear_table,
};

ngx_module_t *ngx_modules[] = {&module, NULL};
char *ngx_module_names[] = {"floor", NULL};
