package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/test/bench/express"
	"github.com/souk402/souk/test/harness"
)

// A load is many requests to create a job, each with an input of its own.
type load struct {
	name             string
	service          string // the gateway's; the middleware checks no input and has one route
	count, clients   int
	ticketed, paying bool
	target           string // the measure that should be at most half of the middleware's, if any
}

func (s *shop) compare(peer *harness.Server) {
	var targets []func()
	harness.Table("Load", "Measure", "souk gateway", "@x402/express", "Ratio")
	for _, l := range []load{
		{name: "402", service: plain, count: *unpaid, clients: 16, target: "CPU"},
		{name: "402 with a job id", service: plain, count: *unpaid, clients: 16, ticketed: true},
		{name: "402 with $ref, pattern and uniqueItems", service: strict, count: *unpaid, clients: 16},
		{name: "Paid job, 16 at once", service: plain, count: *paid, clients: 16, paying: true, target: "median"},
		{name: "Paid job, one at a time", service: plain, count: *paid / 4, clients: 1, paying: true},
		{name: "Paid job with a job id, one at a time", service: plain, count: *paid / 4, clients: 1, ticketed: true, paying: true},
		{name: "Job paid upfront, one at a time", service: upfront, count: *paid / 4, clients: 1, paying: true},
	} {
		sent := express.Load{Name: l.name, Count: l.count, Clients: l.clients, Request: l.request}
		if l.paying {
			sent.Expiry = s.expiry
		}
		ratios := sent.Compare(express.Route{URL: jobsURL(s.URL, l.service), CPU: s.cpu}, peer)
		if l.target != "" {
			targets = append(targets, func() { harness.AtMost(l.name+", "+l.target+", against @x402/express", ratios[l.target], 0.5) })
		}
	}
	for _, report := range targets {
		report()
	}
	fmt.Printf("\nThe gateway's CPU includes its Postgres. Memory afterwards: %d MB and %d MB of Postgres, beside %d MB.\n",
		harness.UsageOf(s.PID()).Own.Memory>>20, harness.UsageOf(os.Getpid()).Postgres.Memory>>20, harness.UsageOf(peer.PID()).Own.Memory>>20)
}

func (s *shop) cpu() time.Duration {
	return harness.UsageOf(s.PID()).CPU() + harness.UsageOf(os.Getpid()).Postgres.CPU
}

func jobsURL(origin, service string) string { return origin + "/services/" + service + "/jobs" }

func (s *shop) expiry() uint32 { return s.network.Latest().Sequence + 12 }

func (l load) request(url string) buyer.Request {
	if l.ticketed {
		return newJob(url, jobapi.NewTicket())
	}
	return newJob(url, jobapi.Ticket{})
}

func newJob(url string, ticket jobapi.Ticket) buyer.Request {
	return jobclient.CreateJob(url, ticket, fmt.Appendf(nil, `{"text":"Hello, %d."}`, rand.Int()))
}
