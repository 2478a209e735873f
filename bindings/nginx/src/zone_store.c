// Opening a zone's limiter, and carrying its spent tokens over a reload.
//
// The master opens it as nginx sets up shared memory. Workers inherit it, and so need no
// right to a table file; a failure there rejects the configuration and leaves the old one running.

#include "ngx_http_spile.h"

// The names that a use goes by, from the surest sign that an old one is the same to the weakest.
enum { BY_PLACE_AND_BURST, BY_PLACE, BY_BURST, NAMES_PER_USE };

typedef struct {
    ngx_str_node_t name;
    ngx_http_spile_use_t *use;
} named_use_t;

static named_use_t *
name_use(ngx_pool_t *pool, ngx_http_spile_use_t *use, ngx_uint_t kind)
{
    ngx_str_t *server = &use->server->server_name, *location = &use->location->name;
    named_use_t *named = ngx_palloc(pool, sizeof *named);
    u_char *text = ngx_pnalloc(pool, server->len + location->len + NGX_INT_T_LEN + sizeof "= \n");
    u_char *end = text;

    if (named == NULL || text == NULL) {
        return NULL;
    }
    if (kind != BY_BURST) {
        end =
            ngx_sprintf(end, "%V %s%V\n", server, use->location->exact_match ? "=" : "", location);
    }
    if (kind != BY_PLACE) {
        end = ngx_sprintf(end, "%i", use->burst);
    }
    named->name.str = (ngx_str_t){end - text, text};
    named->name.node.key = ngx_crc32_short(text, end - text);
    named->use = use;
    return named;
}

static named_use_t *
look_up(ngx_http_spile_zone_t *zone, named_use_t *named)
{
    return (named_use_t *) ngx_str_rbtree_lookup(&zone->uses_by_name, &named->name.str,
                                                 named->name.node.key);
}

// Files `use` under its names, and sets `replaced` if the `earlier` zone has a use by one of them.
static ngx_int_t
file_use(ngx_http_spile_use_t *use, ngx_http_spile_zone_t *earlier, ngx_http_spile_use_t **replaced)
{
    ngx_http_spile_zone_t *zone = use->zone;
    named_use_t *match = NULL;

    for (ngx_uint_t kind = 0; kind < NAMES_PER_USE; kind++) {
        named_use_t *named = name_use(zone->cycle->pool, use, kind);

        if (named == NULL) {
            return NGX_ERROR;
        }
        if (look_up(zone, named) == NULL) {
            ngx_rbtree_insert(&zone->uses_by_name, &named->name.node);
        }
        if (earlier != NULL && match == NULL) {
            match = look_up(earlier, named);
        }
    }
    if (match != NULL) {
        *replaced = match->use;
    }
    return NGX_OK;
}

static ngx_int_t
continue_lineages(ngx_http_spile_zone_t *zone, ngx_http_spile_zone_t *earlier)
{
    ngx_http_spile_use_t **uses = zone->uses.elts;
    ngx_http_spile_plan_t *plans = zone->plans.elts;

    ngx_rbtree_init(&zone->uses_by_name, &zone->sentinel, ngx_str_rbtree_insert_value);

    for (ngx_uint_t i = 0; i < zone->uses.nelts; i++) {
        ngx_http_spile_use_t *replaced = earlier != NULL ? ngx_http_spile_own_use(earlier) : NULL;

        if (i > 0 && file_use(uses[i], earlier, &replaced) != NGX_OK) {
            return NGX_ERROR;
        }
        for (ngx_uint_t plan = 0; plan < zone->plans.nelts; plan++) {
            ngx_http_spile_terms_t *terms = &uses[i]->terms[plan];
            // The clients of a new plan were under the zone's own limit until now.
            spile_lineage *before =
                replaced == NULL
                    ? NULL
                    : &replaced->terms[ngx_http_spile_find_plan(earlier, plans[plan].name)].lineage;

            if (spile_limiter_succeed(zone->limiter, before, &terms->limit, &terms->lineage)
                != SPILE_OK)
            {
                return NGX_ERROR;
            }
        }
    }
    return NGX_OK;
}

static void
close_zone(void *data)
{
    ngx_http_spile_zone_t *zone = data;

    spile_limiter_free(zone->limiter);
    ngx_http_spile_release_memory(zone->memory);
    zone->limiter = NULL;
    zone->memory = NULL;
    if (zone->is_trial_file) {
        bool removed;
        spile_remove_if_unused(zone->options.store, &removed, NULL);
    }
}

// `nginx -t` exits without running cleanups when it succeeds. The last zone goes first, as it would
// there, so that a file is closed by all the others before the zone that made it removes it.
ngx_int_t
ngx_http_spile_end_trial(ngx_cycle_t *cycle)
{
    ngx_http_spile_main_conf_t *all =
        ngx_http_cycle_get_module_main_conf(cycle, ngx_http_spile_module);

    if (ngx_test_config && all != NULL) {
        ngx_http_spile_zone_t **zones = all->zones.elts;

        for (ngx_uint_t i = all->zones.nelts; i > 0; i--) {
            close_zone(zones[i - 1]);
        }
    }
    return NGX_OK;
}

