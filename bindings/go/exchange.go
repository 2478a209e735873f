package spile

/*
#cgo noescape hot_decide
#cgo nocallback hot_decide
#cgo noescape spile_policy_start_packed
#cgo nocallback spile_policy_start_packed
#include "hot.h"
*/
import "C"

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"unsafe"
)

// An exchange is room for one request and its verdict. It is reused, and remembers the text of its
// last verdict, nearly all of which the next one repeats.
type exchange struct {
	packed  []byte
	verdict C.spile_verdict
	headers [C.SPILE_MAX_RESPONSE_HEADERS]responseHeader
	// afterFirst is the text that every header but the first was read from.
	afterFirst []byte
	blocks     blocks
}

type responseHeader struct{ name, canonical, value string }

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

// release keeps one huge request from tying up its memory for good.
func (x *exchange) release() {
	if cap(x.packed) > 64<<10 {
		x.packed = nil
	}
	exchanges.Put(x)
}

func (x *exchange) pack(request *Request, needs *needs) error {
	if request.Cost < 0 {
		return notNegative("the cost", request.Cost)
	}
	x.packed = pack(x.packed, request, needs)
	return nil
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
	status := C.hot_decide(address(unsafe.Pointer(p.handle)), bytesOf(x.packed), C.size_t(len(x.packed)), &x.verdict)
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
	headers := x.readHeaders()
	values := x.blocks.strings(len(headers))
	for i := range headers {
		values[i] = headers[i].value
		header[headers[i].canonical] = values[i : i+1 : i+1]
	}
}

func (x *exchange) readHeaders() []responseHeader {
	spans := x.verdict.headers[:x.verdict.header_count]
	changed := spans
	if len(spans) > 1 {
		// Most often only the first differs, which says what remains.
		start := spans[1].name.offset
		if rest := x.text(C.spile_span{start, x.verdict.headers_len - start}); string(rest) == string(x.afterFirst) {
			changed = spans[:1]
		} else {
			x.afterFirst = append(x.afterFirst[:0], rest...)
		}
	}
	for i, span := range changed {
		last := &x.headers[i]
		if name := x.text(span.name); last.name != string(name) {
			last.name = string(name)
			last.canonical = http.CanonicalHeaderKey(last.name)
		}
		if value := x.text(span.value); last.value != string(value) {
			last.value = x.blocks.text(value)
		}
	}
	return x.headers[:len(spans)]
}

// blocks make one allocation serve the header values of many responses. No part of a block is handed
// out twice.
type blocks struct {
	lists []string
	texts strings.Builder
}

func (b *blocks) strings(count int) []string {
	if len(b.lists) < count {
		// With the allocator's header, this many fill 4 KiB.
		b.lists = make([]string, 255)
	}
	taken := b.lists[:count]
	b.lists = b.lists[count:]
	return taken
}

func (b *blocks) text(bytes []byte) string {
	if b.texts.Cap()-b.texts.Len() < len(bytes) {
		b.texts.Reset()
		b.texts.Grow(1024)
	}
	start := b.texts.Len()
	b.texts.Write(bytes)
	return b.texts.String()[start:]
}
