// Acting on a verdict: the log line, the denial, and the headers on whatever response is sent.

#include "ngx_http_spile.h"

static const ngx_str_t content_type_name = ngx_string("Content-Type");

static ngx_http_output_header_filter_pt next_header_filter;

static ngx_str_t
text_of(ngx_http_spile_ctx_t *ctx, spile_span span)
{
    return (ngx_str_t){span.len, ctx->text + span.offset};
}

// The value of one of the verdict's headers, or NULL data.
ngx_str_t
ngx_http_spile_header(ngx_http_spile_ctx_t *ctx, ngx_str_t name)
{
    for (ngx_uint_t i = 0; i < ctx->header_count; i++) {
        if (ngx_http_spile_equal(text_of(ctx, ctx->headers[i].name), name)) {
            return text_of(ctx, ctx->headers[i].value);
        }
    }
    return (ngx_str_t) ngx_null_string;
}

static ngx_int_t
copy(ngx_pool_t *pool, const void *bytes, size_t len, ngx_str_t *text)
{
    *text = (ngx_str_t){len, ngx_pnalloc(pool, len)};
    if (text->data == NULL) {
        return NGX_ERROR;
    }
    ngx_memcpy(text->data, bytes, len);
    return NGX_OK;
}

// Sends a copy of `body` as the whole response, and returns what to finalize the request with.
ngx_int_t
ngx_http_spile_send(ngx_http_request_t *r, ngx_uint_t status, ngx_str_t content_type,
                    spile_bytes body)
{
    ngx_http_complex_value_t value = {.value = ngx_null_string};
    ngx_str_t type;

    if (copy(r->pool, body.data, body.len, &value.value) != NGX_OK
        || copy(r->pool, content_type.data, content_type.len, &type) != NGX_OK)
    {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }
    return ngx_http_send_response(r, status, &type, &value);
}

// By the conditions in ngx_http_special_response_handler.
static bool
has_error_page(ngx_http_request_t *r, ngx_int_t status)
{
    ngx_http_core_loc_conf_t *core = ngx_http_get_module_loc_conf(r, ngx_http_core_module);

    if (r->error_page || core->error_pages == NULL || r->uri_changes == 0) {
        return false;
    }
    ngx_http_err_page_t *pages = core->error_pages->elts;
    for (ngx_uint_t i = 0; i < core->error_pages->nelts; i++) {
        if (pages[i].status == status) {
            return true;
        }
    }
    return false;
}

static ngx_int_t
deny(ngx_http_spile_ctx_t *ctx, const spile_verdict *verdict)
{
    ngx_http_request_t *r = ctx->request;
    spile_bytes body = {verdict->text + verdict->body.offset, verdict->body.len};

    if (verdict->status == NGX_HTTP_CLOSE || has_error_page(r, verdict->status)) {
        return verdict->status;
    }
    // The first would be sent instead if this is an error's page, and a client that expects
    // "100 Continue" must not be invited to send its body.
    r->err_status = 0;
    r->expect_tested = 1;
    ngx_http_finalize_request(r, ngx_http_spile_send(r, verdict->status,
                                                     ngx_http_spile_header(ctx, content_type_name),
                                                     body));
    return NGX_DONE;
}

// Returns NGX_DECLINED if the request may go ahead.
ngx_int_t
ngx_http_spile_conclude(ngx_http_spile_ctx_t *ctx, const spile_verdict *verdict)
{
    ngx_http_request_t *r = ctx->request;
    ngx_http_spile_loc_conf_t *conf = ctx->conf;
    ngx_str_t text;

    if (verdict->header_count > 0) {
        if (copy(r->pool, verdict->text, verdict->headers_len, &text) != NGX_OK) {
            return NGX_HTTP_INTERNAL_SERVER_ERROR;
        }
        ctx->text = text.data;
        ctx->header_count = verdict->header_count;
        ngx_memcpy(ctx->headers, verdict->headers, sizeof ctx->headers);
        ctx->sends_headers = !conf->dry_run;
    }
    ctx->remaining = verdict->remaining;
    if (verdict->allowed && !verdict->would_deny) {
        ctx->result = NGX_HTTP_SPILE_PASSED;
        return NGX_DECLINED;
    }

    bool passes = verdict->allowed || conf->dry_run;
    if (copy(r->pool, verdict->text + verdict->rule.offset, verdict->rule.len, &ctx->rule)
        != NGX_OK)
    {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }
    ngx_log_error(conf->log_level, r->connection->log, 0, "limiting requests%s, by %s \"%V\"",
                  passes ? ", dry run" : "", conf->uses != NULL ? "zone" : "rule", &ctx->rule);
    ctx->result = passes ? NGX_HTTP_SPILE_REJECTED_DRY_RUN : NGX_HTTP_SPILE_REJECTED;
    return passes ? NGX_DECLINED : deny(ctx, verdict);
}

static ngx_int_t
header_filter(ngx_http_request_t *r)
{
    ngx_http_spile_ctx_t *ctx = ngx_http_spile_find_ctx(r);

    if (ctx == NULL || ctx->request != r || !ctx->sends_headers) {
        return next_header_filter(r);
    }
    for (ngx_uint_t i = 0; i < ctx->header_count; i++) {
        ngx_str_t name = text_of(ctx, ctx->headers[i].name);

        // The type belongs to the denial's body, which an error_page may have replaced.
        if (!ngx_http_spile_equal(name, content_type_name)
            && ngx_http_spile_add_header(r, name, text_of(ctx, ctx->headers[i].value)) != NGX_OK)
        {
            return NGX_ERROR;
        }
    }
    return next_header_filter(r);
}

static ngx_int_t
install_filter(ngx_conf_t *cf)
{
    next_header_filter = ngx_http_top_header_filter;
    ngx_http_top_header_filter = header_filter;
    return NGX_OK;
}

static ngx_http_module_t filter_context = {.postconfiguration = install_filter};

// A module of its own, because a filter must come after nginx's header filter in the order of
// modules, and the handler before realip.
ngx_module_t ngx_http_spile_filter_module = {
    NGX_MODULE_V1,
    .ctx = &filter_context,
    .type = NGX_HTTP_MODULE,
};
