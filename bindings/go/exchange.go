package spile

/*
#cgo noescape decide_packed
#cgo nocallback decide_packed
#cgo noescape spile_policy_start_packed
#cgo nocallback spile_policy_start_packed
#include <spile.h>

// cgo searches the heap to check a void pointer, and has no need to for a char pointer.
static inline spile_status decide_packed(const spile_policy *policy, const char *request,
                                         size_t request_len, spile_verdict *verdict) {
  return spile_policy_decide_packed(policy, request, request_len, verdict);
}
*/
import "C"

import (
	"context"
	"net/http"
	"sync"
	"unsafe"
)

// An exchange is room for one request and its verdict. It is reused, and remembers the text of its
// last verdict, nearly all of which the next one repeats.
type exchange struct {
	packer
	verdict C.spile_verdict
	headers [C.SPILE_MAX_RESPONSE_HEADERS]struct{ name, canonical, value string }
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

// release keeps one huge request from tying up its memory for good.
func (x *exchange) release() {
	if cap(x.packed) > 64<<10 {
		x.packer = packer{}
	}
	exchanges.Put(x)
}

// decide fills in the verdict for the request that is packed.
func (p *Policy) decide(ctx context.Context, x *exchange) error {
	if p.limiter.queue != nil {
		return p.decideRemotely(ctx, x)
	}
	entered := p.limiter.gate.enter()
	if entered == nil {
		return ErrClosed
	}
	status := C.decide_packed(p.handle, bytesOf(x.packed), C.size_t(len(x.packed)), &x.verdict)
	entered.leave()
	return errorOf(status)
}

func (p *Policy) decideRemotely(ctx context.Context, x *exchange) error {
	queue := p.limiter.queue
	start := func(tag C.uint64_t) (pending *C.spile_pending, status C.spile_status) {
		status = C.spile_policy_start_packed(p.handle, queue.handle, tag,
			unsafe.Pointer(bytesOf(x.packed)), C.size_t(len(x.packed)), &x.verdict, &pending)
		return pending, status
	}
	finish := func(pending *C.spile_pending) C.spile_status {
		return C.spile_policy_finish(p.handle, pending, &x.verdict)
	}
	return p.limiter.gate.do(func() error { return queue.call(ctx, start, finish) })
}

// text is a part of the verdict, until the exchange is used again.
func (x *exchange) text(span C.spile_span) []byte {
	all := (*[C.SPILE_VERDICT_TEXT_SIZE]byte)(unsafe.Pointer(&x.verdict.text))
	return all[span.offset:][:span.len]
}

// setHeaders puts the verdict's headers in header, which may keep and change them.
func (x *exchange) setHeaders(header http.Header) {
	values := make([]string, x.verdict.header_count)
	for i := range values {
		last, spans := &x.headers[i], &x.verdict.headers[i]
		if name := x.text(spans.name); last.name != string(name) {
			last.name = string(name)
			last.canonical = http.CanonicalHeaderKey(last.name)
		}
		if value := x.text(spans.value); last.value != string(value) {
			last.value = string(value)
		}
		values[i] = last.value
		header[last.canonical] = values[i : i+1 : i+1]
	}
}
