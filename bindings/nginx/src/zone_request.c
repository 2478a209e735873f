// Charging a request to its zones.
//
// Each zone is a limiter with a store of its own, so no one call can take from them all. The
// others are looked at before the first is taken from, and if another request gets in between, what
// was taken is given back. Any of these calls may be to Redis, so this is a loop that can pause.

#include "ngx_http_spile.h"

typedef enum { LOOKING, TAKING, GIVING_BACK, GRANTED, REFUSED } step_e;

// What a request asks of one zone.
typedef struct {
    ngx_http_spile_use_t *use;
    ngx_http_spile_terms_t *terms;
    ngx_str_t key;
    bool key_is_address;
    // The zone's clock before it was taken from, if a later zone could refuse.
    uint64_t taking_ns;
} claim_t;

struct ngx_http_spile_claims_s {
    step_e step;
    ngx_uint_t count;
    // Each step goes round the claims from `first`, and has got `done` past it.
    ngx_uint_t first;
    ngx_uint_t done;
    // NULL, or the outcome that refused with the longest wait.
    spile_outcome *refusal;
    spile_outcome *outcomes;
    claim_t each[];
};

// The key of an address that stands in for an empty key starts with a NUL, which no header can, so
// that a client cannot drain another's address by sending it as a key.
static ngx_int_t
address_key(ngx_http_request_t *r, ngx_http_spile_zone_t *zone, ngx_str_t *key)
{
    ngx_str_t *address = &r->connection->addr_text;
    size_t marks = zone->key != NULL ? 1 : 0;

    // The usual peer is already its own key.
    if (marks == 0 && r->connection->sockaddr->sa_family == AF_INET) {
        *key = *address;
        return NGX_OK;
    }
    key->data = ngx_pnalloc(r->pool, marks + SPILE_ADDRESS_KEY_SIZE);
    if (key->data == NULL) {
        return NGX_ERROR;
    }
    key->data[0] = '\0';
    spile_status status = spile_address_key((char *) address->data, address->len, zone->ipv6_prefix,
                                            (char *) key->data + marks, &key->len);
    key->len += marks;
    return status == SPILE_OK ? NGX_OK : NGX_ERROR;
}

// Returns NGX_DECLINED if the request is exempt from the zone.
static ngx_int_t
make_claim(ngx_http_request_t *r, ngx_http_spile_use_t *use, claim_t *claim, spile_outcome *outcome)
{
    ngx_http_spile_zone_t *zone = use->zone;
    ngx_str_t plan = ngx_null_string;
    ngx_int_t cost;

    *claim = (claim_t){.use = use, .key_is_address = zone->key_is_address};
    if (zone->key != NULL && ngx_http_complex_value(r, zone->key, &claim->key) != NGX_OK) {
        return NGX_ERROR;
    }
    if (claim->key.len == 0) {
        if (zone->key != NULL && !zone->falls_back_to_address) {
            return NGX_DECLINED;
        }
        if (address_key(r, zone, &claim->key) != NGX_OK) {
            return NGX_ERROR;
        }
        claim->key_is_address = true;
    }
    if ((zone->plan != NULL && ngx_http_complex_value(r, zone->plan, &plan) != NGX_OK)
        || ngx_http_spile_evaluate_cost(r, &use->cost, &cost) != NGX_OK)
    {
        return NGX_ERROR;
    }
    claim->terms = &use->terms[ngx_http_spile_find_plan(zone, plan)];
    outcome->name = ngx_http_spile_bytes(zone->name);
    outcome->limit = &claim->terms->limit;
    outcome->cost = cost == NGX_CONF_UNSET ? 1 : cost;
    return NGX_OK;
}

