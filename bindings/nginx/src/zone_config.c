// The spile_zone, spile_plan and spile directives, which may come in any order.

#include "ngx_http_spile.h"

#define MAX_CAPACITY 1000000000
// A request's plan is found by comparing names.
#define MAX_PLANS 256

static const ngx_conf_enum_t fallbacks[] = {{ngx_string("ip"), true}, {ngx_null_string, 0}};

static const ngx_conf_enum_t clocks[] = {
    {ngx_string("precise"), SPILE_CLOCK_PRECISE},
    {ngx_string("coarse"), SPILE_CLOCK_COARSE},
    {ngx_null_string, 0},
};

static const ngx_conf_enum_t when_full_choices[] = {
    {ngx_string("evict"), SPILE_WHEN_FULL_EVICT},
    {ngx_string("deny"), SPILE_WHEN_FULL_DENY},
    {ngx_null_string, 0},
};

static const ngx_conf_enum_t store_error_choices[] = {
    {ngx_string("local"), SPILE_ON_STORE_ERROR_LOCAL},
    {ngx_string("allow"), SPILE_ON_STORE_ERROR_ALLOW},
    {ngx_string("deny"), SPILE_ON_STORE_ERROR_DENY},
    {ngx_null_string, 0},
};

static ngx_http_spile_zone_t *
find_zone(ngx_http_spile_main_conf_t *all, ngx_str_t name)
{
    ngx_http_spile_zone_t **zones = all->zones.elts;

    for (ngx_uint_t i = 0; i < all->zones.nelts; i++) {
        if (ngx_http_spile_equal(zones[i]->name, name)) {
            return zones[i];
        }
    }
    return NULL;
}

static ngx_int_t
check_name(ngx_conf_t *cf, ngx_str_t name)
{
    if (name.len == 0 || name.len >= SPILE_NAME_SIZE || strpbrk((char *) name.data, "=$") != NULL) {
        return ngx_http_spile_mistake(cf->log, ngx_http_spile_here(cf),
                                      "a name comes before the parameters, and is 1 to %d bytes "
                                      "with no \"=\" or \"$\"",
                                      SPILE_NAME_SIZE - 1);
    }
    return NGX_OK;
}

// The burst has no default, because a rate's count would surprise anyone who knows limit_req.
static ngx_int_t
read_plan(ngx_conf_t *cf, ngx_http_spile_parameter_t *rate, ngx_http_spile_parameter_t *burst,
          ngx_http_spile_plan_t *plan)
{
    ngx_int_t tokens;

    plan->source = ngx_http_spile_here(cf);
    if (rate->value.data == NULL) {
        return ngx_http_spile_mistake(cf->log, plan->source, "rate= is missing, as in rate=10r/s");
    }
    if (burst->value.data == NULL) {
        return ngx_http_spile_mistake(
            cf->log, plan->source, "burst= is missing: it is how many requests can pass at once");
    }
    if (ngx_http_spile_read_number(cf, burst, 0, UINT32_MAX, &tokens) != NGX_OK) {
        return NGX_ERROR;
    }
    plan->rate = (const char *) rate->value.data;
    plan->burst = tokens;
    return NGX_OK;
}

static ngx_int_t
read_key(ngx_conf_t *cf, ngx_http_spile_parameter_t *key, ngx_http_spile_zone_t *zone)
{
    if (ngx_http_spile_read_variable(cf, key, &zone->key) != NGX_OK) {
        return NGX_ERROR;
    }
    // Taken as text, key=ip or a forgotten "$" would put every client in one bucket.
    if (zone->key != NULL && zone->key->lengths == NULL && !ngx_http_spile_is(key->value, "global"))
    {
        return ngx_http_spile_mistake(cf->log, zone->source,
                                      "key=%V has no variable: leave it out for the client's "
                                      "address, or write key=global for one bucket",
                                      &key->value);
    }
    zone->key_is_address = ngx_http_spile_is(key->value, "$binary_remote_addr")
                           || ngx_http_spile_is(key->value, "$remote_addr");
    return NGX_OK;
}

