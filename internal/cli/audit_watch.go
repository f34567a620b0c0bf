package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/audit"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
)

// watch runs until it is interrupted, the history fails to verify, or --fail-on applies.
func (c *Audit) watch(ctx context.Context, config audit.Config, dir string) error {
	subjects, err := audit.ParseSubjects(c.Subjects)
	if err != nil {
		return setting.Error{Err: err}
	}
	if c.Compare != "" || c.All && len(c.Subjects) > 0 {
		return setting.Error{Err: errors.New("--watch takes listings, accounts and hosts, or --all, and does not go with --compare")}
	}
	file, lastAudit := audit.WatchFile(dir, c.URL, subjects), config.State
	if config.State, err = audit.LoadState(file); err != nil {
		return err
	} else if config.State.Key == "" {
		config.State = lastAudit.ForWatcher()
	}
	watcher, status := audit.NewWatcher(config, subjects), ""
	// Standard output has only changes. This says when the service goes away and when it is back.
	say := func(now string) {
		if now != status {
			status = now
			tell(status)
		}
	}
	for ctx.Err() == nil {
		report, changes, idle, err := watcher.Poll(ctx)
		if err == nil && !idle {
			if err := c.deliver(report, changes, config.State, file); err != nil {
				return err
			}
		}
		if err == nil {
			say("Watching the log.")
		} else if ctx.Err() == nil {
			say("Trying again: " + err.Error())
		}
		if err != nil || !config.State.IsBehind() {
			_ = retry.Sleep(ctx, audit.WatchInterval) // The loop ends with ctx.
		}
	}
	return nil
}

// deliver prints the changes before it saves its place. A crash between the two repeats them, and never loses one.
func (c *Audit) deliver(report *audit.Report, changes []audit.Change, state *audit.State, file string) error {
	lines := []fmt.Stringer{report}
	if report.Passed {
		lines = nil
		for _, change := range changes {
			lines = append(lines, change)
		}
	}
	for _, line := range lines {
		text := line.String()
		if c.JSON {
			data, err := json.Marshal(line)
			if err != nil {
				return err
			}
			text = terminal.JSON(data)
		}
		if _, err := fmt.Println(text); err != nil {
			return err
		}
	}
	if err := c.remember(report, state, file); err != nil {
		return err
	}
	if slices.ContainsFunc(changes, func(change audit.Change) bool { return change.AffectsAny(c.FailOn) }) {
		return errChanged
	}
	return nil
}