ngx_int_t
ngx_http_spile_start_zones(ngx_http_request_t *r, ngx_http_spile_loc_conf_t *conf)
{
    ngx_http_spile_use_t **uses = conf->uses->elts;
    ngx_uint_t most = conf->uses->nelts;
    ngx_http_spile_claims_t *claims =
        ngx_palloc(r->pool, sizeof *claims + most * (sizeof(claim_t) + sizeof(spile_outcome)));

    if (claims == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }
    *claims = (ngx_http_spile_claims_t){.outcomes = (spile_outcome *) &claims->each[most]};

    for (ngx_uint_t i = 0; i < most; i++) {
        ngx_uint_t next = claims->count;
        ngx_int_t rc = make_claim(r, uses[i], &claims->each[next], &claims->outcomes[next]);

        if (rc == NGX_ERROR) {
            return NGX_HTTP_INTERNAL_SERVER_ERROR;
        }
        if (rc == NGX_OK) {
            claims->count++;
            // The first needs no look, which saves a round trip if it is on Redis.
            claims->first = uses[i]->zone->remote ? next : claims->first;
        }
    }
    if (claims->count == 0) {
        return NGX_DECLINED;
    }
    claims->step = claims->count > 1 ? LOOKING : TAKING;
    claims->done = claims->count > 1 ? 1 : 0;

    ngx_http_spile_ctx_t *ctx = ngx_http_spile_create_ctx(r);
    if (ctx == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }
    ctx->claims = claims;
    return ngx_http_spile_continue_zones(ctx);
}

// Carries out the step on one zone, or leaves the call in `ctx->pending`, or finishes that call.
static spile_status
ask(ngx_http_spile_ctx_t *ctx, claim_t *claim, spile_outcome *outcome)
{
    ngx_http_spile_zone_t *zone = claim->use->zone;
    spile_operation operation = {
        .key = (const char *) claim->key.data,
        .key_len = claim->key.len,
        .tokens = outcome->cost,
        .lineage = &claim->terms->lineage,
    };

    if (ctx->pending != NULL) {
        spile_pending *pending = ctx->pending;
        ctx->pending = NULL;
        return spile_limiter_finish(zone->limiter, pending, &outcome->decision, 1, NULL);
    }
    if (ctx->claims->step == TAKING && ctx->claims->done + 1 < ctx->claims->count) {
        claim->taking_ns = spile_limiter_now_ns(zone->limiter);
    }
    if (ctx->claims->step == LOOKING) {
        operation.action = SPILE_ACTION_PEEK;
    } else if (ctx->claims->step == GIVING_BACK) {
        operation.action = SPILE_ACTION_UNDO;
        operation.max_wait_ns = claim->taking_ns;
        // This may reach Redis, which never gave what was granted in an outage.
        operation.tokens = outcome->decision.degraded ? 0 : outcome->decision.taken;
    } else if (claim->use->max_wait_ns > 0) {
        operation.action = SPILE_ACTION_RESERVE;
        operation.max_wait_ns = claim->use->max_wait_ns;
    }
    if (zone->remote) {
        return spile_limiter_start_each(zone->limiter, ngx_http_spile_queue, (uintptr_t) ctx,
                                        &operation, 1, &outcome->decision, &ctx->pending);
    }
    return spile_limiter_apply_each(zone->limiter, &operation, 1, &outcome->decision);
}

static void
after_look(ngx_http_spile_claims_t *claims, claim_t *claim, spile_outcome *outcome)
{
    uint64_t wait_ns = outcome->decision.retry_after_ns;

    if (!outcome->decision.allowed && wait_ns > claim->use->max_wait_ns
        && (claims->refusal == NULL || wait_ns > claims->refusal->decision.retry_after_ns))
    {
        claims->refusal = outcome;
    }
    // If a zone will refuse, the first is looked at too, since its wait may be the longest.
    if (++claims->done < claims->count + (claims->refusal != NULL)) {
        return;
    }
    if (claims->refusal != NULL) {
        claims->first = claims->refusal - claims->outcomes;
        claims->refusal = NULL;
    }
    claims->step = TAKING;
    claims->done = 0;
}

static void
advance(ngx_http_spile_claims_t *claims, claim_t *claim, spile_outcome *outcome)
{
    if (claims->step == LOOKING) {
        after_look(claims, claim, outcome);
    } else if (claims->step == TAKING && outcome->decision.allowed) {
        claims->step = ++claims->done < claims->count ? TAKING : GRANTED;
    } else {
        claims->refusal = claims->step == TAKING ? outcome : claims->refusal;
        claims->step = claims->done-- > 0 ? GIVING_BACK : REFUSED;
    }
}

static void
record(ngx_http_request_t *r, claim_t *claim, spile_record what)
{
    ngx_http_spile_zone_t *zone = claim->use->zone;
    ngx_str_t client = claim->key_is_address ? r->connection->addr_text : claim->key;

