package harness

import (
	"context"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
)

// Check ends a benchmark on an error. It panics, so that deferred calls stop the servers.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Must is Check for a call that also returns a value.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Timed returns how long the work takes.
func Timed(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

// Times is a sample of durations.
type Times []time.Duration

// Time adds how long the work takes.
func (t *Times) Time(work func()) { *t = append(*t, Timed(work)) }

// Percentile returns the least time that p percent of the sample do not exceed.
func (t Times) Percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(t))[max(0, (len(t)*p+99)/100-1)]
}

// Median is the 50th percentile.
func (t Times) Median() time.Duration { return t.Percentile(50) }

// Client keeps a connection for each of a benchmark's callers.
var Client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000, DisableCompression: true}, Timeout: timeout}

// A Head is an answer without its body.
type Head struct {
	StatusCode int
	Status     string
	Header     http.Header
}

// Send makes a request, as JSON unless the headers, given in pairs, say otherwise. It panics if no answer comes.
func Send(method, url, body string, headers ...string) (Head, []byte) {
	request := Must(http.NewRequestWithContext(context.Background(), method, url, strings.NewReader(body)))
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := Client.Do(request)
	Check(err)
	defer response.Body.Close()
	return Head{response.StatusCode, response.Status, response.Header}, Must(io.ReadAll(response.Body))
}

// Get returns the body at a URL, and panics unless the status is 200.
func Get(url string) []byte {
	response, body := Send(http.MethodGet, url, "")
	if response.StatusCode != http.StatusOK {
		panic("GET " + url + ": " + response.Status + " " + string(body))
	}
	return body
}

// A Database is a migrated Postgres of a benchmark's own.
type Database struct {
	Pool   *pgxpool.Pool
	Dir    string // a temporary folder, which also serves as DATA_DIR
	server *embedded.Server
}

// NewDatabase starts one, or panics.
func NewDatabase(ctx context.Context, durability embedded.Durability) *Database {
	d := &Database{Dir: Must(os.MkdirTemp("", "souk-bench-"))}
	d.server = Must(embedded.Start(ctx, d.Dir, durability))
	d.Pool = Must(postgres.Open(ctx, d.server.URL(), "bench", 4))
	Check(postgres.Migrate(ctx, d.Pool))
	return d
}

// URL is the value for DATABASE_URL.
func (d *Database) URL() string { return d.server.URL() }

// Close stops Postgres and removes the folder.
func (d *Database) Close() {
	d.Pool.Close()
	d.server.Close()
	Check(os.RemoveAll(d.Dir))
}
