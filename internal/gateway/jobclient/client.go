// Package jobclient buys jobs from services that follow Provider Standard v1.
//
// The job's id, token and payment reach the disk before the payment reaches
// the provider. So the same request made again, after any failure, finds the
// same job and never pays for a second.
package jobclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/journal"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/landing"
)

// ErrNoService means that no manifest describes the URL. Nothing was sent to it.
var ErrNoService = errors.New("no manifest describes this URL")

// A Client buys jobs.
type Client struct {
	Buyer     *buyer.Buyer
	Manifests jobapi.Reader
	// ManifestURL is the manifest's URL, if it is not the default one.
	ManifestURL string
	// Header is sent with each request for a job, beside the standard's own.
	Header http.Header
	// Journal is the folder that holds unfinished jobs.
	Journal string
	// Timeout is how long a provider may stay busy or unreachable.
	Timeout time.Duration
	// Progress shows the user a line of progress, which may quote the provider.
	Progress func(line string)
}

// A Result is a finished job, and what the chain proves of its payment.
type Result struct {
	Job *jobapi.Job
	buyer.Purchase
	Resumed bool // an earlier run signed the payment
}

// An order is one call of Buy.
type order struct {
	*Client
	record
	entry     *journal.Entry
	createURL string
	input     []byte
	manifest  *jobapi.Manifest
	payBy     time.Time // when the payment expires; zero if an earlier run signed it
}

// Buy pays for a job at a create-job URL, waits for it, and hands it to deliver
// whether it succeeded or failed. Until deliver returns, a crash loses nothing.
func (c *Client) Buy(ctx context.Context, createURL string, input []byte, deliver func(Result) error) error {
	defaultURL, ok := jobapi.DefaultManifestURL(createURL)
	if !ok {
		return ErrNoService
	}
	binding, inputErr := jobapi.BindingHash("", input)
	o := &order{Client: new(*c), createURL: createURL, input: input}
	o.ManifestURL = cmp.Or(c.ManifestURL, defaultURL)
	err := o.open(requestName(createURL, binding))
	defer o.entry.Close()
	if err != nil {
		return fmt.Errorf("cannot read the unfinished jobs: %w", err)
	}
	if o.Payment != nil {
		c.Progress("Resuming job " + o.ID + ".")
	} else if err := cmp.Or(o.readManifest(ctx), inputErr); err != nil {
		return err
	}

	result, err := o.finish(ctx)
	if err != nil {
		return o.explain(ctx, err)
	}
	if err := deliver(result); err != nil {
		return o.explain(ctx, err)
	}
	if result.Job.Status == jobapi.Succeeded && o.Payment != nil && result.Outcome.Status == landing.Pending {
		return o.explain(ctx, errors.New("the job succeeded"))
	}
	if err := o.entry.Remove(); err != nil || result.Job.Status == jobapi.Succeeded {
		return err
	}
	return fmt.Errorf("job %s failed (%w); %s", o.ID, cmp.Or(result.Job.Error, &jobapi.Problem{Code: "no reason given"}), result.Summary())
}

func (o *order) readManifest(ctx context.Context) (err error) {
	if o.manifest != nil {
		return nil
	}
	o.manifest, _, err = o.Manifests.Fetch(ctx, o.Buyer.Client(), o.ManifestURL)
	if _, invalid := errors.AsType[jobapi.Violations](err); invalid && !errors.Is(err, jobapi.ErrNoManifest) {
		return fmt.Errorf("the provider's manifest is not valid: %w", err)
	}
	if errors.Is(err, jobapi.ErrNoManifest) || err == nil && o.manifest.ServiceAt(o.createURL) == nil {
		return ErrNoService
	}
	return err
}

func (o *order) finish(ctx context.Context) (Result, error) {
	response, err := o.create(ctx)
	var job *jobapi.Job
	for shown := jobapi.Status(""); err == nil; {
		if job, err = ReadJob(response); err != nil || job.Status.Final() {
			break
		}
		if job.Status != shown {
			shown = job.Status
			o.Progress(progress(o.ID, job))
		}
		wait, _ := httpclient.RetryAfter(response.Header, time.Now())
		if wait > max(o.Timeout, time.Minute) { // [Q6] allows a minute
			err = fmt.Errorf("the job is %s, and the provider asks us to wait %v", job.Status, wait)
			break
		}
		if err = retry.Sleep(ctx, max(wait, time.Second)); err == nil { // [Q9]
			response, err = o.send(ctx, GetResult(baseURL(o.createURL), o.Ticket), nil)
		}
	}
	if err != nil {
		return Result{}, err
	}
	result := Result{Job: job, Purchase: o.purchase(), Resumed: o.Payment != nil && o.payBy.IsZero()}
	result.Response = response
	if o.Payment == nil {
		return result, nil
	}
	if result.Outcome, err = Confirm(ctx, o.Buyer, o.Payment, job, o.Timeout); err != nil {
		o.Progress("The chain cannot be read: " + err.Error())
	}
	return result, nil
}

// Confirm returns what the chain proves of the buyer's own authorization,
// whatever the job's receipt says [J16]. It waits for proof only if there is a receipt.
func Confirm(ctx context.Context, b *buyer.Buyer, payment *buyer.Payment, job *jobapi.Job, timeout time.Duration) (landing.Outcome, error) {
	if job == nil || job.Payment == nil {
		return b.Confirm(ctx, payment, "", 0)
	}
	return b.Confirm(ctx, payment, job.Payment.Transaction, min(timeout, buyer.ConfirmTimeout))
}

