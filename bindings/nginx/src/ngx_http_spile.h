// What the module's files share. The limits, routes, addresses and responses are all spile.h's.

#ifndef NGX_HTTP_SPILE_H
#define NGX_HTTP_SPILE_H

#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>

#include <spile.h>

#define NGX_HTTP_SPILE_NS_PER_MS 1000000

// Where a directive stands, for mistakes that show only once every file has been read.
typedef struct {
    u_char *file;
    ngx_uint_t line;
} ngx_http_spile_source_t;

typedef struct ngx_http_spile_use_s ngx_http_spile_use_t;

// A rate and a burst as written: a zone's own, or one of its plans.
typedef struct {
    ngx_http_spile_source_t source;
    ngx_str_t zone_name;
    ngx_str_t name;
    const char *rate;
    int64_t burst;
} ngx_http_spile_plan_t;

// Shared memory for a table.
typedef struct {
    u_char *start;
    size_t len;
    u_char *reserved;
    // The configurations in this process that have it: two during a reload.
    ngx_uint_t users;
} ngx_http_spile_memory_t;

// A spile_zone directive.
typedef struct {
    ngx_http_spile_source_t source;
    ngx_str_t name;
    spile_options options;
    // NULL for the client's address.
    ngx_http_complex_value_t *key;
    ngx_http_complex_value_t *plan;
    uint32_t ipv6_prefix;
    unsigned falls_back_to_address : 1;
    unsigned key_is_address : 1;
    unsigned in_file : 1;
    unsigned is_trial_file : 1;
    unsigned remote : 1;
    // Of ngx_http_spile_plan_t. The first has no name, and is the zone's own limit.
    ngx_array_t plans;
    // Of ngx_http_spile_use_t *. The first stands for the zone itself.
    ngx_array_t uses;
    // The uses under the names that the next configuration will look for them by.
    ngx_rbtree_t uses_by_name;
    ngx_rbtree_node_t sentinel;
    ngx_cycle_t *cycle;
    // NULL if the table is in a file.
    ngx_http_spile_memory_t *memory;
    spile_limiter *limiter;
    spile_rule rule;
} ngx_http_spile_zone_t;

typedef struct {
    spile_limit limit;
    spile_lineage lineage;
} ngx_http_spile_terms_t;

// A cost= parameter.
typedef struct {
    // NULL if the cost is constant.
    ngx_http_complex_value_t *variable;
    // NGX_CONF_UNSET if there is none.
    ngx_int_t constant;
} ngx_http_spile_cost_t;

// A spile directive.
struct ngx_http_spile_use_s {
    ngx_http_spile_zone_t *zone;
    // One for each of the zone's plans.
    ngx_http_spile_terms_t *terms;
    ngx_http_spile_cost_t cost;
    uint64_t max_wait_ns;
    // NGX_CONF_UNSET leaves each plan its own.
    ngx_int_t burst;
    ngx_str_t zone_name;
    ngx_http_core_srv_conf_t *server;
    ngx_http_core_loc_conf_t *location;
    ngx_http_spile_source_t source;
};

// A policy file, which is loaded once however many directives name it.
typedef struct {
    ngx_http_spile_source_t source;
    ngx_str_t path;
    unsigned watch : 1;
    unsigned remote : 1;
    // The first directive that names the file with no user=, if there is one.
    ngx_http_spile_source_t without_user;
    spile_policy *policy;
} ngx_http_spile_file_t;

// A spile_policy directive.
typedef struct {
    ngx_http_spile_file_t *file;
    ngx_http_complex_value_t *user;
    ngx_http_complex_value_t *plan;
    ngx_http_spile_cost_t cost;
} ngx_http_spile_policy_t;

typedef struct {
    // Of pointers to ngx_http_spile_zone_t, _use_t and _file_t.
    ngx_array_t zones;
    ngx_array_t uses;
    ngx_array_t files;
    // Of ngx_http_spile_plan_t.
    ngx_array_t plans;
} ngx_http_spile_main_conf_t;

