package spile

// #include <spile.h>
import "C"

import (
	"errors"
	"fmt"
)

// Every error of this package is a context's error or matches one of these under [errors.Is]. A
// denial is an answer, so only Wait reports one as an error.
var (
	// ErrClosed is a call after Close.
	ErrClosed = errors.New("spile: closed")
	// ErrArgument is an option or argument that is out of range.
	ErrArgument = errors.New("spile: invalid argument")
	// ErrLimit is a rate or burst that is unreadable or out of range.
	ErrLimit = errors.New("spile: invalid limit")
	// ErrKeyTooLong is a key of more than MaxKeyLen bytes.
	ErrKeyTooLong = fmt.Errorf("spile: the key is longer than %d bytes", MaxKeyLen)
	// ErrStore is a store that cannot be opened, or has failed.
	ErrStore = errors.New("spile: store error")
	// ErrPolicy is a policy that is unreadable, contradicts itself, or needs what it is not given.
	ErrPolicy = errors.New("spile: invalid policy")
	// ErrLimited is a Wait whose tokens cannot be had before its context's deadline.
	ErrLimited = errors.New("spile: the tokens cannot be had in time")
	// ErrExceedsBurst is a Wait for more tokens than the bucket can hold.
	ErrExceedsBurst = errors.New("spile: the cost exceeds the burst")
	// ErrInternal is a fault in spile itself.
	ErrInternal = errors.New("spile: internal error")
)

// errStale is a request that was gathered for a policy that has since been reloaded.
var errStale = fmt.Errorf("%w: since a reload, it needs other parts of the request", ErrPolicy)

// errorOf is nil for SPILE_OK.
func errorOf(status C.spile_status) error {
	if status == C.SPILE_OK {
		return nil
	}
	return sentinelOf(status)
}

func sentinelOf(status C.spile_status) error {
	switch status {
	case C.SPILE_ERROR_NULL, C.SPILE_ERROR_ARGUMENT:
		return ErrArgument
	case C.SPILE_ERROR_LIMIT:
		return ErrLimit
	case C.SPILE_ERROR_KEY_TOO_LONG:
		return ErrKeyTooLong
	case C.SPILE_ERROR_STORE:
		return ErrStore
	case C.SPILE_ERROR_POLICY:
		return ErrPolicy
	case C.SPILE_ERROR_STALE:
		return errStale
	default:
		return ErrInternal
	}
}

// explained is errorOf with the message that the call wrote.
func explained(status C.spile_status, cause *C.spile_error) error {
	if status == C.SPILE_OK {
		return nil
	}
	return fmt.Errorf("%w: %s", sentinelOf(status), C.GoString(&cause.message[0]))
}

// notNegative guards a conversion to one of C's unsigned types.
func notNegative[T ~int | ~int64](name string, value T) error {
	if value < 0 {
		return fmt.Errorf("%w: %s is %v, and cannot be negative", ErrArgument, name, value)
	}
	return nil
}