func progress(id string, job *jobapi.Job) string {
	if job.Queue != nil {
		return fmt.Sprintf("Job %s is number %d in the queue.", id, job.Queue.Position)
	}
	return fmt.Sprintf("Job %s: %s.", id, job.Status)
}

// create returns the first answer to create-job that is not a 402.
func (o *order) create(ctx context.Context) (*buyer.Response, error) {
	for {
		response, err := o.send(ctx, CreateJob(o.createURL, o.Ticket, o.input), o.Payment)
		if err != nil || response.Status != http.StatusPaymentRequired {
			return response, err
		}
		if o.Payment != nil {
			// A new payment is signed only if the old one is from an earlier run and can never land.
			outcome, _ := o.Buyer.Confirm(ctx, o.Payment, "", 0)
			if !o.payBy.IsZero() || outcome.Status == landing.Pending || outcome.Status == landing.Landed {
				return nil, fmt.Errorf("the provider refused the payment (%.200s)", response.Refusal())
			}
		}
		if err := o.sign(ctx, response); err != nil {
			return nil, err
		}
	}
}

func (o *order) sign(ctx context.Context, response *buyer.Response) error {
	challenge, err := response.Challenge()
	if err = cmp.Or(err, o.readManifest(ctx)); err != nil {
		return err
	}
	service := o.manifest.ServiceAt(o.createURL)
	if err := o.manifest.CompareOptions(service, challenge.Accepts); err != nil {
		return fmt.Errorf("refusing to sign: %w", err) // [P7]
	}
	request := buyer.Request{Method: http.MethodPost, URL: o.createURL}
	offer, err := o.Buyer.Choose(request, challenge.Accepts)
	if err != nil {
		return err
	}
	terms := "you pay even if the work fails"
	if service.ChargeMode() == jobapi.OnSuccess {
		terms = "you pay only if the work succeeds"
	}
	o.Progress(fmt.Sprintf("%s costs %s, charged %s: %s.", service.Name, offer.Price, service.ChargeMode(), terms)) // [S3]
	payment, _, err := o.Buyer.Accept(ctx, request, challenge)
	if err != nil {
		return err
	}
	previous := o.record
	o.Payment, o.Price = payment, offer.Price
	if err := o.save(); err != nil {
		o.record = previous
		return fmt.Errorf("cannot save the job before paying: %w", err)
	}
	o.payBy = time.Now().Add(time.Duration(offer.Requirements.MaxTimeoutSeconds) * time.Second)
	return nil
}

// send repeats a request unchanged while the provider is busy or out of reach [Q8].
func (o *order) send(ctx context.Context, request buyer.Request, payment *buyer.Payment) (*buyer.Response, error) {
	for name, values := range o.Header {
		if request.Header[name] == nil {
			request.Header[name] = values
		}
	}
	deadline := time.Now().Add(o.Timeout)
	for pause := 250 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		response, err := o.Buyer.Send(ctx, request, payment)
		wait, limit := pause, deadline
		if err == nil {
			_, err = ReadJob(response)
			problem, _ := errors.AsType[*jobapi.Problem](err)
			inProgress := problem != nil && problem.Code == jobapi.CodeRequestInProgress
			if !inProgress && response.Status != http.StatusTooManyRequests && response.Status < 500 {
				return response, nil
			}
			asked, _ := httpclient.RetryAfter(response.Header, time.Now())
			wait = max(wait, asked)
			// The provider has not taken the job, so a retry is of no use once the payment has expired.
			if payment != nil && problem != nil && !inProgress && !o.payBy.IsZero() && o.payBy.Before(limit) {
				limit = o.payBy
			}
		}
		wait += rand.N(wait / 8)
		if ctx.Err() != nil || time.Now().Add(wait).After(limit) {
			return nil, fmt.Errorf("the provider is busy or out of reach (%w)", err)
		}
		o.Progress(fmt.Sprintf("Trying again in %.1f s: %v", wait.Seconds(), err))
		if err := retry.Sleep(ctx, wait); err != nil {
			return nil, err
		}
	}
}

func (o *order) purchase() buyer.Purchase {
	purchase := buyer.Purchase{Payment: o.Payment, Offer: buyer.Offer{Price: o.Price}}
	if o.Payment != nil {
		purchase.Offer.Requirements = o.Payment.Payload.Accepted
	}
	return purchase
}

// explain adds to an error what became of the money, and how to go on.
func (o *order) explain(ctx context.Context, cause error) error {
	if o.Payment == nil {
		return fmt.Errorf("%w; nothing was paid", cause)
	}
	purchase := o.purchase()
	purchase.Outcome, _ = o.Buyer.Confirm(ctx, o.Payment, "", 0) // if the chain cannot be read, the payment stays pending
	return &UnfinishedError{purchase, fmt.Sprintf("%s; %s; the same command resumes job %s without paying twice (to abandon it, delete %s)",
		cause, purchase.Summary(), o.ID, o.entry.Path)}
}

// An UnfinishedError is a job whose payment has been signed, and which the same call of Buy resumes.
// It does not wrap its cause, or a caller could match ErrNoService and pay again in another way.
type UnfinishedError struct {
	Purchase buyer.Purchase
	message  string
}

func (e *UnfinishedError) Error() string { return e.message }
