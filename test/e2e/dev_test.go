package e2e

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/souk402/souk/test/harness"
)

func startDev(t *testing.T) *harness.Server {
	t.Helper()
	port := harness.FreePort()
	dev, err := harness.StartServer(harness.Souk(harness.Env{"PORT": port}, "dev", "--ledger-time=200ms"), port, "/ready")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(dev.Stop)
	if err := dev.Await("the samples", func() bool { return strings.Contains(dev.Output(), "Ctrl-C") }); err != nil {
		t.Fatal(err)
	}
	return dev
}

func TestDevTradesAndItsCommandsWorkAsPasted(t *testing.T) {
	t.Parallel()
	dev := startDev(t)
	for _, want := range []string{
		"paid 0.01 USDC", "pending", "published", "domain_verification", "ownership_transfer", "quarantined",
		"paid 0.008 USDC of up to 0.05 USDC", "paid the seller 1 USDC for the 1000 calls", "got 0.5 USDC back",
	} {
		if !strings.Contains(dev.Output(), want) {
			t.Errorf("%q is not in:\n%s", want, dev.Output())
		}
	}
	if lines := strings.Count(dev.Output(), "\n"); lines > 2*45 {
		t.Errorf("%d lines do not fit on two screens", lines)
	}
	commands := regexp.MustCompile(`(?m)^  # .*\n  (.*)$`).FindAllStringSubmatch(dev.Output(), -1)
	if len(commands) < 4 {
		t.Fatalf("too few commands in:\n%s", dev.Output())
	}
	for _, command := range commands {
		shell := exec.Command("sh", "-c", command[1])
		shell.Env = harness.Env{"HOME": t.TempDir()}.List()
		if output, err := shell.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", command[1], err, output)
		}
	}
	dev.Stop()
	if err := dev.Wait(); err != nil || strings.Contains(dev.Output(), "level=") {
		t.Errorf("dev ended with %v and printed:\n%s", err, dev.Output())
	}
}
