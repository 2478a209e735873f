// The spile_metrics directive, which serves the core's status page and metrics.

#include "ngx_http_spile.h"

static ngx_str_t
find_accept(ngx_http_request_t *r)
{
    for (ngx_list_part_t *part = &r->headers_in.headers.part; part != NULL; part = part->next) {
        ngx_table_elt_t *lines = part->elts;

        for (ngx_uint_t i = 0; i < part->nelts; i++) {
            if (ngx_http_spile_is((ngx_str_t){lines[i].key.len, lines[i].lowcase_key}, "accept")) {
                return lines[i].value;
            }
        }
    }
    return (ngx_str_t) ngx_null_string;
}

static ngx_int_t
serve_metrics(ngx_http_request_t *r)
{
    ngx_http_spile_main_conf_t *all = ngx_http_get_module_main_conf(r, ngx_http_spile_module);
    ngx_http_spile_zone_t **zones = all->zones.elts;
    ngx_http_spile_file_t **files = all->files.elts;
    ngx_str_t accept = find_accept(r);
    spile_report *report;
    size_t count = 0;

    if (!(r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        return NGX_HTTP_NOT_ALLOWED;
    }
    const spile_limiter **limiters =
        ngx_palloc(r->pool, (all->zones.nelts + all->files.nelts) * sizeof *limiters);
    if (limiters == NULL
        || ngx_http_spile_add_header(r, (ngx_str_t) ngx_string("Cache-Control"),
                                     (ngx_str_t) ngx_string("no-store"))
               != NGX_OK)
    {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }
    for (ngx_uint_t i = 0; i < all->zones.nelts; i++) {
        limiters[count++] = zones[i]->limiter;
    }
    for (ngx_uint_t i = 0; i < all->files.nelts; i++) {
        limiters[count++] = spile_policy_limiter(files[i]->policy);
    }

    spile_status status = spile_limiters_report(limiters, count, (char *) r->args.data, r->args.len,
                                                (char *) accept.data, accept.len, &report);
    if (status != SPILE_OK) {
        return ngx_http_spile_fail(r, status);
    }
    ngx_str_t content_type = {report->content_type_len, (u_char *) report->content_type};
    ngx_int_t rc = ngx_http_spile_send(r, NGX_HTTP_OK, content_type,
                                       (spile_bytes){report->body, report->body_len});
    spile_report_free(report);
    return rc;
}

char *
ngx_http_spile_metrics_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *data)
{
    ngx_http_core_loc_conf_t *core = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    core->handler = serve_metrics;
    return NGX_CONF_OK;
}