typedef struct {
    // A level has uses (of ngx_http_spile_use_t *) or a policy, or is off, or inherits all three.
    ngx_array_t *uses;
    ngx_http_spile_policy_t *policy;
    ngx_flag_t off;
    ngx_flag_t dry_run;
    ngx_uint_t log_level;
    ngx_uint_t headers;
    ngx_uint_t status;
    spile_response_style style;
} ngx_http_spile_loc_conf_t;

typedef enum {
    NGX_HTTP_SPILE_UNDECIDED,
    NGX_HTTP_SPILE_PASSED,
    NGX_HTTP_SPILE_DELAYED,
    NGX_HTTP_SPILE_REJECTED,
    NGX_HTTP_SPILE_DELAYED_DRY_RUN,
    NGX_HTTP_SPILE_REJECTED_DRY_RUN
} ngx_http_spile_result_e;

typedef struct ngx_http_spile_claims_s ngx_http_spile_claims_t;

// One for a main request and all its redirects and subrequests, which is how it is charged once.
typedef struct {
    // The request or subrequest that is being charged.
    ngx_http_request_t *request;
    ngx_http_spile_loc_conf_t *conf;
    ngx_http_spile_claims_t *claims;
    spile_pending *pending;
    // Ends a wait for Redis or a delay.
    ngx_event_t *wake;
    ngx_http_spile_result_e result;
    unsigned woken : 1;
    unsigned sends_headers : 1;
    // What is kept of the verdict. The spans of `headers` are in `text`.
    uint64_t remaining;
    ngx_str_t rule;
    u_char *text;
    ngx_uint_t header_count;
    spile_response_header headers[SPILE_MAX_RESPONSE_HEADERS];
} ngx_http_spile_ctx_t;

// A NAME=VALUE parameter that a directive takes. A list of them ends with a NULL name.
typedef struct {
    const char *name;
    // NUL-terminated, with NULL data if it was not given.
    ngx_str_t value;
} ngx_http_spile_parameter_t;

extern ngx_module_t ngx_http_spile_module;

// parameters.c. Each reader logs its own mistake, and leaves its output alone if given no value.
ngx_http_spile_source_t ngx_http_spile_here(ngx_conf_t *cf);
ngx_int_t ngx_http_spile_mistake(ngx_log_t *log, ngx_http_spile_source_t source, const char *format,
                                 ...);
ngx_int_t ngx_http_spile_append(ngx_array_t *pointers, void *pointer);
ngx_int_t ngx_http_spile_read_parameters(ngx_conf_t *cf, ngx_uint_t first,
                                         ngx_http_spile_parameter_t *parameters);
ngx_int_t ngx_http_spile_read_number(ngx_conf_t *cf, ngx_http_spile_parameter_t *parameter,
                                     ngx_int_t least, ngx_int_t most, ngx_int_t *number);
ngx_int_t ngx_http_spile_read_time(ngx_conf_t *cf, ngx_http_spile_parameter_t *parameter,
                                   ngx_int_t least_ms, uint64_t *ns);
ngx_int_t ngx_http_spile_read_choice(ngx_conf_t *cf, ngx_http_spile_parameter_t *parameter,
                                     const ngx_conf_enum_t *choices, uint32_t *choice);
ngx_int_t ngx_http_spile_read_variable(ngx_conf_t *cf, ngx_http_spile_parameter_t *parameter,
                                       ngx_http_complex_value_t **value);
ngx_int_t ngx_http_spile_read_cost(ngx_conf_t *cf, ngx_http_spile_parameter_t *parameter,
                                   ngx_http_spile_cost_t *cost);

// zone_config.c
char *ngx_http_spile_zone_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char *ngx_http_spile_plan_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char *ngx_http_spile_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
ngx_int_t ngx_http_spile_link_zones(ngx_conf_t *cf);

// zone_store.c
ngx_int_t ngx_http_spile_add_store(ngx_conf_t *cf, ngx_http_spile_zone_t *zone, ngx_str_t store);
ngx_shm_zone_t *ngx_http_spile_add_anchor(ngx_conf_t *cf, const char *kind, ngx_str_t *name);
ngx_int_t ngx_http_spile_end_trial(ngx_cycle_t *cycle);

// memory.c
ngx_http_spile_memory_t *ngx_http_spile_map_memory(size_t len, ngx_log_t *log);
void ngx_http_spile_release_memory(ngx_http_spile_memory_t *memory);

