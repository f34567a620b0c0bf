package a2agateway

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/souk402/souk/internal/prepaid/jsonrpc"
)

func TestAResponseIsVisitedBeforeItIsPassedOnUnchanged(t *testing.T) {
	const stream, event = "text/event-stream", "data: {\"result\":\"!\"}\r\n\r\n"
	long, tooLong := strings.Repeat("x", 10_000), strings.Repeat("x", jsonrpc.MaxReplyBytes)
	for _, tt := range []struct {
		contentType, body string
		visits            int
	}{
		{"application/json", "{\n\n\"result\":\"!" + long + "\"}", 1},
		{"application/json", `{"result":"` + tooLong + `"}`, 0},
		{"application/json", "", 0},
		{stream, ": ping\n\n" + event + "data: {\"result\":\ndata: \"!" + long + "\"}\n\n" + strings.TrimSpace(event), 3},
		{stream, event + "data: " + tooLong + long + "\n\ndata: {\"result\":1}\n\n", 1},
	} {
		resp := &http.Response{Header: http.Header{"Content-Type": {tt.contentType}}, Body: io.NopCloser(iotest.HalfReader(strings.NewReader(tt.body)))}
		var passed strings.Builder
		visits := 0
		inspect(resp, func(jsonrpc.Response) {
			if strings.Count(passed.String(), "!") != visits {
				t.Errorf("%.40q: response %d was passed on first", tt.body, visits)
			}
			visits++
		})
		if _, err := io.Copy(&passed, resp.Body); err != nil || passed.String() != tt.body || visits != tt.visits {
			t.Errorf("%.40q: got %d bytes of %d and %d visits, %v", tt.body, passed.Len(), len(tt.body), visits, err)
		}
	}
}
