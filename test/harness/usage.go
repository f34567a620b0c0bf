package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// tick is the unit of CPU time in /proc.
const tick = 10 * time.Millisecond

// Cost is what some processes have used.
type Cost struct {
	CPU    time.Duration // user and system, since they started
	Memory int64         // bytes of proportional set size, so shared pages count once
}

// Usage is the cost of a process and its descendants, with Postgres's set apart.
type Usage struct {
	Own, Postgres Cost
}

// UsageOf measures a process and everything below it. It needs Linux.
func UsageOf(pid int) Usage {
	var usage Usage
	usage.add(strconv.Itoa(pid))
	return usage
}

// Since returns the CPU used after an earlier reading, with the memory in use now.
func (u Usage) Since(earlier Usage) Usage {
	u.Own.CPU -= earlier.Own.CPU
	u.Postgres.CPU -= earlier.Postgres.CPU
	return u
}

// Per shares the CPU among so many requests.
func (u Usage) Per(requests int) Usage {
	u.Own.CPU /= time.Duration(requests)
	u.Postgres.CPU /= time.Duration(requests)
	return u
}

// CPU counts every process, Postgres included.
func (u Usage) CPU() time.Duration { return u.Own.CPU + u.Postgres.CPU }

func (u *Usage) add(pid string) {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	if err != nil {
		return // It has ended, and its parent's count includes it.
	}
	end := strings.LastIndexByte(string(stat), ')')
	cost := &u.Own
	if strings.HasSuffix(string(stat[:end]), "(postgres") {
		cost = &u.Postgres
	}
	// User and system time, of the process and of the children it has reaped.
	for _, field := range strings.Fields(string(stat[end+1:]))[11:15] {
		ticks, _ := strconv.Atoi(field)
		cost.CPU += time.Duration(ticks) * tick
	}
	rollup, _ := os.ReadFile("/proc/" + pid + "/smaps_rollup")
	var kilobytes int64
	_, rest, _ := strings.Cut(string(rollup), "\nPss:")
	_, _ = fmt.Sscan(rest, &kilobytes)
	cost.Memory += kilobytes << 10

	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			u.add(child)
		}
	}
}

// PeakMemory returns the most bytes that a process has ever had resident. It needs Linux.
func PeakMemory(pid int) int64 {
	var kilobytes int64
	_, rest, _ := strings.Cut(string(Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))), "\nVmHWM:")
	Must(fmt.Sscan(rest, &kilobytes))
	return kilobytes << 10
}
