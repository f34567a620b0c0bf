// Package wallet keeps a buyer's key, the limits that its owner has set, the record of what it has signed, and its payment channels.
//
// All are files in one folder, so any number of processes can share a wallet. A payment is
// written to the record, under a file lock, before it is signed. So no crash or race can pass a limit.
package wallet

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/privatefile"
	"github.com/souk402/souk/internal/platform/setting"
)

// ErrNoKey means that the wallet has not been made.
var ErrNoKey = errors.New("there is no wallet")

// A Wallet is safe for concurrent use.
type Wallet struct {
	dir string
	now func() time.Time

	lastLimits atomic.Pointer[limitsReading]

	mu   sync.Mutex
	days map[string]*day // the recent files of the record, by name
}

// At returns the wallet under a data folder. It does no I/O.
func At(dataDir string) *Wallet {
	return &Wallet{dir: filepath.Join(dataDir, "wallet"), now: time.Now}
}

// KeyFile returns the path of the secret key.
func (w *Wallet) KeyFile() string { return filepath.Join(w.dir, "key") }

// Create stores the wallet's key. It never replaces one.
func (w *Wallet) Create(key *keypair.Full) error {
	err := privatefile.Create(w.KeyFile(), []byte(key.Seed()+"\n"))
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("there is a wallet already, and its key in %s is never replaced; for another, set DATA_DIR", w.KeyFile())
	}
	return err
}

// Key returns the wallet's key, or ErrNoKey.
func (w *Wallet) Key() (*keypair.Full, error) {
	key, err := setting.ReadKeyFile(w.KeyFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w in %s", ErrNoKey, w.dir)
	}
	return key, err
}

// locked runs work while no other goroutine or process does. The kernel frees the lock of a process that dies.
func (w *Wallet) locked(work func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := os.MkdirAll(w.recordDir(), 0o700); err != nil {
		return err
	}
	lock, err := os.OpenFile(filepath.Join(w.dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("lock the wallet: %w", err)
	}
	return work()
}
