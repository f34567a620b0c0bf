// Command books times a seller's books when they hold a million sales, and measures the memory of their export.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/internal/books"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/test/harness"
)

const (
	routes   = 500 // each is listed, and is sold on most days
	price    = 100000
	requests = 50
	target   = 50 * time.Millisecond
)

// seed writes settled payments to one seller, evenly over the days that the books keep. One in a thousand is uncollected.
// Their ids are of today, so that the service prunes none before its books have taken it in.
const seed = `
	INSERT INTO payments (id, network, scheme, payer, nonce, digest, asset, pay_to, recipient, amount, simulated_ledger, expiration_ledger, subject, subject_budget,
	                      max_timeout_seconds, served, state, transaction_hash, transfer_index, ledger, finished_at, collected_at, collector)
	SELECT (lpad(to_hex((extract(epoch FROM now()) * 1000)::bigint), 12, '0') || '70008' || lpad(to_hex(n), 15, '0'))::uuid, 'stellar:testnet', 'exact',
	       'G' || rpad(upper(md5((n % 50000)::text)), 55, 'A'), n, '', $3, $2, $2, $4::bigint, n, n + 60, 'public', 0, 60,
	       translate(encode(convert_to(served::text, 'UTF8'), 'base64'), E'\n', '')::bytea, 'settled', encode(sha256(int8send(n)), 'hex'), 0, n + 1, at,
	       CASE WHEN n % 1000 > 0 THEN at END, CASE WHEN n % 1000 > 0 THEN 'token'::bytea END
	FROM generate_series(1, $1::bigint) n,
	     LATERAL (SELECT now() - interval '1 day' * ($6::integer - 1) * (1 - n::float8 / $1) AS at, '/route-' || n % $5 AS path) sale,
	     json_build_object('method', 'GET', 'url', 'https://shop.example.com' || path || '/' || n, 'route', path || '/:id') served`

func main() {
	sales := flag.Int("sales", 1_000_000, "how many sales the seller has made")
	flag.Parse()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	database := harness.NewDatabase(ctx, embedded.Durable)
	defer database.Close()
	network := sandbox.New(sandbox.Config{LedgerTime: time.Second})
	go network.Run(ctx)
	seller, sponsor := keypair.MustRandom(), keypair.MustRandom()
	network.Mint(network.USDC(), seller.Address(), 0)
	network.Mint(network.USDC(), sponsor.Address(), 0)

	fmt.Fprintln(os.Stderr, "Writing the payments")
	harness.Must(database.Pool.Exec(ctx, seed, *sales, seller.Address(), stellar.Testnet.USDC, price, routes, books.KeptDays))
	listings := make([]bazaar.Content, routes)
	for i := range listings {
		listings[i] = historytest.Content(fmt.Sprint("route-", i), fmt.Sprint(price), 0)
		listings[i].Resource, listings[i].Accepts[0].PayTo = fmt.Sprint("http://127.0.0.1:1/route-", i), seller.Address()
	}
	harness.Must(bazaartest.Seed(ctx, database.Pool, listings))

	fmt.Fprintln(os.Stderr, "Waiting for the books to take them in")
	env := harness.Env{
		"DATABASE_URL": database.URL(), "TESTNET_RPC_URL": harness.Must(network.Listen(ctx, "127.0.0.1:0", "")).URL,
		"TESTNET_SPONSOR_SECRET": sponsor.Seed(), "TESTNET_CHANNEL_COUNT": "4",
	}
	souk := harness.Must(harness.Serve(env))
	defer souk.Kill()
	intake := harness.Timed(func() {
		for harness.Must(database.Pool.Exec(ctx, `SELECT FROM payment_changes LIMIT 1`)).RowsAffected() > 0 {
			time.Sleep(100 * time.Millisecond)
		}
	})
	// Autovacuum would have done this during the 400 days.
	harness.Must(database.Pool.Exec(ctx, `VACUUM ANALYZE sales, sale_totals, payment_changes, listings`))
	var size int
	harness.Check(database.Pool.QueryRow(ctx, `SELECT pg_total_relation_size('sales') + pg_total_relation_size('sale_totals')`).Scan(&size))
	harness.Table("Sales", "Taken in a second", "Bytes stored for each")
	harness.Row(*sales, float64(*sales)/intake.Seconds(), size / *sales)

	api := harness.Must(signin.SignIn(ctx, httpclient.API{URL: souk.URL}, signin.Request{Key: seller, Scope: signin.Read}))
	var totals books.Totals
	harness.Check(api.Do(ctx, http.MethodGet, books.TotalsPath, nil, &totals))
	if total := totals.Total[0]; total.Sales != int64(*sales) || total.Amount != fmt.Sprint(*sales*price) {
		panic(fmt.Sprintf("the books sum to %+v", total))
	}
	timePages(ctx, api, souk.PID())
	measureExport(ctx, api, souk.PID(), *sales)
}

