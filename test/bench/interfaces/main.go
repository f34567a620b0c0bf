// Interfaces times Souk's routes, pages, MCP tools, commands and jobs through the real
// binary, on a small database and on a large one, to show what grows with it.
//
// It also counts the pages that Postgres touches, which a busy machine does not change.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/souk402/souk/test/harness"
)

const (
	// A case runs this often, or for this long if that is less.
	runs, caseBudget = 15, 300 * time.Millisecond

	quickLedgers, realLedgers = 200 * time.Millisecond, 5 * time.Second
	idleWindow                = 10 * time.Second
)

// A timing is one case. Each run returns the time that counts, and panics on a wrong answer.
type timing struct {
	name string
	run  func() time.Duration
	// prepare, if set, makes work that one run uses up. What it costs is not counted.
	prepare func()
}

// A result is a case's median time, and what Postgres did in all its runs.
type result struct {
	name       string
	took       time.Duration
	runs       int
	statements []statement
}

func main() {
	small, large := size{settlements: 1000, listings: 100, versions: 10}, size{}
	flag.IntVar(&large.settlements, "settlements", 1_000_000, "past settlements in the large database")
	flag.IntVar(&large.listings, "listings", 100_000, "its listings")
	flag.IntVar(&large.versions, "versions", 10_000, "versions in its longest history")
	only := flag.String("only", "", "run only the cases that match this regular expression")
	plans := flag.String("plans", "", "write the plans of the large database's statements that take over 2 ms to this `file`, which slows every statement")
	flag.Parse()
	ctx, wanted := context.Background(), regexp.MustCompile(*only)
	harness.Binary()

	db := openDatabase(ctx, small, false)
	before := func() []result {
		defer db.Close()
		return measure(db, wanted)
	}()
	db = openDatabase(ctx, large, *plans != "")
	defer db.Close()
	after := measure(db, wanted)

	fmt.Printf("Small is %+v, and large %+v.\n", small, large)
	harness.Table("Interface", "Small", "Large", "Ratio", "Pages, small", "Pages, large")
	for i, s := range before {
		l := after[i]
		harness.Row("`"+s.name+"`", s.took, l.took, harness.Ratio(l.took, s.took), pages(s.statements)/s.runs, pages(l.statements)/l.runs)
	}
	printHeaviest(after)
	if wanted.MatchString("idle") {
		printIdle(db)
	}
	if *plans != "" {
		harness.Check(os.WriteFile(*plans, db.plans(), 0o600))
	}
}

func measure(db *database, wanted *regexp.Regexp) []result {
	r := newRig(db, quickLedgers)
	defer r.close()
	results := []result{{"souk serve, until it is ready", r.startUp, 1, db.takeStatements()}}
	r.openShop()
	cases := slices.Concat(r.service(), r.payments(), r.catalog(), r.history(), r.pages(), r.tools(), r.jobs(), r.commands(), r.lastCommands())
	names := []string{results[0].name}
	for _, c := range cases {
		names = append(names, c.name)
	}
	harness.RequireTimings("interfaces", names)
	if missing := harness.Untimed(r.toolNames(), names); len(missing) > 0 {
		panic(fmt.Sprint("no case times ", missing))
	}

	for _, c := range cases {
		if !wanted.MatchString(c.name) {
			continue
		}
		most := runs
		if c.prepare != nil {
			c.prepare()
			most = 1
		}
		db.takeStatements()
		var times harness.Times
		for began := time.Now(); len(times) < most && time.Since(began) < caseBudget; {
			times = append(times, c.run())
		}
		results = append(results, result{c.name, times.Median(), len(times), db.takeStatements()})
	}
	return results
}

// printHeaviest lists the statements that touch the most pages a call, each with the case where it did.
func printHeaviest(results []result) {
	type sighting struct {
		statement
		in string
	}
	worst := map[string]sighting{}
	for _, r := range results {
		for _, s := range r.statements {
			if seen, ok := worst[s.Text]; !ok || s.pagesPerCall() > seen.pagesPerCall() {
				worst[s.Text] = sighting{s, r.name}
			}
		}
	}
	harness.Table("Statement, on the large database", "During", "Pages a call", "Rows a call", "Time a call")
	heaviest := slices.SortedFunc(maps.Values(worst), func(a, b sighting) int { return cmp.Compare(b.pagesPerCall(), a.pagesPerCall()) })
	for _, s := range heaviest[:min(25, len(heaviest))] {
		harness.Row("`"+s.Text+"`", "`"+s.in+"`", s.pagesPerCall(), s.Rows/s.Calls, s.Took/time.Duration(s.Calls))
	}
}

// printIdle reports what a replica with every role costs while nobody calls it.
func printIdle(db *database) {
	r := newRig(db, realLedgers)
	defer r.close()
	usage := func() harness.Usage {
		return harness.Usage{Own: harness.UsageOf(r.souk.PID()).Own, Postgres: harness.UsageOf(os.Getpid()).Postgres}
	}
	time.Sleep(time.Second) // for the jobs that run at the start
	db.takeStatements()
	before := usage()
	time.Sleep(idleWindow)
	used, statements := usage().Since(before), db.takeStatements()
	fmt.Printf("\nIdle on the large database, Souk uses %.1f%% of a core and %d MB, and Postgres %.1f%%.\n",
		100*harness.Ratio(used.Own.CPU, idleWindow), used.Own.Memory/1e6, 100*harness.Ratio(used.Postgres.CPU, idleWindow))
	harness.Table("Statement, while idle", "Calls a second", "Pages a call")
	slices.SortFunc(statements, func(a, b statement) int { return b.Calls - a.Calls })
	for _, s := range statements[:min(8, len(statements))] {
		harness.Row("`"+s.Text+"`", float64(s.Calls)/idleWindow.Seconds(), s.pagesPerCall())
	}
}