    spile_limiter_record(zone->limiter, zone->rule, what,
                         claim->key_is_address ? SPILE_CLIENT_ADDRESS : SPILE_CLIENT_SECRET,
                         (const char *) client.data, client.len);
}

static ngx_int_t
wait_for_tokens(ngx_http_spile_ctx_t *ctx)
{
    ngx_http_spile_claims_t *claims = ctx->claims;
    ngx_http_spile_loc_conf_t *conf = ctx->conf;
    uint64_t wait_ns = 0;

    for (ngx_uint_t i = 0; i < claims->count; i++) {
        if (claims->outcomes[i].decision.retry_after_ns > wait_ns) {
            wait_ns = claims->outcomes[i].decision.retry_after_ns;
            ctx->rule = claims->each[i].use->zone->name;
        }
    }
    if (wait_ns == 0) {
        return NGX_DECLINED;
    }

    ngx_msec_t delay = (wait_ns + NGX_HTTP_SPILE_NS_PER_MS - 1) / NGX_HTTP_SPILE_NS_PER_MS;
    // As with limit_req, a delay is logged one level below a refusal.
    ngx_uint_t level = ngx_min(conf->log_level + 1, NGX_LOG_INFO);
    ngx_log_error(level, ctx->request->connection->log, 0,
                  "delaying request%s, for %M ms, by zone \"%V\"", conf->dry_run ? ", dry run" : "",
                  delay, &ctx->rule);
    ctx->result = conf->dry_run ? NGX_HTTP_SPILE_DELAYED_DRY_RUN : NGX_HTTP_SPILE_DELAYED;
    return conf->dry_run ? NGX_DECLINED : ngx_http_spile_delay(ctx, delay);
}

static ngx_int_t
conclude(ngx_http_spile_ctx_t *ctx)
{
    ngx_http_spile_claims_t *claims = ctx->claims;
    spile_outcome *refusal = claims->refusal;
    bool dry_run = ctx->conf->dry_run;
    spile_verdict verdict;

    if (refusal != NULL) {
        record(ctx->request, &claims->each[refusal - claims->outcomes],
               dry_run ? SPILE_RECORD_DRY_RUN : SPILE_RECORD_LIMITED);
    }
    if (refusal == NULL || dry_run) {
        record(ctx->request, &claims->each[0], SPILE_RECORD_ALLOWED);
    }
    // With nothing to send and no outcome to choose, there is no response to write.
    if (refusal == NULL && claims->count == 1 && ctx->conf->headers == SPILE_HEADERS_NONE) {
        ctx->result = NGX_HTTP_SPILE_PASSED;
        ctx->remaining = claims->outcomes[0].decision.remaining;
        return wait_for_tokens(ctx);
    }

    spile_status status = spile_respond(&ctx->conf->style, refusal ? refusal : claims->outcomes,
                                        refusal ? 1 : claims->count, &verdict, NULL);
    if (status != SPILE_OK) {
        return ngx_http_spile_fail(ctx->request, status);
    }
    ngx_int_t rc = ngx_http_spile_conclude(ctx, &verdict);
    return rc == NGX_DECLINED && refusal == NULL ? wait_for_tokens(ctx) : rc;
}

ngx_int_t
ngx_http_spile_continue_zones(ngx_http_spile_ctx_t *ctx)
{
    ngx_http_spile_claims_t *claims = ctx->claims;

    while (claims->step != GRANTED && claims->step != REFUSED) {
        ngx_uint_t at = claims->first + claims->done;
        at -= at >= claims->count ? claims->count : 0;
        claim_t *claim = &claims->each[at];
        spile_outcome *outcome = &claims->outcomes[at];
        spile_status status = ask(ctx, claim, outcome);

        if (status != SPILE_OK) {
            return ngx_http_spile_fail(ctx->request, status);
        }
        if (ctx->pending != NULL) {
            return ngx_http_spile_await_store(ctx);
        }
        if (outcome->decision.degraded) {
            ngx_http_spile_log_outage(ctx->request, claim->use->zone->limiter);
        }
        advance(claims, claim, outcome);
    }
    return conclude(ctx);
}
