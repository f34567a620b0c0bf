package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/setting"
)

// A Fork is evidence that one key signed two logs that disagree. Checking it needs no service.
type Fork struct {
	Key string `json:"key"`
	// Shorter and Longer are signed checkpoints. They may be of equal size.
	Shorter string `json:"shorter"`
	Longer  string `json:"longer"`
	// Root is the hash of as many of the longer log's entries as the shorter has, and Proof its consistency proof in the longer.
	Root  logformat.Hash   `json:"root"`
	Proof []logformat.Hash `json:"proof"`
	// Epochs holds the longer log's declarations, to show that none admits the loss.
	Epochs []Declaration `json:"epochs"`
}

// A Declaration is the leaf that opens an epoch, with its audit path.
type Declaration struct {
	Index int64            `json:"index"`
	Leaf  jsontext.Value   `json:"declaration"`
	Proof []logformat.Hash `json:"proof"`
}

// open returns the epoch, if this is a declaration in the tree.
func (d Declaration) open(tree logformat.Checkpoint) (epoch logformat.Epoch, ok bool) {
	return epoch, json.Unmarshal(d.Leaf, &epoch) == nil && includes(tree, d.Index, d.hash(), d.Proof)
}

func (d Declaration) hash() logformat.Hash { return logformat.LeafHash(canonical(d.Leaf)) }

// Check returns the two checkpoints if the evidence proves a fork, and otherwise says why it does not.
func (f *Fork) Check() (shorter, longer logformat.Checkpoint, err error) {
	if shorter, err = logformat.OpenCheckpoint(f.Shorter, f.Key); err != nil {
		return shorter, longer, err
	}
	if longer, err = logformat.OpenCheckpoint(f.Longer, f.Key); err != nil {
		return shorter, longer, err
	}
	switch {
	case !beginsWith(longer, shorter.Size, f.Root, f.Proof):
		return shorter, longer, errors.New("the proof does not show how the longer log begins")
	case f.Root == shorter.Root:
		return shorter, longer, errors.New("the two logs agree")
	case shorter.Epoch > longer.Epoch:
		return shorter, longer, errors.New("the shorter log is of a later epoch, which may declare the loss")
	}
	for number := shorter.Epoch + 1; number <= longer.Epoch; number++ {
		if !slices.ContainsFunc(f.Epochs, func(d Declaration) bool {
			epoch, ok := d.open(longer)
			return ok && epoch.Number == number && d.Index >= shorter.Size
		}) {
			return shorter, longer, fmt.Errorf("epoch %d may declare the loss", number)
		}
	}
	return shorter, longer, nil
}

func beginsWith(tree logformat.Checkpoint, size int64, root logformat.Hash, proof []logformat.Hash) bool {
	return tlog.CheckTree(logformat.Hashes[tlog.Hash](proof), tree.Size, tlog.Hash(tree.Root), size, tlog.Hash(root)) == nil
}

// extends reports whether the log begins with a checkpoint that is no longer than it.
// If it does not, the report gets the evidence, unless the service withholds it.
func (a *auditor) extends(ctx context.Context, earlier seenCheckpoint) (bool, error) {
	now := a.report.Checkpoint
	if earlier.Size == 0 {
		return true, nil
	}
	var proof logformat.Proof
	if err := a.get(ctx, &proof, "/discovery/log/consistency?from=%d&to=%d", earlier.Size, now.Size); err != nil {
		return false, err
	}
	if beginsWith(now, earlier.Size, earlier.Root, proof.Hashes) {
		return true, nil
	}
	fork := &Fork{Key: a.report.Key, Shorter: earlier.Signed, Longer: a.report.Signed, Root: now.Root, Proof: proof.Hashes, Epochs: a.declarations}
	if earlier.Size < now.Size {
		// A refusal only costs the evidence: the caller reports the fork all the same.
		if tree, err := a.frontierAt(ctx, earlier.Size); err == nil {
			fork.Root = tree.root()
		}
	}
	if _, _, err := fork.Check(); err == nil {
		a.report.Fork = fork
	}
	return false, nil
}

// An Observation is what another observer's report says of the log.
type Observation struct {
	Key    string `json:"key"`
	Signed string `json:"signed"`
	Fork   *Fork  `json:"fork"`
}

// ReadObservation reads a report that `souk audit --json` printed.
func ReadObservation(report []byte) (*Observation, error) {
	var o Observation
	text, err := setting.DecodeText(report)
	if err := cmp.Or(err, json.Unmarshal(text, &o)); err != nil {
		return nil, fmt.Errorf("it is not a report from `souk audit --json`: %w", err)
	}
	return &o, nil
}

// Head audits only the checkpoint: against earlier audits, and against Config.Other.
func Head(ctx context.Context, config Config) (*Report, error) {
	return run(ctx, config, func(a *auditor) error {
		_, err := a.verifyHead(ctx)
		return err
	})
}

// checkOther holds the log to the checkpoint that another observer was shown.
func (a *auditor) checkOther(ctx context.Context) error {
	checkpoint, err := logformat.OpenCheckpoint(a.Other.Signed, a.Other.Key)
	if err != nil {
		return fmt.Errorf("the other observer's report has no valid checkpoint: %w", err)
	}
	a.report.Other = &Comparison{Checkpoint: checkpoint, Signed: a.Other.Signed}
	now := a.report.Checkpoint
	declared := slices.IndexFunc(a.report.Epochs, func(e DeclaredEpoch) bool { return e.Number > checkpoint.Epoch && e.Kept < checkpoint.Size })
	switch {
	case a.Other.Key != a.report.Key:
		a.fail(CodeKeyChanged, "", "The other observer was shown a log under another key, %.120s. It is of another service, or from before the key was replaced.", a.Other.Key)
	case declared >= 0:
		e := a.report.Epochs[declared]
		a.fail(CodeEntriesLost, "", "Epoch %d keeps %d of the %d entries that the other observer saw, so the two cannot be compared. Ask for a newer report.", e.Number, e.Kept, checkpoint.Size)
	case checkpoint.Size > now.Size || checkpoint.Epoch > now.Epoch:
		a.fail(CodeLogTruncated, "", "The other observer was shown %d entries in epoch %d, and the log now has %d in epoch %d. "+
			"Give them this audit's --json report to compare: if the logs have forked, theirs can prove it.", checkpoint.Size, checkpoint.Epoch, now.Size, now.Epoch)
	default:
		if a.report.Other.Agrees, err = a.extends(ctx, seenCheckpoint{checkpoint, a.Other.Signed}); err == nil && !a.report.Other.Agrees {
			a.fail(CodeLogForked, "", "The log does not begin with the %d entries that it signed for the other observer.", checkpoint.Size)
		}
	}
	return err
}