static ngx_http_spile_use_t *
create_use(ngx_conf_t *cf, ngx_str_t zone_name)
{
    ngx_http_spile_use_t *use = ngx_palloc(cf->pool, sizeof *use);

    if (use != NULL) {
        *use = (ngx_http_spile_use_t){
            .cost.constant = NGX_CONF_UNSET,
            .burst = NGX_CONF_UNSET,
            .zone_name = zone_name,
            .server = ngx_http_conf_get_module_srv_conf(cf, ngx_http_core_module),
            .location = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module),
            .source = ngx_http_spile_here(cf),
        };
    }
    return use;
}

static ngx_int_t
read_zone(ngx_conf_t *cf, ngx_http_spile_zone_t *zone, ngx_http_spile_plan_t *own)
{
    enum {
        RATE,
        BURST,
        KEY,
        FALLBACK,
        IPV6_PREFIX,
        PLAN,
        CAPACITY,
        WHEN_FULL,
        IDLE_TIMEOUT,
        CLOCK,
        STORE,
        GROUP,
        TIMEOUT,
        ON_STORE_ERROR,
        COUNT
    };
    ngx_http_spile_parameter_t given[COUNT + 1] = {
        [RATE].name = "rate",
        [BURST].name = "burst",
        [KEY].name = "key",
        [FALLBACK].name = "fallback",
        [IPV6_PREFIX].name = "ipv6_prefix",
        [PLAN].name = "plan",
        [CAPACITY].name = "capacity",
        [WHEN_FULL].name = "when_full",
        [IDLE_TIMEOUT].name = "idle_timeout",
        [CLOCK].name = "clock",
        [STORE].name = "store",
        [GROUP].name = "group",
        [TIMEOUT].name = "timeout",
        [ON_STORE_ERROR].name = "on_store_error",
    };
    spile_options *options = &zone->options;
    ngx_int_t capacity = 0, ipv6_prefix = 0;
    uint32_t falls_back = false;

    if (ngx_http_spile_read_parameters(cf, 2, given) != NGX_OK
        || read_plan(cf, &given[RATE], &given[BURST], own) != NGX_OK
        || read_key(cf, &given[KEY], zone) != NGX_OK
        || ngx_http_spile_read_choice(cf, &given[FALLBACK], fallbacks, &falls_back) != NGX_OK
        || ngx_http_spile_read_number(cf, &given[IPV6_PREFIX], 1, 128, &ipv6_prefix) != NGX_OK
        || ngx_http_spile_read_variable(cf, &given[PLAN], &zone->plan) != NGX_OK
        || ngx_http_spile_read_number(cf, &given[CAPACITY], 1, MAX_CAPACITY, &capacity) != NGX_OK
        || ngx_http_spile_read_choice(cf, &given[WHEN_FULL], when_full_choices, &options->when_full)
               != NGX_OK
        || ngx_http_spile_read_time(cf, &given[IDLE_TIMEOUT], 1, &options->idle_timeout_ns)
               != NGX_OK
        || ngx_http_spile_read_choice(cf, &given[CLOCK], clocks, &options->clock) != NGX_OK
        || ngx_http_spile_read_time(cf, &given[TIMEOUT], 1, &options->timeout_ns) != NGX_OK
        || ngx_http_spile_read_choice(cf, &given[ON_STORE_ERROR], store_error_choices,
                                      &options->on_store_error)
               != NGX_OK)
    {
        return NGX_ERROR;
    }
    if (zone->plan != NULL && zone->plan->lengths == NULL) {
        return ngx_http_spile_mistake(cf->log, zone->source,
                                      "plan= must be a variable, or every client has one plan");
    }
    if (ipv6_prefix != 0 && zone->key != NULL && !falls_back) {
        return ngx_http_spile_mistake(cf->log, zone->source,
                                      "ipv6_prefix= does nothing to key=: leave key= out, or add "
                                      "fallback=ip");
    }
    zone->falls_back_to_address = falls_back;
    zone->ipv6_prefix = ipv6_prefix;
    options->size = sizeof *options;
    options->name = (const char *) zone->name.data;
    options->group = (const char *) given[GROUP].value.data;
    options->capacity = capacity;
    return ngx_http_spile_add_store(cf, zone, given[STORE].value);
}

