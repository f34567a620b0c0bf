//go:build slow

package e2e

import (
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/souk402/souk/internal/platform/sharedtest"
	"github.com/souk402/souk/test/harness"
)

func TestInstalledCopiesRunOutsideTheCheckout(t *testing.T) {
	for name, script := range map[string]string{
		"release archive": `"$REPOSITORY/deploy/release" v0.0.0 . "$PLATFORM" && shasum -c *.sha256 && tar -xzf *.tar.gz --strip-components=1`,
		"git URL":         `git clone -q "file://$REPOSITORY" clone && CGO_ENABLED=0 GOBIN=$PWD go -C clone install -trimpath ./cmd/souk && rm -rf clone`,
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			install := exec.Command("sh", "-c", script)
			install.Dir = dir
			install.Env = append(os.Environ(), "REPOSITORY="+sharedtest.Root(), "PLATFORM="+runtime.GOOS+"/"+runtime.GOARCH)
			if output, err := install.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
			dev := exec.Command(filepath.Join(dir, "souk"), "dev", "--exit")
			dev.Dir, dev.Env = dir, harness.Env{"PORT": harness.FreePort()}.List()
			// The other tests run as root when this one does, so this one covers a plain user.
			if os.Geteuid() == 0 {
				runAsNobody(t, dev)
			}
			if output, err := dev.CombinedOutput(); err != nil || !strings.Contains(string(output), "Every sample payment settled") {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
}

func runAsNobody(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	nobody, err := user.Lookup("nobody")
	if err != nil {
		t.Fatal(err)
	}
	id, _ := strconv.Atoi(nobody.Uid)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(id), Gid: uint32(id)}}
	for _, dir := range []string{cmd.Dir, filepath.Dir(cmd.Dir)} {
		if err := os.Chmod(dir, 0o755); err != nil {
			t.Fatal(err)
		}
	}
}
