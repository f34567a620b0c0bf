package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/httpclient"
)

// An answer is a provider's response, with the job or the problem code in it, or the error that came instead.
type answer struct {
	buyer.Response // with status 0 if none came
	job            *jobapi.Job
	code           string
	err            error
	took           time.Duration
}

func (a answer) String() string {
	switch {
	case a.Status == 0:
		return fmt.Sprintf("no answer (%v)", a.err)
	case a.Status == http.StatusPaymentRequired:
		return fmt.Sprintf("402 %q", a.Refusal())
	case a.job != nil:
		return fmt.Sprintf("%d with a job that is %s", a.Status, a.job.Status)
	case a.code != "":
		return fmt.Sprintf("%d %s", a.Status, a.code)
	case a.OK():
		return fmt.Sprintf("%d (%v)", a.Status, a.err)
	}
	return fmt.Sprint(a.Status)
}

func (a answer) is(status int, code string) bool { return a.Status == status && a.code == code }

func (a answer) busy() bool {
	return a.Status == http.StatusTooManyRequests || a.Status == http.StatusServiceUnavailable
}

func (a answer) retryAfter() (time.Duration, bool) {
	return httpclient.RetryAfter(a.Header, time.Now())
}

func (r *run) send(ctx context.Context, request buyer.Request, payment *buyer.Payment) (a answer) {
	started := r.clock()
	response, err := r.Buyer.Send(ctx, request, payment)
	if err != nil {
		return answer{err: err}
	}
	a.Response, a.took = *response, r.clock().Sub(started)
	a.job, a.err = jobclient.ReadJob(response)
	if problem, ok := errors.AsType[*jobapi.Problem](a.err); ok {
		a.code = problem.Code
	}
	return a
}

// ask sends a request, retries it while the provider is busy, and checks any error response against [E1] and [E2].
func (r *run) ask(ctx context.Context, request buyer.Request, payment *buyer.Payment) answer {
	for deadline := time.Now().Add(r.Timeout); ; {
		a := r.send(ctx, request, payment)
		wait, hasRetryAfter := a.retryAfter()
		if wait = max(wait, time.Second); hasRetryAfter && (a.busy() || a.code == jobapi.CodeRequestInProgress) &&
			time.Now().Add(wait).Before(deadline) && retry.Sleep(ctx, wait) == nil {
			continue
		}
		if a.Status >= 400 && a.Status != http.StatusPaymentRequired {
			mediaType, _, _ := mime.ParseMediaType(a.Header.Get("Content-Type"))
			r.must("E1", a.code != "" && mediaType == jobapi.ProblemMediaType, "a %d is not %s with a code", a.Status, jobapi.ProblemMediaType)
			token := request.Header.Get(jobapi.HeaderJobToken)
			r.must("E2", token == "" || !bytes.Contains(a.Body, []byte(token)), "a %d quotes the request's Job-Token", a.Status)
		}
		return a
	}
}

// expect asks, and records whether the answer is the problem that a rule demands.
func (r *run) expect(ctx context.Context, rule, what string, request buyer.Request, status int, code string) {
	a := r.ask(ctx, request, nil)
	r.must(rule, a.is(status, code), "%s gets %s, not %d %s", what, a, status, code)
}

// get fetches a URL that the provider chose.
func (r *run) get(ctx context.Context, link string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, link, nil)
	if err != nil {
		return nil, err
	}
	if !r.Manifests.Secure(req.URL) {
		return nil, errors.New("its URL is not https")
	}
	return r.Guarded.Do(req)
}
