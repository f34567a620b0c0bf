package main

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"os/exec"

	"github.com/souk402/souk/test/harness"
)

// The relay shows what net/http alone costs here. It passes each envelope to
// the RPC and calls it valid, having parsed and checked nothing.
func startRelay(mockURL string) (*harness.Server, func()) {
	port := harness.FreePort()
	cmd := exec.Command(harness.Must(os.Executable()))
	cmd.Env = []string{"RELAY_PORT=" + port, "RELAY_RPC_URL=" + mockURL}
	server := harness.Must(harness.StartServer(cmd, port, "/ready"))
	return server, server.Stop
}

func relayIfChild() {
	port, rpcURL := os.Getenv("RELAY_PORT"), os.Getenv("RELAY_RPC_URL")
	if port == "" {
		return
	}
	http.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("POST /verify", func(w http.ResponseWriter, r *http.Request) {
		_, rest, _ := bytes.Cut(harness.Must(io.ReadAll(r.Body)), []byte(`"transaction":"`))
		envelope, _, _ := bytes.Cut(rest, []byte(`"`))
		call := `{"jsonrpc":"2.0","id":1,"method":"simulateTransaction","params":{"transaction":"` + string(envelope) + `"}}`
		harness.Send(http.MethodPost, rpcURL, call)
		_, _ = io.WriteString(w, `{"isValid":true}`)
	})
	harness.Check(http.ListenAndServe("127.0.0.1:"+port, nil))
}
