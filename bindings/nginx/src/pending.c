// Pausing a request, for an answer from Redis or for its delay, while the worker serves others.

#include "ngx_http_spile.h"

#define TAGS_AT_ONCE 64

// A worker that is shutting down exits once it has no timers, so a pending call keeps one. It need
// never fire: the core answers every call by the store's timeout.
#define KEEP_WORKER_MS 60000

// NULL unless some store is remote.
spile_queue *ngx_http_spile_queue;

static ngx_connection_t *queue_connection;

// Only posts events: running one request could free another whose tag is already in hand.
static void
collect_answers(ngx_event_t *event)
{
    uint64_t tags[TAGS_AT_ONCE];
    size_t count;

    do {
        count = spile_queue_ready(ngx_http_spile_queue, tags, TAGS_AT_ONCE);
        for (size_t i = 0; i < count; i++) {
            ngx_http_spile_ctx_t *ctx = (ngx_http_spile_ctx_t *) (uintptr_t) tags[i];
            ngx_post_event(ctx->wake, &ngx_posted_events);
        }
    } while (count == TAGS_AT_ONCE);
}

static bool
has_remote_store(ngx_http_spile_main_conf_t *all)
{
    ngx_http_spile_zone_t **zones = all->zones.elts;
    ngx_http_spile_file_t **files = all->files.elts;
    bool found = false;

    for (ngx_uint_t i = 0; i < all->zones.nelts; i++) {
        found |= zones[i]->remote;
    }
    for (ngx_uint_t i = 0; i < all->files.nelts; i++) {
        found |= files[i]->remote;
    }
    return found;
}

ngx_int_t
ngx_http_spile_open_queue(ngx_cycle_t *cycle)
{
    ngx_http_spile_main_conf_t *all =
        ngx_http_cycle_get_module_main_conf(cycle, ngx_http_spile_module);
    int fd;

    if (all == NULL || ngx_process == NGX_PROCESS_HELPER || !has_remote_store(all)) {
        return NGX_OK;
    }
    // nginx closes a connection's descriptor, so it gets a copy.
    if (spile_queue_new(&ngx_http_spile_queue) != SPILE_OK
        || spile_queue_fd(ngx_http_spile_queue, &fd) != SPILE_OK
        || (fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) == -1)
    {
        ngx_log_error(NGX_LOG_EMERG, cycle->log, ngx_errno, "spile: cannot make a queue for Redis");
        return NGX_ERROR;
    }
    queue_connection = ngx_get_connection(fd, cycle->log);
    if (queue_connection == NULL) {
        return NGX_ERROR;
    }
    queue_connection->read->handler = collect_answers;
    queue_connection->read->log = queue_connection->write->log = cycle->log;
    return ngx_handle_read_event(queue_connection->read, 0);
}

void
ngx_http_spile_close_queue(ngx_cycle_t *cycle)
{
    if (queue_connection != NULL) {
        ngx_close_connection(queue_connection);
        spile_queue_free(ngx_http_spile_queue);
    }
}

static void
disarm(ngx_event_t *wake)
{
    if (wake->timer_set) {
        ngx_del_timer(wake);
    }
    if (wake->posted) {
        ngx_delete_posted_event(wake);
    }
}

// Runs when the request ends, as when its client leaves. What it took stays taken.
static void
abandon(void *data)
{
    ngx_http_spile_ctx_t *ctx = data;

    if (ctx->wake != NULL) {
        disarm(ctx->wake);
    }
    if (ctx->pending != NULL) {
        spile_pending_cancel(ctx->pending);
        ctx->pending = NULL;
    }
}

static void
stay_paused(ngx_http_request_t *r)
{
    if (ngx_handle_write_event(r->connection->write, 0) != NGX_OK) {
        ngx_http_finalize_request(r, NGX_HTTP_INTERNAL_SERVER_ERROR);
    }
}

static void
resume(ngx_event_t *wake)
{
    ngx_http_spile_ctx_t *ctx = wake->data;
    ngx_http_request_t *r = ctx->request;
    ngx_connection_t *c = r->connection;

    // With post_action, a request whose client has left lives on at another location.
    if (r->write_event_handler != stay_paused) {
        abandon(ctx);
        return;
    }
    if (wake->timedout && ctx->pending != NULL) {
        wake->timedout = 0;
        ngx_add_timer(wake, KEEP_WORKER_MS);
        return;
    }
    disarm(wake);
    ngx_http_set_log_request(c->log, r);

    if (ngx_handle_read_event(c->read, 0) != NGX_OK) {
        ngx_http_finalize_request(r, NGX_HTTP_INTERNAL_SERVER_ERROR);
    } else {
        ctx->woken = 1;
        r->read_event_handler = ngx_http_block_reading;
        r->write_event_handler = ngx_http_core_run_phases;
        ngx_http_core_run_phases(r);
    }
    ngx_http_run_posted_requests(c);
}

// The timer is the module's own, since a connection's write timer is shared by its subrequests.
static ngx_int_t
prepare_wake(ngx_http_spile_ctx_t *ctx)
{
    ngx_http_request_t *r = ctx->request;

    if (ctx->wake != NULL) {
        return NGX_OK;
    }
    ngx_http_cleanup_t *cleanup = ngx_http_cleanup_add(r, 0);
    ctx->wake = ngx_pcalloc(r->pool, sizeof *ctx->wake);
    if (cleanup == NULL || ctx->wake == NULL) {
        return NGX_ERROR;
    }
    cleanup->handler = abandon;
    cleanup->data = ctx;
    ctx->wake->handler = resume;
    ctx->wake->data = ctx;
    ctx->wake->log = r->connection->log;
    return NGX_OK;
}

// Returns what the phase handler should. It will run again with `ctx->woken` set.
ngx_int_t
ngx_http_spile_delay(ngx_http_spile_ctx_t *ctx, ngx_msec_t delay)
{
    ngx_http_request_t *r = ctx->request;
    ngx_event_t *reading = r->connection->read;

    if (prepare_wake(ctx) != NGX_OK
        || (!reading->ready && ngx_handle_read_event(reading, 0) != NGX_OK))
    {
        abandon(ctx);
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }
    // The client may have left already, and no new event would say so.
    if (reading->ready) {
        ngx_post_event(reading, &ngx_posted_events);
    }
    r->read_event_handler = ngx_http_test_reading;
    r->write_event_handler = stay_paused;
    ngx_add_timer(ctx->wake, delay);
    return NGX_AGAIN;
}

ngx_int_t
ngx_http_spile_await_store(ngx_http_spile_ctx_t *ctx)
{
    return ngx_http_spile_delay(ctx, KEEP_WORKER_MS);
}