char *
ngx_http_spile_zone_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *data)
{
    ngx_http_spile_main_conf_t *all = data;
    ngx_str_t name = ((ngx_str_t *) cf->args->elts)[1];

    if (ngx_http_spile_is(name, "off")) {
        return "cannot name a zone \"off\"";
    }
    if (find_zone(all, name) != NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "the zone \"%V\" is defined twice", &name);
        return NGX_CONF_ERROR;
    }

    ngx_http_spile_zone_t *zone = ngx_pcalloc(cf->pool, sizeof *zone);
    ngx_http_spile_use_t *itself = create_use(cf, name);
    if (zone == NULL || itself == NULL
        || ngx_array_init(&zone->plans, cf->pool, 1, sizeof(ngx_http_spile_plan_t)) != NGX_OK
        || ngx_array_init(&zone->uses, cf->pool, 4, sizeof(void *)) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }
    zone->name = name;
    zone->source = ngx_http_spile_here(cf);
    itself->zone = zone;

    // The array was made with room for it.
    ngx_http_spile_plan_t *own = ngx_array_push(&zone->plans);
    ngx_memzero(own, sizeof *own);

    if (check_name(cf, name) != NGX_OK || read_zone(cf, zone, own) != NGX_OK
        || ngx_http_spile_append(&zone->uses, itself) != NGX_OK
        || ngx_http_spile_append(&all->zones, zone) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }
    return NGX_CONF_OK;
}

char *
ngx_http_spile_plan_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *data)
{
    enum { RATE, BURST, COUNT };
    ngx_http_spile_parameter_t given[COUNT + 1] = {[RATE].name = "rate", [BURST].name = "burst"};
    ngx_http_spile_main_conf_t *all = data;
    ngx_str_t *arguments = cf->args->elts;
    ngx_http_spile_plan_t *plan = ngx_array_push(&all->plans);

    if (plan == NULL || check_name(cf, arguments[2]) != NGX_OK
        || ngx_http_spile_read_parameters(cf, 3, given) != NGX_OK
        || read_plan(cf, &given[RATE], &given[BURST], plan) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }
    plan->zone_name = arguments[1];
    plan->name = arguments[2];
    return NGX_CONF_OK;
}

char *
ngx_http_spile_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *data)
{
    enum { BURST, COST, MAX_WAIT, COUNT };
    ngx_http_spile_parameter_t given[COUNT + 1] = {
        [BURST].name = "burst",
        [COST].name = "cost",
        [MAX_WAIT].name = "max_wait",
    };
    ngx_http_spile_main_conf_t *all = ngx_http_conf_get_module_main_conf(cf, ngx_http_spile_module);
    ngx_http_spile_loc_conf_t *conf = data;
    ngx_str_t name = ((ngx_str_t *) cf->args->elts)[1];
    bool off = ngx_http_spile_is(name, "off");

    if (conf->policy != NULL) {
        return "cannot share a level with \"spile_policy\"";
    }
    if (conf->off || (off && (conf->uses != NULL || cf->args->nelts > 2))) {
        return "must stand alone at its level when it is \"off\"";
    }
    if (off) {
        conf->off = 1;
        return NGX_CONF_OK;
    }

    if (conf->uses == NULL) {
        conf->uses = ngx_array_create(cf->pool, 1, sizeof(void *));
        if (conf->uses == NULL) {
            return NGX_CONF_ERROR;
        }
    }
    ngx_http_spile_use_t **uses = conf->uses->elts;
    for (ngx_uint_t i = 0; i < conf->uses->nelts; i++) {
        if (ngx_http_spile_equal(uses[i]->zone_name, name)) {
            return "is duplicate";
        }
    }
    if (conf->uses->nelts == SPILE_MAX_ALL_OR_NOTHING) {
        return "is given more than " ngx_value(SPILE_MAX_ALL_OR_NOTHING) " times at one level";
    }

    ngx_http_spile_use_t *use = create_use(cf, name);
    if (use == NULL || check_name(cf, name) != NGX_OK
        || ngx_http_spile_read_parameters(cf, 2, given) != NGX_OK
        || ngx_http_spile_read_number(cf, &given[BURST], 0, UINT32_MAX, &use->burst) != NGX_OK
        || ngx_http_spile_read_cost(cf, &given[COST], &use->cost) != NGX_OK
        || ngx_http_spile_read_time(cf, &given[MAX_WAIT], 0, &use->max_wait_ns) != NGX_OK
        || ngx_http_spile_append(conf->uses, use) != NGX_OK
        || ngx_http_spile_append(&all->uses, use) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }
    return NGX_CONF_OK;
}

