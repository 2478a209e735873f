//go:build !spile_shared

package spile

// #cgo pkg-config: spile-static
import "C"
