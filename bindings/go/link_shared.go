//go:build spile_shared

package spile

// #cgo pkg-config: spile
import "C"
