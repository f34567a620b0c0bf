package embedded

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

const (
	socketPrefix = "/tmp/souk-postgres-"
	// dataLink leads from a socket's folder to the data that it serves.
	dataLink = "data"
)

// A cluster is a Postgres data folder and the means to run a server on it.
type cluster struct {
	dir        string // holds the data folder, its lock and its log
	bin        string
	account    *syscall.Credential // whom the server runs as; nil for ourselves
	durability Durability
}

func openCluster(ctx context.Context, dir string, durability Durability) (*cluster, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return nil, err
	}
	c := &cluster{dir: dir, durability: durability}
	if c.account, err = unprivilegedAccount(); err != nil {
		return nil, err
	}
	major, err := firstNumber(filepath.Join(c.dataPath(), "PG_VERSION"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if c.bin, err = findBinaries(ctx, major); err != nil {
		return nil, err
	}
	return c, c.makeSocketFolder()
}

func (c *cluster) dataPath() string { return filepath.Join(c.dir, "postgres") }
func (c *cluster) logPath() string  { return filepath.Join(c.dir, "postgres.log") }

// socketPath is not under dir because a socket's path may be only about 100 bytes long.
func (c *cluster) socketPath() string {
	digest := sha256.Sum256([]byte(c.dir))
	return fmt.Sprintf("%s%x", socketPrefix, digest[:8])
}

func (c *cluster) url() string {
	return "postgres://souk@/postgres?port=5432&sslmode=disable&host=" + url.QueryEscape(c.socketPath())
}

func (c *cluster) makeSocketFolder() error {
	if err := c.makePrivate(c.socketPath()); err != nil {
		return err
	}
	// Only sweep reads the link, and another process may have made it, or just removed the folder.
	_ = os.Symlink(c.dir, filepath.Join(c.socketPath(), dataLink))
	return nil
}

// makePrivate makes a folder that only the server's account can enter. The
// socket asks for no password, so a folder that someone else prepared is refused.
func (c *cluster) makePrivate(path string) error {
	owner := uint32(os.Geteuid())
	err := os.Mkdir(path, 0o700)
	if c.account != nil {
		owner = c.account.Uid
		if err == nil {
			err = os.Chown(path, int(owner), int(c.account.Gid))
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || !info.IsDir() || stat.Uid != owner || info.Mode().Perm()&0o007 != 0 {
		return fmt.Errorf("%s must be a folder that belongs to user %d and is closed to others", path, owner)
	}
	return nil
}

// run serves the data until ctx ends or the server dies.
func (c *cluster) run(ctx context.Context) error {
	// Linux signals a child when the thread that started it ends, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	if err := c.initialize(ctx); err != nil {
		return err
	}
	data, err := os.Open(c.dataPath())
	if err != nil {
		return err
	}
	defer data.Close()
	// Every server process inherits this lock, so holding it proves that none has
	// outlived a killed Souk, and that a leftover pid file is stale.
	if err := lock(ctx, data, func() { _ = c.signal(syscall.SIGINT) }); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(filepath.Join(c.dataPath(), "postmaster.pid")), os.RemoveAll(c.socketPath())); err != nil {
		return err
	}
	if err := c.makeSocketFolder(); err != nil {
		return err
	}
	defer os.RemoveAll(c.socketPath())

	// Statements stay out of the log because they carry payments.
	args := []string{"-k", c.socketPath(), "-p", "5432", "--listen_addresses=", "--max_connections=400",
		"--jit=off", "--log_checkpoints=off", "--log_min_error_statement=panic", "--log_error_verbosity=terse"}
	if c.durability == Throwaway {
		args = append(args, "--fsync=off", "--full_page_writes=off")
	}
	return errors.Join(errors.New("the server stopped"), c.execute(ctx, "postgres", data, args...))
}

// initialize creates the data in a staging folder, so that a crash leaves nothing half made.
func (c *cluster) initialize(ctx context.Context) error {
	if _, err := os.Stat(c.dataPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	staging := c.dataPath() + ".new"
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	if err := c.makePrivate(staging); err != nil {
		return err
	}
	data, err := os.Open(staging)
	if err != nil {
		return err
	}
	defer data.Close()
	args := []string{"--username=souk", "--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--locale=C"}
	if c.durability == Throwaway {
		args = append(args, "--no-sync")
	}
	if err := c.execute(ctx, "initdb", data, args...); err != nil {
		return err
	}
	return os.Rename(staging, c.dataPath())
}

// execute runs one of Postgres's programs on the open data folder.
func (c *cluster) execute(ctx context.Context, program string, data *os.File, args ...string) error {
	log, err := os.Create(c.logPath())
	if err != nil {
		return err
	}
	defer log.Close()

	path := data.Name()
	if c.account != nil && runtime.GOOS == "linux" {
		// The account may not be allowed through root's folders; the descriptor skips them.
		path = "/proc/self/fd/3"
	}
	cmd := exec.CommandContext(ctx, filepath.Join(c.bin, program), append([]string{"-D", path}, args...)...)
	cmd.Dir, cmd.Env = "/", []string{"LC_ALL=C", "TZ=UTC"}
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, []*os.File{data}
	// Its own process group keeps Ctrl-C from stopping the server before Souk has finished.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: c.account, Setpgid: true}
	stopWithParent(cmd.SysProcAttr)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGINT) }
	if err := cmd.Run(); err != nil {
		output, _ := os.ReadFile(c.logPath())
		output = bytes.TrimSpace(output)
		return fmt.Errorf("%s: %w: %s", program, err, strings.Join(strings.Fields(string(output[max(0, len(output)-400):])), " "))
	}
	return nil
}

func (c *cluster) signal(signal syscall.Signal) error {
	pid, err := firstNumber(filepath.Join(c.dataPath(), "postmaster.pid"))
	if err != nil {
		return err
	}
	return syscall.Kill(pid, signal)
}

// firstNumber reads the positive number on a file's first line.
func firstNumber(path string) (int, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	line, _, _ := strings.Cut(string(data), "\n")
	number, err := strconv.Atoi(line)
	if err != nil || number <= 0 {
		return 0, fmt.Errorf("%s does not start with a number", path)
	}
	return number, nil
}

// unprivilegedAccount returns whom to run the server as, since it refuses to run as root.
func unprivilegedAccount() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	for _, name := range []string{"postgres", "nobody"} {
		account, err := user.Lookup(name)
		if err != nil {
			continue
		}
		uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
		gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
		if uidErr == nil && gidErr == nil {
			return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
		}
	}
	return nil, errors.New("it cannot run as root, and there is no postgres or nobody user to run it as")
}
