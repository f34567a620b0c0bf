package gateway_test

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"
	"time"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/sdk/buyer"
)

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// It is not parallel, since it measures the heap.
func TestALargeResult(t *testing.T) {
	c := newFixture(t, gatewaytest.NewEnv(t), options{})
	noise := make([]byte, 4<<20)
	rand.Read(noise)
	output := `{"words":3,"text":"` + hex.EncodeToString(noise) + `"}`
	c.Upstream.Intercept(gatewaytest.Answer(200, " "+output+"\n"))
	ticket := jobapi.NewTicket()
	c.send(c.create(ticket), c.sign())
	c.await(ticket, jobapi.Succeeded)
	whole := c.send(jobclient.GetResult(c.Front.URL, ticket), nil)
	withHeaders := func(request buyer.Request, byteRange, etag string) *buyer.Response {
		request.Header.Set("Range", "bytes="+byteRange)
		request.Header.Set("If-Range", etag)
		return c.send(request, nil)
	}

	c.run("arrives whole, however long the server gives other answers", func(c fixture) {
		replica, err := c.replica(c.PayTo, 0)
		c.check(err)
		server := httptest.NewUnstartedServer(replica)
		server.Config.WriteTimeout = time.Nanosecond
		server.Start()
		defer server.Close()
		for _, request := range []buyer.Request{jobclient.GetResult(server.URL, ticket), jobclient.CreateJob(server.URL+"/services/word-count/jobs", ticket, []byte(gatewaytest.Input))} {
			if job := c.job(c.send(request, nil)); string(job.Output) != output {
				c.t.Errorf("%s gave %d bytes of %d", request.URL, len(job.Output), len(output))
			}
		}
	})
	c.run("can be resumed", func(c fixture) {
		size, etag := len(whole.Body), whole.Header.Get("ETag")
		for _, span := range [][2]int{{0, 0}, {7, 300_000}, {5_000_001, size - 1}, {size - 1, size - 1}} {
			part := withHeaders(jobclient.GetResult(c.Front.URL, ticket), fmt.Sprintf("%d-%d", span[0], span[1]), etag)
			if part.Status != http.StatusPartialContent || !bytes.Equal(part.Body, whole.Body[span[0]:span[1]+1]) {
				c.t.Errorf("%v: got %d with %d bytes", span, part.Status, len(part.Body))
			}
		}
		for name, response := range map[string]*buyer.Response{
			"another ETag":     withHeaders(jobclient.GetResult(c.Front.URL, ticket), "1-", `"other"`),
			"a list of ranges": withHeaders(jobclient.GetResult(c.Front.URL, ticket), "0-1,5-6", etag),
			"create-job":       withHeaders(c.create(ticket), "1-", etag),
		} {
			if response.Status != http.StatusOK || !bytes.Equal(response.Body, whole.Body) {
				c.t.Errorf("%s: got %d with %d bytes", name, response.Status, len(response.Body))
			}
		}
		stranger := jobapi.Ticket{ID: ticket.ID, Token: jobapi.NewTicket().Token}
		c.wantProblem(withHeaders(jobclient.GetResult(c.Front.URL, stranger), "1-", etag), 404, jobapi.CodeJobNotFound)
	})
	c.run("is not held in memory for slow readers", func(c fixture) {
		const readers = 10
		before := liveHeap()
		for range readers {
			asked := jobclient.GetResult(c.Front.URL, ticket)
			request, err := http.NewRequestWithContext(c.t.Context(), asked.Method, asked.URL, nil)
			c.check(err)
			request.Header = asked.Header
			response, err := http.DefaultClient.Do(request)
			c.check(err)
			defer response.Body.Close()
			_, err = io.CopyN(io.Discard, response.Body, 1000)
			c.check(err)
		}
		if each := (liveHeap() - before) / readers; each > len(output)/4 {
			c.t.Errorf("each reader holds %d bytes", each)
		}
	})
}
