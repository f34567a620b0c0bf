package jobclient

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/sdk/buyer"
)

// CreateJob returns the request that creates a job. With a zero ticket, the provider makes one.
func CreateJob(createURL string, ticket jobapi.Ticket, input []byte) buyer.Request {
	header := http.Header{"Content-Type": {"application/json"}}
	if ticket.ID != "" {
		header.Set(jobapi.HeaderJobID, ticket.ID)
	}
	if ticket.Token != "" {
		header.Set(jobapi.HeaderJobToken, ticket.Token)
	}
	return buyer.Request{Method: http.MethodPost, URL: createURL, Header: header, Body: input}
}

// baseURL returns what comes before /services/NAME/jobs.
func baseURL(createURL string) string {
	u, _ := url.Parse(createURL) // Buy has checked its shape
	base := url.URL{Scheme: u.Scheme, User: u.User, Host: u.Host, Path: u.Path, RawPath: u.RawPath}
	return strings.TrimSuffix(base.JoinPath("../../..").String(), "/")
}

// CheckStatus returns the request that reads a job's state.
func CheckStatus(baseURL string, ticket jobapi.Ticket) buyer.Request {
	header := http.Header{}
	if ticket.Token != "" {
		header.Set(jobapi.HeaderJobToken, ticket.Token)
	}
	return buyer.Request{Method: http.MethodGet, URL: jobapi.StatusURL(baseURL, ticket.ID), Header: header}
}

// GetResult returns the request that reads a job with its output.
func GetResult(baseURL string, ticket jobapi.Ticket) buyer.Request {
	request := CheckStatus(baseURL, ticket)
	request.URL += "/result"
	return request
}

// ReadJob returns the job in a response. A refusal is a *[jobapi.Problem].
func ReadJob(response *buyer.Response) (*jobapi.Job, error) {
	if !response.OK() {
		var problem jobapi.Problem
		if json.Unmarshal(response.Body, &problem) != nil || problem.Code == "" {
			return nil, fmt.Errorf("HTTP %d without a problem code", response.Status)
		}
		return nil, &problem
	}
	body := jsontext.Value(response.Body)
	if !body.IsValid() {
		// An API may have cut a character in half. The buyer has paid, so replace it and keep the output.
		body = body.Clone()
		_ = body.Format(jsontext.AllowInvalidUTF8(true)) // any other fault is reported below
	}
	var job jobapi.Job
	if err := json.Unmarshal(body, &job); err != nil {
		return nil, fmt.Errorf("the answer is not a job: %w", err)
	}
	switch job.Status {
	case jobapi.Queued, jobapi.Running, jobapi.Succeeded, jobapi.Failed, jobapi.PaymentUncertain:
		return &job, nil
	}
	return nil, fmt.Errorf("the answer has the unknown status %.40q", job.Status)
}
