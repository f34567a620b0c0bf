package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/terminal"
)

// suggest adds a command to those printed at the end, with the settings it needs to work as pasted.
func (d *devRun) suggest(purpose string, args ...string) {
	var words []string
	if args[0] == "sales" {
		words = append(words, "SOUK_OWNER_SECRET_FILE="+terminal.Quote(d.sellerFile()))
	} else if args[0] != "search" {
		words = append(words, "TESTNET_RPC_URL="+terminal.Quote(d.rpcURL))
		if d.sandbox == nil {
			words = append(words, "TESTNET_ASSETS="+d.assets)
		}
	}
	if args[0] == "pay" || slices.Contains(args, "--pay") {
		words = append(words, "SOUK_PAYER_SECRET_FILE="+terminal.Quote(d.payerFile()))
	}
	words = append(words, program())
	for _, arg := range args {
		words = append(words, terminal.Quote(arg))
	}
	d.tips = append(d.tips, fmt.Sprintf("  # %s\n  %s\n", purpose, strings.Join(words, " ")))
}

func (d *devRun) printTips() error {
	fmt.Printf("\nSouk is serving. Open %s to browse the catalog, or try in another terminal:\n\n%s\n", d.URL, strings.Join(d.tips, ""))
	if err := d.printAgentConfig(); err != nil {
		return err
	}
	if d.sandbox != nil {
		fmt.Printf("To try your own seller or buyer, use %s as its facilitator and %s as its RPC.\n"+
			"%[2]s/faucet?addr=ADDRESS&amount=100 opens an account with USDC.\n\n", d.URL, d.rpcURL)
	}
	fmt.Println("Ctrl-C stops it and keeps nothing.")
	return nil
}

// printAgentConfig prints the block that an MCP client's configuration needs.
func (d *devRun) printAgentConfig() error {
	// The client starts the server from any folder. The binary of go run lasts as long as this process.
	command, err := os.Executable()
	if err != nil {
		return err
	}
	env := map[string]string{"SOUK_URL": d.URL, "TESTNET_RPC_URL": d.rpcURL, "DATA_DIR": d.agentDir()}
	if d.sandbox == nil {
		env["TESTNET_ASSETS"] = d.assets
	}
	server, err := json.Marshal(map[string]any{"command": command, "args": []string{"mcp"}, "env": env}, json.Deterministic(true), jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true))
	if err != nil {
		return err
	}
	fmt.Print("To let an agent search and pay, with a funded wallet, add this to Claude Desktop, Cursor or any MCP client:\n\n")
	fmt.Printf("{\n  \"mcpServers\": {\n    \"souk\": %s\n  }\n}\n\n", terminal.JSON(server))
	return nil
}

// program returns the shell command that started this program, for use in suggestions.
func program() string {
	// go run starts a binary from its build folder.
	if strings.Contains(os.Args[0], "go-build") {
		return "go run ./cmd/souk"
	}
	return terminal.Quote(os.Args[0])
}