static ngx_int_t
find_table_memory(ngx_http_spile_zone_t *zone, ngx_http_spile_zone_t *earlier, ngx_log_t *log)
{
    spile_options *options = &zone->options;

    if (earlier != NULL && earlier->memory != NULL && earlier->memory->len == options->memory_len) {
        zone->memory = earlier->memory;
        zone->memory->users++;
        // Capacities that are a few apart need the same memory, so take the table as it is.
        options->capacity = 0;
    } else {
        zone->memory = ngx_http_spile_map_memory(options->memory_len, log);
        if (zone->memory == NULL) {
            return ngx_http_spile_mistake(log, zone->source, "capacity= needs %uz bytes: %s",
                                          options->memory_len, strerror(ngx_errno));
        }
    }
    options->memory = zone->memory->start;
    return NGX_OK;
}

// `data` is the zone of the same name in the configuration that is running, if any.
static ngx_int_t
open_zone(ngx_shm_zone_t *shared, void *data)
{
    ngx_http_spile_zone_t *zone = shared->data, *earlier = data;
    spile_options *options = &zone->options;
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(zone->cycle->pool, 0);
    spile_error error;

    if (cleanup == NULL
        || (!zone->in_file && find_table_memory(zone, earlier, shared->shm.log) != NGX_OK))
    {
        return NGX_ERROR;
    }
    // Left behind, a file that `nginx -t` made would fix the table's owner and capacity.
    zone->is_trial_file = ngx_test_config && zone->in_file && access(options->store, F_OK) != 0;
    cleanup->handler = close_zone;
    cleanup->data = zone;

    options->limit = &ngx_http_spile_own_use(zone)->terms[0].limit;
    if (spile_limiter_new(options, &zone->limiter, &error) != SPILE_OK) {
        return ngx_http_spile_mistake(shared->shm.log, zone->source, "%s", error.message);
    }
    zone->remote = spile_limiter_is_remote(zone->limiter);
    if (spile_limiter_rule(zone->limiter, options->name, zone->name.len, &zone->rule) != SPILE_OK) {
        return NGX_ERROR;
    }
    if (earlier != NULL && ngx_strcmp(earlier->options.store, options->store) != 0) {
        earlier = NULL;
    }
    return continue_lineages(zone, earlier);
}

// A shared zone that holds nothing. nginx calls its `init` when it opens stores, which `nginx -s`
// does not, and passes the `data` of the one that it replaces. The kind in its name keeps it apart
// from other modules' zones, so that a limit_req_zone can have the same name.
ngx_shm_zone_t *
ngx_http_spile_add_anchor(ngx_conf_t *cf, const char *kind, ngx_str_t *name)
{
    ngx_str_t full_name = {ngx_strlen(kind) + 1 + name->len, NULL};

    full_name.data = ngx_pnalloc(cf->pool, full_name.len);
    if (full_name.data == NULL) {
        return NULL;
    }
    ngx_sprintf(full_name.data, "%s %V", kind, name);
    return ngx_shared_memory_add(cf, &full_name, 8 * ngx_pagesize, &ngx_http_spile_module);
}

// With Redis the zone's memory holds this host's own table, and with a file it has none.
ngx_int_t
ngx_http_spile_add_store(ngx_conf_t *cf, ngx_http_spile_zone_t *zone, ngx_str_t store)
{
    spile_options *options = &zone->options;
    spile_error error;

    if (store.data == NULL) {
        ngx_str_set(&store, "memory");
    }
    if (ngx_strchr(store.data, '$') != NULL && ngx_strchr(store.data, '@') == NULL) {
        return ngx_http_spile_mistake(cf->log, zone->source, "store= cannot hold a variable");
    }
    // What may be meant as a URL is left for the core to read or refuse.
    zone->in_file = ngx_strcasecmp(store.data, (u_char *) "memory") != 0
                    && strpbrk((char *) store.data, ":@/") == ngx_strchr(store.data, '/');
    if (zone->in_file) {
        if (ngx_conf_full_name(cf->cycle, &store, 0) != NGX_OK) {
            return NGX_ERROR;
        }
    } else if (spile_memory_size(options->capacity, &options->memory_len, &error) != SPILE_OK) {
        return ngx_http_spile_mistake(cf->log, zone->source, "%s", error.message);
    }
    options->store = (const char *) store.data;
    zone->cycle = cf->cycle;

    ngx_shm_zone_t *shared = ngx_http_spile_add_anchor(cf, "spile_zone", &zone->name);
    if (shared == NULL) {
        return NGX_ERROR;
    }
    shared->init = open_zone;
    shared->data = zone;
    return NGX_OK;
}
