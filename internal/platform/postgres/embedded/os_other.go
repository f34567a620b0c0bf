//go:build !linux

package embedded

import "syscall"

// stopWithParent has no equivalent here: the next start stops a server that outlived Souk.
func stopWithParent(*syscall.SysProcAttr) {}
