//go:build !linux

package postgres

import "syscall"

// limitSilence leaves the system's own limit in place.
func limitSilence(string, string, syscall.RawConn) error { return nil }
