package main

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/souk402/souk/test/harness"
)

// command is a case named after its command line, in which each run has a new NAME, and a new TOOL with its DEMAND.
func (r *rig) command(line string) timing {
	return timing{name: "souk " + line, run: func() time.Duration {
		filled := strings.ReplaceAll(r.fill(line), "NAME", strings.ToLower(rand.Text()))
		if strings.Contains(line, "TOOL") {
			id, demand := r.newTool()
			file := filepath.Join(r.db.Dir, "demand.json")
			harness.Check(os.WriteFile(file, demand, 0o600))
			filled = strings.NewReplacer("TOOL", id.String(), "DEMAND", file).Replace(filled)
		}
		return harness.Timed(func() { harness.Run(r.env, strings.Fields(filled)...) })
	}}
}

// once is a command that cannot be repeated, to be run after these others.
func (r *rig) once(line string, first ...string) timing {
	t := r.command(line)
	t.prepare = func() {
		for _, other := range first {
			r.command(other).run()
		}
	}
	return t
}

func (r *rig) commands() []timing {
	return []timing{
		r.command("--help"),
		r.command("migrate"),
		r.command("doctor"),
		r.command("keys list"),
		r.command("keys create NAME"),
		r.once("keys revoke old", "keys create old"),
		r.command("log export-key"),
		r.command("search weather forecast"),
		r.command("check SHOP/weather"),
		r.command("check --local SHOP/weather"),
		r.command("pay SHOP/weather"),
		r.command("audit OWN"),
		r.command("audit LONG"),
		r.command("audit --all"),
		r.command("withdraw TOOL"),
		r.command("describe TOOL DEMAND"),
		r.command("block TOOL"),
		r.once("block shop3.example.com"),
		r.once("block --lift unlisted.example.com", "block unlisted.example.com"),
		r.command("block"),
		r.command("channels show"),
		r.once("channels grow 260"),
		r.once("channels close --keep 256"),
		{name: "souk sandbox, until it is ready", run: func() time.Duration {
			port, began := harness.FreePort(), time.Now()
			server := harness.Must(harness.StartServer(harness.Souk(nil, "sandbox", "--listen", "127.0.0.1:"+port), port, "/stats"))
			defer server.Stop()
			return time.Since(began)
		}},
		{name: "souk dev --exit --ledger-time=200ms", run: func() time.Duration {
			return harness.Timed(func() { harness.Run(harness.Env{"PORT": harness.FreePort()}, "dev", "--exit", "--ledger-time=200ms") })
		}},
	}
}

// lastCommands spoil the rig for any other case.
func (r *rig) lastCommands() []timing {
	afterStop := func(line string) timing {
		t := r.command(line)
		t.prepare = r.souk.Stop
		return t
	}
	return []timing{
		r.once("block BUSY"),
		afterStop("doctor --after-restore"),
		afterStop("log replace-key"),
	}
}
