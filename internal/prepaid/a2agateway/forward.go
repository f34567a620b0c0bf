package a2agateway

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"net/http/httputil"
	"slices"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/jsonrpc"
)

const (
	// headerCaller tells the agent who is paying.
	headerCaller = "X-Payment-Caller"
	// workTime is the longest life of a token. No work that takes longer can be paid for.
	workTime = time.Hour
)

// forward passes a call to the agent, and reads its response to learn whether the agent delivered.
func (g *Gateway) forward(c *gin.Context, body []byte, paid served) {
	ctx, cancel := context.WithTimeout(c.Request.Context(), workTime)
	defer cancel()
	_ = http.NewResponseController(c.Writer).SetWriteDeadline(time.Now().Add(workTime)) // It fails only if there is no deadline to extend.

	var outcome a2a.Outcome
	var lastIDs [][]byte
	// It is deferred because the proxy panics when a stream breaks.
	defer jobs.Finish(ctx, "a2a_record", func(ctx context.Context) error { return g.record(ctx, paid, outcome) })
	// An answer that cannot be read is not visited, so the caller still owes for the work.
	visit := func(response jsonrpc.Response) {
		next := a2a.OutcomeOf(response)
		if paid.Token != "" && outcome.TaskID == "" {
			// The caller has not seen these ids yet, so it cannot come back before they are stored.
			ids := findReferences(response.Result, "").contexts
			if next.TaskID != "" {
				ids = append(ids, digest(next.TaskID))
			}
			// A stream repeats them in every event, and each would wait out a database that is down.
			if !slices.EqualFunc(ids, lastIDs, bytes.Equal) {
				lastIDs = ids
				jobs.Finish(ctx, "a2a_record", func(ctx context.Context) error { return g.recordOwner(ctx, paid, ids) })
			}
		}
		outcome.Progress, outcome.TaskID = next.Progress, cmp.Or(next.TaskID, outcome.TaskID)
		if response.Failed() && paid.Token == "" {
			outcome.Progress = a2a.Working // The follow-up failed, not the task.
		}
	}

	proxy := httputil.ReverseProxy{
		Transport: g.http.Transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL, r.Out.Host = new(*g.Upstream), ""
			r.Out.Body, r.Out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			// An upgraded connection would carry calls past us, and a compressed answer could not be read.
			for _, name := range []string{a2a.HeaderToken, a2a.HeaderIssuer, headerCaller, "Connection", "Upgrade", "Accept-Encoding", "Content-Encoding"} {
				r.Out.Header.Del(name)
			}
			r.Out.Header.Set("Content-Type", "application/json")
			if paid.Caller != "" {
				r.Out.Header.Set(headerCaller, paid.Caller)
			}
		},
		ModifyResponse: func(resp *http.Response) error {
			if resp.StatusCode/100 != 2 {
				outcome.Progress = a2a.Undelivered
			} else {
				inspect(resp, visit)
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if c.Request.Context().Err() == nil { // A caller who hangs up still owes.
				outcome.Progress = a2a.Undelivered
			}
			jobs.Failed(ctx, "a2a_upstream", err)
			httpapi.FailWithProblem(c, &httpapi.Error{Status: http.StatusBadGateway, Code: httpapi.CodeUnavailable, Reason: "The agent did not answer. Do not pay for this call."})
		},
	}
	proxy.ServeHTTP(c.Writer, c.Request.WithContext(ctx))
}
