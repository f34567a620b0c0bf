// Prepaid measures billed calls a second, with many payers and one payee, beside pgbench's
// TPC-B-like transaction on the same durable Postgres in the same run. Then it times every
// prepaid route, command and job, on those tables and on ones with a million entries.
//
// Everything shares this machine: Postgres, the souk binary, the callers and the tool's server.
package main

import (
	"context"
	"flag"
)

var (
	only       = flag.String("only", "", "rates or interfaces; by default, both")
	payerCount = flag.Int("payers", 256, "accounts that pay")
	clients    = flag.Int("clients", 32, "calls in flight; also pgbench's clients and scale")
	rounds     = flag.Int("rounds", 3, "turns that each workload gets; the median is reported")
	seconds    = flag.Int("seconds", 2, "length of a turn")
	entries    = flag.Int("entries", 1_000_000, "entries in the large ledger; a multiple of 200,000. The small one has a thousandth")
)

func main() {
	flag.Parse()
	ctx := context.Background()
	r := new(rig)
	defer r.close()
	r.start(ctx)
	if *only != "interfaces" {
		r.compareRates(ctx)
	}
	if *only != "rates" {
		r.timeInterfaces(ctx)
	}
}
