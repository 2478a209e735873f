// Asking a policy about a request.

#include "ngx_http_spile.h"

#define USUAL_HEADERS 32

// Uses `headers`, which has room for USUAL_HEADERS, unless there are more.
static ngx_int_t
gather_headers(ngx_http_request_t *r, spile_header *headers, spile_request *request)
{
    size_t most = 1, count = 0;

    for (ngx_list_part_t *part = &r->headers_in.headers.part; part != NULL; part = part->next) {
        most += part->nelts;
    }
    if (most > USUAL_HEADERS) {
        headers = ngx_palloc(r->pool, most * sizeof *headers);
        if (headers == NULL) {
            return NGX_ERROR;
        }
    }
    // nginx goes by the host in the request line before that in the Host header, so a route must.
    headers[count++] = (spile_header){{"host", 4}, ngx_http_spile_bytes(r->headers_in.server)};

    for (ngx_list_part_t *part = &r->headers_in.headers.part; part != NULL; part = part->next) {
        ngx_table_elt_t *lines = part->elts;

        for (ngx_uint_t i = 0; i < part->nelts; i++) {
            if (&lines[i] != r->headers_in.host) {
                headers[count++] = (spile_header){ngx_http_spile_bytes(lines[i].key),
                                                  ngx_http_spile_bytes(lines[i].value)};
            }
        }
    }
    request->headers = headers;
    request->header_count = count;
    return NGX_OK;
}

static ngx_int_t
evaluate(ngx_http_request_t *r, ngx_http_complex_value_t *value, spile_bytes *bytes)
{
    ngx_str_t text = ngx_null_string;

    if (value != NULL && ngx_http_complex_value(r, value, &text) != NGX_OK) {
        return NGX_ERROR;
    }
    *bytes = ngx_http_spile_bytes(text);
    return NGX_OK;
}

static ngx_int_t
conclude(ngx_http_spile_ctx_t *ctx, spile_status status, const spile_verdict *verdict)
{
    spile_policy *policy = ctx->conf->policy->file->policy;
    ngx_http_request_t *r = ctx->request;
    spile_error warning;

    if (status != SPILE_OK) {
        return ngx_http_spile_fail(r, status);
    }
    while (verdict->has_warning && spile_policy_take_warning(policy, &warning)) {
        ngx_log_error(NGX_LOG_ERR, r->connection->log, 0, "spile: %s", warning.message);
    }
    return ngx_http_spile_conclude(ctx, verdict);
}

ngx_int_t
ngx_http_spile_start_policy(ngx_http_request_t *r, ngx_http_spile_loc_conf_t *conf)
{
    ngx_http_spile_policy_t *directive = conf->policy;
    ngx_http_spile_ctx_t *ctx = ngx_http_spile_create_ctx(r);
    // Routes match what the client sent, whatever nginx has since rewritten it to.
    spile_request request = {
        .method = ngx_http_spile_bytes(r->main->method_name),
        .path = ngx_http_spile_bytes(r->main->unparsed_uri),
        .peer = ngx_http_spile_bytes(r->connection->addr_text),
        .flags = conf->dry_run ? SPILE_REQUEST_DRY_RUN : 0,
    };
    spile_header headers[USUAL_HEADERS];
    spile_verdict verdict;
    ngx_int_t cost;

    if (ctx == NULL || gather_headers(r->main, headers, &request) != NGX_OK
        || evaluate(r, directive->user, &request.user) != NGX_OK
        || evaluate(r, directive->plan, &request.plan) != NGX_OK
        || ngx_http_spile_evaluate_cost(r, &directive->cost, &cost) != NGX_OK)
    {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }
    if (cost != NGX_CONF_UNSET) {
        request.cost = cost;
        request.flags |= SPILE_REQUEST_HAS_COST;
    }

    spile_policy *policy = directive->file->policy;
    spile_status status = directive->file->remote
                              ? spile_policy_start(policy, ngx_http_spile_queue, (uintptr_t) ctx,
                                                   &request, &verdict, &ctx->pending)
                              : spile_policy_decide(policy, &request, &verdict);
    return ctx->pending != NULL ? ngx_http_spile_await_store(ctx) : conclude(ctx, status, &verdict);
}

ngx_int_t
ngx_http_spile_continue_policy(ngx_http_spile_ctx_t *ctx)
{
    spile_verdict verdict;
    spile_status status =
        spile_policy_finish(ctx->conf->policy->file->policy, ctx->pending, &verdict);

    ctx->pending = NULL;
    return conclude(ctx, status, &verdict);
}
