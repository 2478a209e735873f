// The module's definition: its directives, and how settings pass from http to server to location.

#include "ngx_http_spile.h"

#define ANY_LEVEL (NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF)

static ngx_conf_enum_t log_levels[] = {
    {ngx_string("info"), NGX_LOG_INFO},
    {ngx_string("notice"), NGX_LOG_NOTICE},
    {ngx_string("warn"), NGX_LOG_WARN},
    {ngx_string("error"), NGX_LOG_ERR},
    {ngx_null_string, 0},
};

static ngx_conf_enum_t header_styles[] = {
    {ngx_string("x-ratelimit"), SPILE_HEADERS_X_RATELIMIT},
    {ngx_string("ietf"), SPILE_HEADERS_IETF},
    {ngx_string("none"), SPILE_HEADERS_NONE},
    {ngx_string("off"), SPILE_HEADERS_NONE},
    {ngx_null_string, 0},
};

static ngx_conf_num_bounds_t status_bounds = {ngx_conf_check_num_bounds, 400, 599};

static char *
body_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *data)
{
    ngx_http_spile_loc_conf_t *conf = data;
    ngx_str_t *arguments = cf->args->elts;
    spile_verdict verdict;
    spile_error error;

    if (conf->style.body.data != NULL) {
        return "is duplicate";
    }
    conf->style.content_type = ngx_http_spile_bytes(arguments[1]);
    conf->style.body = ngx_http_spile_bytes(arguments[2]);
    if (spile_respond(&conf->style, NULL, 0, &verdict, &error) != SPILE_OK) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "%s", error.message);
        return NGX_CONF_ERROR;
    }
    return NGX_CONF_OK;
}

static ngx_command_t commands[] = {
    {ngx_string("spile_zone"), NGX_HTTP_MAIN_CONF | NGX_CONF_1MORE, ngx_http_spile_zone_directive,
     NGX_HTTP_MAIN_CONF_OFFSET, 0, NULL},

    {ngx_string("spile_plan"), NGX_HTTP_MAIN_CONF | NGX_CONF_2MORE, ngx_http_spile_plan_directive,
     NGX_HTTP_MAIN_CONF_OFFSET, 0, NULL},

    {ngx_string("spile"), ANY_LEVEL | NGX_CONF_1MORE, ngx_http_spile_directive,
     NGX_HTTP_LOC_CONF_OFFSET, 0, NULL},

    {ngx_string("spile_policy"), ANY_LEVEL | NGX_CONF_1MORE, ngx_http_spile_policy_directive,
     NGX_HTTP_LOC_CONF_OFFSET, 0, NULL},

    {ngx_string("spile_dry_run"), ANY_LEVEL | NGX_CONF_FLAG, ngx_conf_set_flag_slot,
     NGX_HTTP_LOC_CONF_OFFSET, offsetof(ngx_http_spile_loc_conf_t, dry_run), NULL},

    {ngx_string("spile_log_level"), ANY_LEVEL | NGX_CONF_TAKE1, ngx_conf_set_enum_slot,
     NGX_HTTP_LOC_CONF_OFFSET, offsetof(ngx_http_spile_loc_conf_t, log_level), log_levels},

    {ngx_string("spile_status"), ANY_LEVEL | NGX_CONF_TAKE1, ngx_conf_set_num_slot,
     NGX_HTTP_LOC_CONF_OFFSET, offsetof(ngx_http_spile_loc_conf_t, status), &status_bounds},

    {ngx_string("spile_headers"), ANY_LEVEL | NGX_CONF_TAKE1, ngx_conf_set_enum_slot,
     NGX_HTTP_LOC_CONF_OFFSET, offsetof(ngx_http_spile_loc_conf_t, headers), header_styles},

    {ngx_string("spile_body"), ANY_LEVEL | NGX_CONF_TAKE2, body_directive, NGX_HTTP_LOC_CONF_OFFSET,
     0, NULL},

    {ngx_string("spile_metrics"), NGX_HTTP_LOC_CONF | NGX_CONF_NOARGS,
     ngx_http_spile_metrics_directive, NGX_HTTP_LOC_CONF_OFFSET, 0, NULL},

    ngx_null_command,
};

static void *
create_main_conf(ngx_conf_t *cf)
{
    ngx_http_spile_main_conf_t *conf = ngx_pcalloc(cf->pool, sizeof *conf);

    if (conf == NULL || ngx_array_init(&conf->zones, cf->pool, 4, sizeof(void *)) != NGX_OK
        || ngx_array_init(&conf->uses, cf->pool, 4, sizeof(void *)) != NGX_OK
        || ngx_array_init(&conf->files, cf->pool, 4, sizeof(void *)) != NGX_OK
        || ngx_array_init(&conf->plans, cf->pool, 4, sizeof(ngx_http_spile_plan_t)) != NGX_OK)
    {
        return NULL;
    }
    return conf;
}

static void *
create_loc_conf(ngx_conf_t *cf)
{
    ngx_http_spile_loc_conf_t *conf = ngx_pcalloc(cf->pool, sizeof *conf);

    if (conf != NULL) {
        conf->dry_run = NGX_CONF_UNSET;
        conf->log_level = NGX_CONF_UNSET_UINT;
        conf->headers = NGX_CONF_UNSET_UINT;
        conf->status = NGX_CONF_UNSET_UINT;
    }
    return conf;
}

static char *
merge_loc_conf(ngx_conf_t *cf, void *outer, void *inner)
{
    ngx_http_spile_loc_conf_t *parent = outer, *conf = inner;

    if (conf->uses == NULL && conf->policy == NULL && !conf->off) {
        conf->uses = parent->uses;
        conf->policy = parent->policy;
    }
    if (conf->style.body.data == NULL) {
        conf->style = parent->style;
    }
    ngx_conf_merge_value(conf->dry_run, parent->dry_run, 0);
    ngx_conf_merge_uint_value(conf->log_level, parent->log_level, NGX_LOG_ERR);
    ngx_conf_merge_uint_value(conf->headers, parent->headers, SPILE_HEADERS_X_RATELIMIT);
    ngx_conf_merge_uint_value(conf->status, parent->status, NGX_HTTP_TOO_MANY_REQUESTS);
    conf->style.headers = conf->headers;
    conf->style.status = conf->status;
    return NGX_CONF_OK;
}

static ngx_int_t
finish_configuration(ngx_conf_t *cf)
{
    ngx_http_core_main_conf_t *core = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
    ngx_http_handler_pt *handler = ngx_array_push(&core->phases[NGX_HTTP_PREACCESS_PHASE].handlers);

    if (handler == NULL) {
        return NGX_ERROR;
    }
    *handler = ngx_http_spile_handler;
    return ngx_http_spile_link_zones(cf);
}

static ngx_http_module_t context = {
    .preconfiguration = ngx_http_spile_add_variables,
    .postconfiguration = finish_configuration,
    .create_main_conf = create_main_conf,
    .create_loc_conf = create_loc_conf,
    .merge_loc_conf = merge_loc_conf,
};

ngx_module_t ngx_http_spile_module = {
    NGX_MODULE_V1,
    .ctx = &context,
    .commands = commands,
    .type = NGX_HTTP_MODULE,
    .init_module = ngx_http_spile_end_trial,
    .init_process = ngx_http_spile_open_queue,
    .exit_process = ngx_http_spile_close_queue,
};
