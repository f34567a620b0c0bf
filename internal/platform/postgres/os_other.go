//go:build !linux

package postgres

import "syscall"

// stopWithParent has no equivalent here: the next start stops a server that outlived Souk.
func stopWithParent(*syscall.SysProcAttr) {}

// limitSilence leaves the system's own limit in place.
func limitSilence(string, string, syscall.RawConn) error { return nil }
