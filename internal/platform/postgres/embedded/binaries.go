package embedded

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
)

const oldestMajor = 15

// installations are where packages put a server that is not on PATH.
var installations = []string{
	"/usr/lib/postgresql/*/bin/postgres",
	"/usr/pgsql-*/bin/postgres",
	"/usr/libexec/postgresql*/postgres",
	"/opt/homebrew/opt/postgresql*/bin/postgres",
	"/usr/local/opt/postgresql*/bin/postgres",
	"/Applications/Postgres.app/Contents/Versions/*/bin/postgres",
}

// findBinaries returns the folder of a server that can open data of this major
// version, or of the newest one when major is 0. It downloads one as a last resort.
func findBinaries(ctx context.Context, major int) (string, error) {
	var servers []string
	if server, err := exec.LookPath("postgres"); err == nil {
		servers = append(servers, server)
	}
	for _, pattern := range installations {
		matches, _ := filepath.Glob(pattern)
		servers = append(servers, matches...)
	}
	best, bestMajor := "", oldestMajor-1
	for _, server := range servers {
		if found := majorOf(ctx, server); found > bestMajor && (major == 0 || found == major) {
			best, bestMajor = server, found
		}
	}
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err() // An interrupted server looks like a missing one.
	case best != "":
		return filepath.Dir(best), nil
	case cmp.Or(major, downloadedMajor) != downloadedMajor:
		return "", fmt.Errorf("the data was written by Postgres %d, which is no longer installed", major)
	}
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	return download(ctx, builds, cache)
}

// majorOf returns 0 for a program that does not run.
func majorOf(ctx context.Context, server string) (major int) {
	output, _ := exec.CommandContext(ctx, server, "--version").Output()
	_, _ = fmt.Sscanf(string(output), "postgres (PostgreSQL) %d", &major)
	return major
}