static ngx_http_spile_zone_t *
require_zone(ngx_conf_t *cf, ngx_str_t name, ngx_http_spile_source_t source)
{
    ngx_http_spile_zone_t *zone =
        find_zone(ngx_http_conf_get_module_main_conf(cf, ngx_http_spile_module), name);

    if (zone == NULL) {
        ngx_http_spile_mistake(cf->log, source, "no spile_zone is named \"%V\"", &name);
    }
    return zone;
}

static ngx_int_t
link_plan(ngx_conf_t *cf, ngx_http_spile_plan_t *plan)
{
    ngx_http_spile_zone_t *zone = require_zone(cf, plan->zone_name, plan->source);

    if (zone == NULL) {
        return NGX_ERROR;
    }
    if (zone->plan == NULL) {
        return ngx_http_spile_mistake(cf->log, plan->source,
                                      "the zone \"%V\" needs plan=$VARIABLE to choose a plan by",
                                      &zone->name);
    }
    if (ngx_http_spile_find_plan(zone, plan->name) != 0) {
        return ngx_http_spile_mistake(cf->log, plan->source, "the plan \"%V\" is defined twice",
                                      &plan->name);
    }
    if (zone->plans.nelts > MAX_PLANS) {
        return ngx_http_spile_mistake(cf->log, plan->source, "a zone has at most %d plans",
                                      MAX_PLANS);
    }

    ngx_http_spile_plan_t *place = ngx_array_push(&zone->plans);
    if (place == NULL) {
        return NGX_ERROR;
    }
    *place = *plan;
    return NGX_OK;
}

static ngx_int_t
work_out_limits(ngx_conf_t *cf, ngx_http_spile_use_t *use)
{
    ngx_http_spile_plan_t *plans = use->zone->plans.elts;
    bool has_burst = use->burst != NGX_CONF_UNSET;
    int64_t largest_burst = 0;
    spile_error error;

    use->terms = ngx_palloc(cf->pool, use->zone->plans.nelts * sizeof *use->terms);
    if (use->terms == NULL) {
        return NGX_ERROR;
    }
    for (ngx_uint_t i = 0; i < use->zone->plans.nelts; i++) {
        int64_t burst = has_burst ? use->burst : plans[i].burst;

        if (spile_limit_parse(plans[i].rate, burst, &use->terms[i].limit, &error) != SPILE_OK) {
            return ngx_http_spile_mistake(cf->log, has_burst ? use->source : plans[i].source, "%s",
                                          error.message);
        }
        largest_burst = ngx_max(largest_burst, burst);
    }
    if (largest_burst > 0 && use->cost.constant > largest_burst) {
        return ngx_http_spile_mistake(cf->log, use->source,
                                      "cost=%i is above the burst of %L, so nothing could pass",
                                      use->cost.constant, largest_burst);
    }
    return NGX_OK;
}

// Gives each zone its plans and its uses, once every directive has been read.
ngx_int_t
ngx_http_spile_link_zones(ngx_conf_t *cf)
{
    ngx_http_spile_main_conf_t *all = ngx_http_conf_get_module_main_conf(cf, ngx_http_spile_module);
    ngx_http_spile_plan_t *plans = all->plans.elts;
    ngx_http_spile_zone_t **zones = all->zones.elts;
    ngx_http_spile_use_t **uses = all->uses.elts;

    for (ngx_uint_t i = 0; i < all->plans.nelts; i++) {
        if (link_plan(cf, &plans[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }
    for (ngx_uint_t i = 0; i < all->zones.nelts; i++) {
        if (work_out_limits(cf, ngx_http_spile_own_use(zones[i])) != NGX_OK) {
            return NGX_ERROR;
        }
    }
    for (ngx_uint_t i = 0; i < all->uses.nelts; i++) {
        uses[i]->zone = require_zone(cf, uses[i]->zone_name, uses[i]->source);
        if (uses[i]->zone == NULL || ngx_http_spile_append(&uses[i]->zone->uses, uses[i]) != NGX_OK
            || work_out_limits(cf, uses[i]) != NGX_OK)
        {
            return NGX_ERROR;
        }
    }
    return NGX_OK;
}
