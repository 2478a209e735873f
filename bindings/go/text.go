package spile

// #include <spile.h>
import "C"

import (
	"fmt"
	"runtime"
	"strings"
	"unsafe"
)

// chars lends the bytes of text, which have no NUL after them, to one C call.
func chars(text string) *C.char {
	return (*C.char)(unsafe.Pointer(unsafe.StringData(text)))
}

// address is a handle as hot.h takes it. C's memory never moves.
func address(handle unsafe.Pointer) C.uintptr_t {
	return C.uintptr_t(uintptr(handle))
}

// first lends a slice's elements to one C call.
func first[T any](elements []T) *T {
	return unsafe.SliceData(elements)
}

// bytesOf lends a buffer to one C call.
func bytesOf(buffer []byte) *C.char {
	return (*C.char)(unsafe.Pointer(unsafe.SliceData(buffer)))
}

// cStrings makes NUL-terminated strings that a struct may carry into C. Unpin releases them.
type cStrings struct {
	runtime.Pinner
	// err is set by a string that C would read cut short.
	err error
}

// add gives NULL for the empty string. The error omits the text, which may hold a password.
func (s *cStrings) add(field, text string) *C.char {
	if strings.ContainsRune(text, 0) {
		s.err = fmt.Errorf("%w: %s holds a NUL byte", ErrArgument, field)
	}
	if text == "" {
		return nil
	}
	terminated := bytesOf(append([]byte(text), 0))
	s.Pin(terminated)
	return terminated
}