func daysAgo(days int) string { return time.Now().UTC().AddDate(0, 0, -days).Format(time.DateOnly) }

func timePages(ctx context.Context, api httpclient.API, pid int) {
	var link books.Link
	harness.Check(api.Do(ctx, http.MethodPost, books.LinksPath, nil, &link))
	// From a 2nd to a 27th takes the most daily and weekly sums.
	now := time.Now().UTC()
	worst := fmt.Sprintf("?since=%s&until=%s", now.AddDate(-1, 0, 2-now.Day()).Format(time.DateOnly), now.AddDate(0, -1, 27-now.Day()).Format(time.DateOnly))

	cpu := func() time.Duration { return harness.UsageOf(pid).Own.CPU + harness.UsageOf(os.Getpid()).Postgres.CPU }
	var slowest time.Duration
	harness.Table("Request", "p50", "p95", "CPU, Souk + Postgres")
	for _, page := range []struct{ name, path string }{
		{"The newest 100 sales", books.SalesPath},
		{"100 sales from a year ago", books.SalesPath + "?until=" + daysAgo(365)},
		{"100 uncollected sales", books.SalesPath + "?uncollected=true"},
		{"Totals of 30 days", books.TotalsPath + "?since=" + daysAgo(books.DefaultDays-1)},
		{"Totals of 400 days", books.TotalsPath},
		{"Totals of a year, from a 2nd to a 27th", books.TotalsPath + worst},
		{"The web page, for 30 days", link.Path},
		{"The web page, for 400 days", link.Path + "&days=400"},
	} {
		var times harness.Times
		before := cpu()
		for range requests {
			times.Time(func() {
				if head, body := harness.Send(http.MethodGet, api.URL+page.path, "", "Authorization", "Bearer "+api.Bearer); head.StatusCode != http.StatusOK {
					panic(page.name + ": " + string(body))
				}
			})
		}
		harness.Row(page.name, times.Median(), times.Percentile(95), (cpu()-before)/requests)
		slowest = max(slowest, times.Percentile(95))
	}
	harness.AtMost("The slowest page of the books, p95", slowest, target)
}

// measureExport compares the service's peak memory while it exports a tenth of the days, and then all.
func measureExport(ctx context.Context, api httpclient.API, pid, sales int) {
	harness.Table("Export", "Rows", "Megabytes", "Rows a second", "Souk's peak memory, MB")
	export := func(name, query string) (rows int, peak int64) {
		request := harness.Must(http.NewRequestWithContext(ctx, http.MethodGet, api.URL+books.CSVPath+query, nil))
		request.Header.Set("Authorization", "Bearer "+api.Bearer)
		began, bytes := time.Now(), 0
		response, err := http.DefaultClient.Do(request)
		harness.Check(err)
		defer response.Body.Close()
		lines := bufio.NewScanner(response.Body)
		for lines.Scan() {
			if rows%(sales/200+1) == 0 {
				peak = max(peak, harness.UsageOf(pid).Own.Memory)
			}
			if bytes += len(lines.Bytes()); strings.Contains(lines.Text(), "shop.example.com") {
				rows++
			}
		}
		harness.Check(lines.Err())
		harness.Row(name, rows, float64(bytes)/1e6, float64(rows)/time.Since(began).Seconds(), float64(peak)/1e6)
		return rows, peak
	}
	_, part := export("40 days", "?since="+daysAgo(books.KeptDays/10))
	rows, whole := export("400 days", "")
	if rows != sales {
		panic(fmt.Sprintf("the export has %d of %d sales", rows, sales))
	}
	harness.AtMost("Peak memory to export ten times the sales, as a ratio", harness.Ratio(whole, part), 1.2)
}
