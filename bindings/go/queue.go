package spile

/*
#cgo noescape spile_queue_ready
#cgo nocallback spile_queue_ready
#include <spile.h>
*/
import "C"

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A queue lets goroutines wait for a remote store without holding threads, as a blocked cgo call
// would. A call is started with a tag. One goroutine, parked in the runtime's network poller, hears
// which tags are ready and wakes their callers.
type queue struct {
	handle  *C.spile_queue
	bell    *os.File
	stopped chan struct{}
	lastTag atomic.Uint64

	mutex sync.Mutex
	// A tag can be ready before its caller waits, so whichever side comes first adds the signal.
	signals map[C.uint64_t]chan struct{}
}

func newQueue() (*queue, error) {
	var handle *C.spile_queue
	if err := errorOf(C.spile_queue_new(&handle)); err != nil {
		return nil, err
	}
	bell, err := bellOf(handle)
	if err != nil {
		C.spile_queue_free(handle)
		return nil, fmt.Errorf("%w: cannot poll for the store's answers: %w", ErrStore, err)
	}
	q := &queue{handle: handle, bell: bell, stopped: make(chan struct{}), signals: map[C.uint64_t]chan struct{}{}}
	go q.listen()
	return q, nil
}

// bellOf is a copy of the queue's descriptor, since a File closes its own.
func bellOf(handle *C.spile_queue) (*os.File, error) {
	var fd C.int
	if C.spile_queue_fd(handle, &fd) != C.SPILE_OK {
		return nil, syscall.EMFILE
	}
	copied, _, errno := syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_DUPFD_CLOEXEC, 0)
	if errno != 0 {
		return nil, errno
	}
	bell := os.NewFile(copied, "spile queue")
	// NewFile does not say when the poller refuses a descriptor, and this does.
	if err := bell.SetReadDeadline(time.Time{}); err != nil {
		bell.Close()
		return nil, err
	}
	return bell, nil
}

// listen runs until the bell is closed, which is the only way that its calls fail.
func (q *queue) listen() {
	defer close(q.stopped)
	if raw, err := q.bell.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) (done bool) {
			for q.wakeSome() {
			}
			return false
		})
	}
}

// wakeSome collects tags and signals them under one lock, so that a caller who has cancelled and
// then taken the lock knows that its tag will not turn up later.
func (q *queue) wakeSome() (more bool) {
	var tags [128]C.uint64_t
	q.mutex.Lock()
	defer q.mutex.Unlock()
	count := int(C.spile_queue_ready(q.handle, &tags[0], C.size_t(len(tags))))
	for _, tag := range tags[:count] {
		close(q.signalOf(tag))
	}
	return count == len(tags)
}

// signalOf needs the lock.
func (q *queue) signalOf(tag C.uint64_t) chan struct{} {
	signal := q.signals[tag]
	if signal == nil {
		signal = make(chan struct{})
		q.signals[tag] = signal
	}
	return signal
}

// A starter gives nil for a call that is done at once.
type starter func(tag C.uint64_t) (*C.spile_pending, C.spile_status)

// call starts a call and, unless that answers it, waits until it can be finished or ctx ends.
func (q *queue) call(ctx context.Context, start starter, finish func(*C.spile_pending) C.spile_status) error {
	tag := C.uint64_t(q.lastTag.Add(1))
	pending, status := start(tag)
	if pending == nil {
		return errorOf(status)
	}
	q.mutex.Lock()
	signal := q.signalOf(tag)
	q.mutex.Unlock()
	defer q.forget(tag)
	select {
	case <-signal:
		return errorOf(finish(pending))
	case <-ctx.Done():
		C.spile_pending_cancel(pending)
		return ctx.Err()
	}
}

func (q *queue) forget(tag C.uint64_t) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	delete(q.signals, tag)
}

// close is for when no call is left.
func (q *queue) close() {
	q.bell.Close()
	<-q.stopped
	C.spile_queue_free(q.handle)
}