// policy_config.c
char *ngx_http_spile_policy_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);

// request.c
ngx_int_t ngx_http_spile_handler(ngx_http_request_t *r);
ngx_http_spile_ctx_t *ngx_http_spile_find_ctx(ngx_http_request_t *r);
ngx_http_spile_ctx_t *ngx_http_spile_create_ctx(ngx_http_request_t *r);
ngx_int_t ngx_http_spile_evaluate_cost(ngx_http_request_t *r, ngx_http_spile_cost_t *cost,
                                       ngx_int_t *tokens);
ngx_int_t ngx_http_spile_fail(ngx_http_request_t *r, spile_status status);
void ngx_http_spile_log_outage(ngx_http_request_t *r, const spile_limiter *limiter);

// zone_request.c and policy_request.c. These return what the phase handler should.
ngx_int_t ngx_http_spile_start_zones(ngx_http_request_t *r, ngx_http_spile_loc_conf_t *conf);
ngx_int_t ngx_http_spile_continue_zones(ngx_http_spile_ctx_t *ctx);
ngx_int_t ngx_http_spile_start_policy(ngx_http_request_t *r, ngx_http_spile_loc_conf_t *conf);
ngx_int_t ngx_http_spile_continue_policy(ngx_http_spile_ctx_t *ctx);

// response.c
ngx_int_t ngx_http_spile_conclude(ngx_http_spile_ctx_t *ctx, const spile_verdict *verdict);
ngx_str_t ngx_http_spile_header(ngx_http_spile_ctx_t *ctx, ngx_str_t name);
ngx_int_t ngx_http_spile_send(ngx_http_request_t *r, ngx_uint_t status, ngx_str_t content_type,
                              spile_bytes body);

// pending.c
extern spile_queue *ngx_http_spile_queue;
ngx_int_t ngx_http_spile_open_queue(ngx_cycle_t *cycle);
void ngx_http_spile_close_queue(ngx_cycle_t *cycle);
ngx_int_t ngx_http_spile_await_store(ngx_http_spile_ctx_t *ctx);
ngx_int_t ngx_http_spile_delay(ngx_http_spile_ctx_t *ctx, ngx_msec_t delay);

// variables.c
ngx_int_t ngx_http_spile_add_variables(ngx_conf_t *cf);

// metrics.c
char *ngx_http_spile_metrics_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);

static inline spile_bytes
ngx_http_spile_bytes(ngx_str_t text)
{
    return (spile_bytes) {(const char *) text.data, text.len};
}

static inline bool
ngx_http_spile_equal(ngx_str_t one, ngx_str_t other)
{
    return one.len == other.len && (one.len == 0 || ngx_memcmp(one.data, other.data, one.len) == 0);
}

static inline bool
ngx_http_spile_is(ngx_str_t text, const char *word)
{
    return ngx_http_spile_equal(text, (ngx_str_t) {ngx_strlen(word), (u_char *) word});
}

// Inline, because as a call it stalls on copying its two strings through the stack.
static inline ngx_int_t
ngx_http_spile_add_header(ngx_http_request_t *r, ngx_str_t name, ngx_str_t value)
{
    ngx_table_elt_t *header = ngx_list_push(&r->headers_out.headers);

    if (header == NULL) {
        return NGX_ERROR;
    }
    // This also clears `next`, in the versions that have it.
    *header = (ngx_table_elt_t) {.hash = 1, .key = name, .value = value};
    return NGX_OK;
}

static inline ngx_http_spile_use_t *
ngx_http_spile_own_use(ngx_http_spile_zone_t *zone)
{
    return *(ngx_http_spile_use_t **) zone->uses.elts;
}

// The plan's position, or 0 for the zone's own limit.
static inline ngx_uint_t
ngx_http_spile_find_plan(ngx_http_spile_zone_t *zone, ngx_str_t name)
{
    ngx_http_spile_plan_t *plans = zone->plans.elts;
    ngx_uint_t position = zone->plans.nelts - 1;

    while (position > 0 && !ngx_http_spile_equal(plans[position].name, name)) {
        position--;
    }
    return position;
}

#endif
