// An HTTP server on libevent that is limited by a policy file, which it watches for changes.
//
//     cc server.c $(pkg-config --cflags --libs spile libevent) -o server
//     ./server spile.toml 8080
//
// It listens on the loopback address, on any free port if given 0, and never blocks, whatever the
// policy's store is.

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <signal.h>
#include <spile.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HEADERS = 100, MAX_BYTES = 65536, TAGS_AT_ONCE = 64 };

static spile_policy *policy;
static spile_queue *queue;

// A request that waits for Redis. Its address is its tag in the queue.
struct waiting {
    struct evhttp_request *http;
    spile_pending *pending;
};

static spile_bytes bytes(const char *text) {
    return (spile_bytes){text, strlen(text)};
}

static void reply(struct evhttp_request *http, const spile_verdict *verdict) {
    spile_error warning;
    while (verdict->has_warning && spile_policy_take_warning(policy, &warning)) {
        fprintf(stderr, "%s\n", warning.message);
    }
    for (int i = 0; i < verdict->header_count; i++) {
        evhttp_add_header(evhttp_request_get_output_headers(http),
                          verdict->text + verdict->headers[i].name.offset,
                          verdict->text + verdict->headers[i].value.offset);
    }
    // libevent would send a body even in answer to HEAD.
    if (evhttp_request_get_command(http) != EVHTTP_REQ_HEAD) {
        spile_bytes denial = {verdict->text + verdict->body.offset, verdict->body.len};
        spile_bytes body = verdict->allowed ? bytes("Hello\n") : denial;
        evbuffer_add(evhttp_request_get_output_buffer(http), body.data, body.len);
    }
    evhttp_send_reply(http, verdict->status, nullptr, nullptr);
}

// The methods that libevent accepts by default.
static const char *method_of(const struct evhttp_request *http) {
    switch (evhttp_request_get_command(http)) {
    case EVHTTP_REQ_POST: return "POST";
    case EVHTTP_REQ_HEAD: return "HEAD";
    case EVHTTP_REQ_PUT: return "PUT";
    case EVHTTP_REQ_DELETE: return "DELETE";
    default: return "GET";
    }
}

static void on_request(struct evhttp_request *http, void *unused) {
    (void)unused;
    char *peer;
    ev_uint16_t port;
    evhttp_connection_get_peer(evhttp_request_get_connection(http), &peer, &port);
    spile_header headers[MAX_HEADERS];
    spile_request request = {
        .method = bytes(method_of(http)),
        .path = bytes(evhttp_request_get_uri(http)),
        .peer = bytes(peer),
        .headers = headers,
    };
    struct evkeyval *line = evhttp_request_get_input_headers(http)->tqh_first;
    for (; line && request.header_count < MAX_HEADERS; line = line->next.tqe_next) {
        headers[request.header_count++] = (spile_header){bytes(line->key), bytes(line->value)};
    }
    // Leaving headers out would let a client choose which of them count.
    struct waiting *waiting = line ? nullptr : malloc(sizeof *waiting);
    if (!waiting) {
        evhttp_send_error(http, line ? 431 : 500, nullptr);
        return;
    }

    // A call that fails leaves a 500 in the verdict, so its status needs no branch of its own.
    spile_verdict verdict;
    waiting->http = http;
    spile_policy_start(policy, queue, (uintptr_t)waiting, &request, &verdict, &waiting->pending);
    if (!waiting->pending) {
        reply(http, &verdict);
        free(waiting);
    }
}

// The event is level-triggered, so it comes again if more tags are ready.
static void on_answers(evutil_socket_t fd, short events, void *unused) {
    (void)fd, (void)events, (void)unused;
    uint64_t tags[TAGS_AT_ONCE];
    size_t count = spile_queue_ready(queue, tags, TAGS_AT_ONCE);
    for (size_t i = 0; i < count; i++) {
        struct waiting *waiting = (struct waiting *)(uintptr_t)tags[i];
        spile_verdict verdict;
        spile_policy_finish(policy, waiting->pending, &verdict);
        reply(waiting->http, &verdict);
        free(waiting);
    }
}

static int fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    return 1;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        return fail("usage: server POLICY PORT");
    }
    spile_policy_options options = {.size = sizeof options, .watch = true};
    spile_error error;
    // This server authenticates nobody, so it refuses a policy that is keyed by user.
    if (spile_policy_load(argv[1], &options, &policy, &error) != SPILE_OK ||
        spile_policy_restrict(policy, SPILE_RESTRICT_NO_USER, &error) != SPILE_OK) {
        return fail(error.message);
    }
    int fd;
    if (spile_queue_new(&queue) != SPILE_OK || spile_queue_fd(queue, &fd) != SPILE_OK) {
        return fail("cannot make a queue");
    }

    signal(SIGPIPE, SIG_IGN);
    struct event_base *loop = event_base_new();
    event_add(event_new(loop, fd, EV_READ | EV_PERSIST, on_answers, nullptr), nullptr);
    struct evhttp *server = evhttp_new(loop);
    evhttp_set_gencb(server, on_request, nullptr);
    evhttp_set_max_headers_size(server, MAX_BYTES);
    evhttp_set_max_body_size(server, MAX_BYTES);
    struct evhttp_bound_socket *bound =
        evhttp_bind_socket_with_handle(server, "127.0.0.1", (ev_uint16_t)atoi(argv[2]));
    struct sockaddr_in address;
    socklen_t len = sizeof address;
    if (!bound || getsockname(evhttp_bound_socket_get_fd(bound), (void *)&address, &len) != 0) {
        return fail("cannot listen on that port");
    }
    printf("Listening on http://127.0.0.1:%d/\n", ntohs(address.sin_port));
    fflush(stdout);
    return event_base_dispatch(loop);
}
