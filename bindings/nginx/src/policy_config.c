// The spile_policy directive, and loading its file.

#include "ngx_http_spile.h"

static const ngx_conf_enum_t switches[] = {
    {ngx_string("on"), true},
    {ngx_string("off"), false},
    {ngx_null_string, 0},
};

static void
close_file(void *data)
{
    spile_policy_free(((ngx_http_spile_file_t *) data)->policy);
}

// `data` is the same file in the configuration that is running, if any.
static ngx_int_t
load_file(ngx_shm_zone_t *shared, void *data)
{
    ngx_http_spile_file_t *file = shared->data, *earlier = data;
    spile_policy_options options = {
        .size = sizeof options,
        .inherit = earlier != NULL ? earlier->policy : NULL,
        .watch = file->watch,
    };
    spile_error error;

    if (spile_policy_load((char *) file->path.data, &options, &file->policy, &error) != SPILE_OK
        || spile_policy_restrict(file->policy, SPILE_RESTRICT_SHARED_STORE, &error) != SPILE_OK)
    {
        return ngx_http_spile_mistake(shared->shm.log, file->source, "%s; spile_policy is",
                                      error.message);
    }
    if (file->without_user.file != NULL
        && spile_policy_restrict(file->policy, SPILE_RESTRICT_NO_USER, &error) != SPILE_OK)
    {
        return ngx_http_spile_mistake(shared->shm.log, file->without_user,
                                      "%s; add user=$VARIABLE to spile_policy", error.message);
    }
    file->remote = spile_limiter_is_remote(spile_policy_limiter(file->policy));
    return NGX_OK;
}

static ngx_http_spile_file_t *
find_or_add_file(ngx_conf_t *cf, ngx_str_t path, bool watch)
{
    ngx_http_spile_main_conf_t *all = ngx_http_conf_get_module_main_conf(cf, ngx_http_spile_module);
    ngx_shm_zone_t *shared = ngx_http_spile_add_anchor(cf, "spile_policy", &path);

    if (shared == NULL || shared->data != NULL) {
        return shared != NULL ? shared->data : NULL;
    }

    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(cf->pool, sizeof(ngx_http_spile_file_t));
    if (cleanup == NULL || ngx_http_spile_append(&all->files, cleanup->data) != NGX_OK) {
        return NULL;
    }
    ngx_http_spile_file_t *file = cleanup->data;
    *file =
        (ngx_http_spile_file_t){.source = ngx_http_spile_here(cf), .path = path, .watch = watch};
    cleanup->handler = close_file;
    shared->init = load_file;
    shared->data = file;
    return file;
}

char *
ngx_http_spile_policy_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *data)
{
    enum { USER, PLAN, COST, WATCH, COUNT };
    ngx_http_spile_parameter_t given[COUNT + 1] = {
        [USER].name = "user",
        [PLAN].name = "plan",
        [COST].name = "cost",
        [WATCH].name = "watch",
    };
    ngx_http_spile_loc_conf_t *conf = data;
    ngx_str_t path = ((ngx_str_t *) cf->args->elts)[1];
    uint32_t watch = false;

    if (conf->policy != NULL) {
        return "is duplicate";
    }
    if (conf->uses != NULL || conf->off) {
        return "cannot share a level with \"spile\"";
    }
    if (ngx_http_spile_is(path, "off")) {
        return "is turned off by \"spile off\"";
    }

    ngx_http_spile_policy_t *policy = conf->policy = ngx_pcalloc(cf->pool, sizeof *policy);
    if (policy == NULL || ngx_http_spile_read_parameters(cf, 2, given) != NGX_OK
        || ngx_http_spile_read_variable(cf, &given[USER], &policy->user) != NGX_OK
        || ngx_http_spile_read_variable(cf, &given[PLAN], &policy->plan) != NGX_OK
        || ngx_http_spile_read_cost(cf, &given[COST], &policy->cost) != NGX_OK
        || ngx_http_spile_read_choice(cf, &given[WATCH], switches, &watch) != NGX_OK
        || ngx_conf_full_name(cf->cycle, &path, 1) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }
    if (policy->user != NULL && policy->user->lengths == NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "user= must be a variable, or every request is one user's");
        return NGX_CONF_ERROR;
    }
    if (ngx_http_spile_is(given[USER].value, "$remote_user")) {
        ngx_conf_log_error(NGX_LOG_WARN, cf, 0,
                           "$remote_user is not yet verified when spile reads it, so a client can "
                           "claim to be anyone");
    }

    policy->file = find_or_add_file(cf, path, watch);
    if (policy->file == NULL) {
        return NGX_CONF_ERROR;
    }
    if (policy->file->watch != watch) {
        return "must have the same watch= wherever it names the same file";
    }
    if (policy->user == NULL && policy->file->without_user.file == NULL) {
        policy->file->without_user = ngx_http_spile_here(cf);
    }
    return NGX_CONF_OK;
}
