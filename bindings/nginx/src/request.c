// The handler in the preaccess phase, which charges each request once.

#include "ngx_http_spile.h"

#define OUTAGE_LOG_SECONDS 10

// Internal redirects wipe a module's context, but not the pool's cleanups. This marks ours.
static void
mark(void *data)
{
}

ngx_http_spile_ctx_t *
ngx_http_spile_find_ctx(ngx_http_request_t *r)
{
    r = r->main;
    ngx_http_spile_ctx_t *ctx = ngx_http_get_module_ctx(r, ngx_http_spile_module);

    if (ctx != NULL || !(r->internal || r->filter_finalize)) {
        return ctx;
    }
    for (ngx_pool_cleanup_t *cleanup = r->pool->cleanup; cleanup != NULL; cleanup = cleanup->next) {
        if (cleanup->handler == mark) {
            return cleanup->data;
        }
    }
    return NULL;
}

ngx_http_spile_ctx_t *
ngx_http_spile_create_ctx(ngx_http_request_t *r)
{
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(r->pool, sizeof(ngx_http_spile_ctx_t));

    if (cleanup == NULL) {
        return NULL;
    }
    ngx_http_spile_ctx_t *ctx = cleanup->data;
    *ctx = (ngx_http_spile_ctx_t){
        .request = r,
        .conf = ngx_http_get_module_loc_conf(r, ngx_http_spile_module),
        .remaining = SPILE_UNKNOWN,
    };
    cleanup->handler = mark;
    ngx_http_set_ctx(r->main, ctx, ngx_http_spile_module);
    return ctx;
}

ngx_int_t
ngx_http_spile_handler(ngx_http_request_t *r)
{
    ngx_http_spile_loc_conf_t *conf = ngx_http_get_module_loc_conf(r, ngx_http_spile_module);

    if (conf->uses == NULL && conf->policy == NULL) {
        return NGX_DECLINED;
    }

    ngx_http_spile_ctx_t *ctx = ngx_http_spile_find_ctx(r);
    if (ctx == NULL) {
        return conf->uses != NULL ? ngx_http_spile_start_zones(r, conf)
                                  : ngx_http_spile_start_policy(r, conf);
    }
    if (!ctx->woken) {
        return NGX_DECLINED;
    }
    ctx->woken = 0;
    if (ctx->pending == NULL) {
        // Its delay is over.
        return NGX_DECLINED;
    }
    return conf->uses != NULL ? ngx_http_spile_continue_zones(ctx)
                              : ngx_http_spile_continue_policy(ctx);
}

// Gives NGX_CONF_UNSET if there is no cost, or its variable is empty.
ngx_int_t
ngx_http_spile_evaluate_cost(ngx_http_request_t *r, ngx_http_spile_cost_t *cost, ngx_int_t *tokens)
{
    ngx_str_t text;

    *tokens = cost->constant;
    if (cost->variable == NULL) {
        return NGX_OK;
    }
    if (ngx_http_complex_value(r, cost->variable, &text) != NGX_OK) {
        return NGX_ERROR;
    }
    if (text.len == 0) {
        return NGX_OK;
    }
    *tokens = ngx_atoi(text.data, text.len);
    if (*tokens == NGX_ERROR) {
        // The value may be the client's, so it stays out of the log.
        ngx_log_error(NGX_LOG_ERR, r->connection->log, 0, "spile: cost=%V is not a whole number",
                      &cost->variable->value);
        return NGX_ERROR;
    }
    return NGX_OK;
}

ngx_int_t
ngx_http_spile_fail(ngx_http_request_t *r, spile_status status)
{
    ngx_log_error(NGX_LOG_ALERT, r->connection->log, 0, "spile: %s", spile_status_message(status));
    return NGX_HTTP_INTERNAL_SERVER_ERROR;
}

// Says why a decision was degraded, but not for each of the requests in an outage.
void
ngx_http_spile_log_outage(ngx_http_request_t *r, const spile_limiter *limiter)
{
    static time_t quiet_until;
    spile_error error;

    if (ngx_time() >= quiet_until && spile_limiter_last_error(limiter, &error) != SPILE_OK) {
        quiet_until = ngx_time() + OUTAGE_LOG_SECONDS;
        ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                      "spile: the store failed, so on_store_error decides: %s", error.message);
    }
}
