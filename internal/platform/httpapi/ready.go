package httpapi

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/gin-gonic/gin"
)

const (
	// reportLifetime keeps a flood of probes from becoming a flood of checks.
	reportLifetime = 500 * time.Millisecond
	checkTimeout   = 2 * time.Second
)

// Status is the result of one readiness check. Detail is public: it holds no
// raw error, balance or URL.
type Status struct {
	OK     bool   `json:"ok"`
	Detail string `json:"detail,omitempty"`
}

// A Check says whether one dependency is fit to serve.
type Check func(context.Context) Status

// Report is the body of GET /ready.
type Report struct {
	Ready  bool              `json:"ready"`
	Checks map[string]Status `json:"checks"`
}

// Readiness answers GET /ready. The zero value has no checks.
type Readiness struct {
	mu      sync.Mutex
	checks  map[string]Check
	report  Report
	expires time.Time
}

// Add includes a check under a name.
func (r *Readiness) Add(name string, check Check) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.checks == nil {
		r.checks = map[string]Check{}
	}
	r.checks[name] = check
}

// Handle answers 200 when every check passes, and 503 otherwise.
func (r *Readiness) Handle(c *gin.Context) {
	report := r.Report(c.Request.Context())
	status := http.StatusOK
	if !report.Ready {
		status = http.StatusServiceUnavailable
	}
	JSON(c, status, report)
}

// Report runs the checks, unless it has just done so.
func (r *Readiness) Report(ctx context.Context) Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Now().Before(r.expires) {
		return r.report
	}
	// The report is shared, so one caller's disconnect must not cancel it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkTimeout)
	defer cancel()
	r.report = Report{Ready: true, Checks: make(map[string]Status, len(r.checks))}
	for name, check := range r.checks {
		status := check(ctx)
		r.report.Checks[name] = status
		r.report.Ready = r.report.Ready && status.OK
	}
	r.expires = time.Now().Add(reportLifetime)
	return r.report
}
