package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/test/harness"
)

// A contender is one way to buy the seller's goods.
type contender struct {
	buy  func() (output string)
	cpu  func() time.Duration // used so far, with that of its child processes
	stop func()
}

// A lineServer is a process that answers each line of its input with a line.
type lineServer struct {
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
	lastID int
}

func startLineServer(cmd *exec.Cmd) *lineServer {
	cmd.Stderr = os.Stderr
	s := &lineServer{cmd: cmd, input: harness.Must(cmd.StdinPipe()), output: bufio.NewReader(harness.Must(cmd.StdoutPipe()))}
	harness.Check(cmd.Start())
	return s
}

func (s *lineServer) ask(line string) string {
	harness.Must(fmt.Fprintln(s.input, line))
	return harness.Must(s.output.ReadString('\n'))
}

// request makes a JSON-RPC call, and panics unless the answer has the wanted text.
func (s *lineServer) request(method, params, want string) string {
	s.lastID++
	answer := s.ask(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, s.lastID, method, params))
	if !strings.Contains(answer, want) {
		panic(method + " was answered " + answer)
	}
	return answer
}

func (s *lineServer) stop() {
	harness.Check(s.input.Close())
	harness.Check(s.cmd.Wait())
}

func (s *lineServer) contender(buy func() string) contender {
	return contender{buy, func() time.Duration { return harness.UsageOf(s.cmd.Process.Pid).CPU() }, s.stop}
}

func (r *rig) startStock() contender { return r.startURLBuyer(harness.Node(nil, "js/buyer-loop.mjs")) }

func (r *rig) startTransport() contender {
	return r.startURLBuyer(exec.Command(harness.Must(os.Executable()), "-child"))
}

func (r *rig) startURLBuyer(cmd *exec.Cmd) contender {
	cmd.Env = r.env.With(harness.Env{"PAYER_SECRET": r.newPayer().Seed(), "RPC_URL": r.rpc.URL}).List()
	s := startLineServer(cmd)
	harness.Must(s.output.ReadString('\n')) // so that its first call does not include its start
	return s.contender(func() string { return s.ask(r.url()) })
}

// buyEachLine does what test/js/buyer-loop.mjs does.
func buyEachLine() {
	rpc := harness.Must(stellarrpc.New(stellar.Testnet.Passphrase, os.Getenv("RPC_URL")))
	client := &http.Client{Transport: &buyer.Buyer{
		Signer: buyer.KeySigner{Key: keypair.MustParseFull(os.Getenv("PAYER_SECRET"))}, Max: "0.1",
		Chains: []buyer.Chain{{Network: stellar.Testnet, RPC: rpc, Assets: []stellar.Asset{stellar.Testnet.DefaultAsset()}}},
	}}
	fmt.Println("ready")
	for urls := bufio.NewScanner(os.Stdin); urls.Scan(); {
		response, err := client.Do(harness.Must(http.NewRequestWithContext(context.Background(), http.MethodGet, urls.Text(), nil)))
		harness.Check(err)
		fmt.Printf("%s\n", harness.Must(io.ReadAll(response.Body)))
		harness.Check(response.Body.Close())
	}
}

// startMCP returns once souk mcp has answered initialize.
func startMCP(env harness.Env) *lineServer {
	s := startLineServer(harness.Souk(env, "mcp"))
	s.request("initialize", `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}`, `"serverInfo"`)
	harness.Must(fmt.Fprintln(s.input, `{"jsonrpc":"2.0","method":"notifications/initialized"}`))
	return s
}

func (r *rig) startMCP(payments int) contender {
	s := startMCP(r.newWallet(payments))
	params := fmt.Sprintf(`{"name":"call","arguments":{"listing":%q,"input":{"queryParams":{"city":"Oslo"}}}}`, r.listing)
	return s.contender(func() string { return s.request("tools/call", params, `"status":"paid"`) })
}

// newPay starts a process for each call.
func (r *rig) newPay(payments int) contender {
	env := r.newWallet(payments)
	var used time.Duration
	buy := func() string {
		cmd := harness.Souk(env, "pay", r.url())
		output, err := cmd.CombinedOutput()
		if err != nil {
			panic(fmt.Sprintf("souk pay: %v\n%s", err, output))
		}
		used += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		return string(output)
	}
	return contender{buy, func() time.Duration { return used }, func() {}}
}
