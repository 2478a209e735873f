// $spile_status, $spile_remaining, $spile_retry_after and $spile_rule.

#include "ngx_http_spile.h"

enum { STATUS, REMAINING, RETRY_AFTER, RULE };

// The words of $limit_req_status.
static const ngx_str_t results[] = {
    [NGX_HTTP_SPILE_UNDECIDED] = ngx_null_string,
    [NGX_HTTP_SPILE_PASSED] = ngx_string("PASSED"),
    [NGX_HTTP_SPILE_DELAYED] = ngx_string("DELAYED"),
    [NGX_HTTP_SPILE_REJECTED] = ngx_string("REJECTED"),
    [NGX_HTTP_SPILE_DELAYED_DRY_RUN] = ngx_string("DELAYED_DRY_RUN"),
    [NGX_HTTP_SPILE_REJECTED_DRY_RUN] = ngx_string("REJECTED_DRY_RUN"),
};

static ngx_int_t
get_variable(ngx_http_request_t *r, ngx_http_variable_value_t *value, uintptr_t which)
{
    ngx_http_spile_ctx_t *ctx = ngx_http_spile_find_ctx(r);
    ngx_str_t text = ngx_null_string;

    if (ctx == NULL) {
        value->not_found = 1;
        return NGX_OK;
    }
    if (which == STATUS) {
        text = results[ctx->result];
    } else if (which == RULE) {
        text = ctx->rule;
    } else if (which == RETRY_AFTER) {
        text = ngx_http_spile_header(ctx, (ngx_str_t) ngx_string("Retry-After"));
    } else if (ctx->remaining != SPILE_UNKNOWN) {
        text.data = ngx_pnalloc(r->pool, NGX_INT64_LEN);
        if (text.data == NULL) {
            return NGX_ERROR;
        }
        text.len = ngx_sprintf(text.data, "%uL", ctx->remaining) - text.data;
    }
    *value = (ngx_http_variable_value_t){
        .len = text.len,
        .valid = text.len > 0,
        .not_found = text.len == 0,
        .data = text.data,
    };
    return NGX_OK;
}

ngx_int_t
ngx_http_spile_add_variables(ngx_conf_t *cf)
{
    static ngx_str_t names[] = {
        [STATUS] = ngx_string("spile_status"),
        [REMAINING] = ngx_string("spile_remaining"),
        [RETRY_AFTER] = ngx_string("spile_retry_after"),
        [RULE] = ngx_string("spile_rule"),
    };

    for (ngx_uint_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        ngx_http_variable_t *variable =
            ngx_http_add_variable(cf, &names[i], NGX_HTTP_VAR_NOCACHEABLE);

        if (variable == NULL) {
            return NGX_ERROR;
        }
        variable->get_handler = get_variable;
        variable->data = i;
    }
    return NGX_OK;
}
