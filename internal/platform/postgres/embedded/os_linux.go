package embedded

import "syscall"

// stopWithParent asks the kernel for a clean shutdown should Souk be killed.
func stopWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGINT }
