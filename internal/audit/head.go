package audit

import (
	"cmp"
	"context"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/souk402/souk/bazaar/logformat"
)

// verifyHead fetches the latest checkpoint and checks it against what earlier audits saw.
// It reports false if the key did not sign it, so that nothing can be verified.
func (a *auditor) verifyHead(ctx context.Context) (bool, error) {
	var head logformat.Head
	if err := a.get(ctx, &head, "/discovery/log"); err != nil {
		return false, err
	}
	return a.checkHead(ctx, head)
}

func (a *auditor) trustedKey(head logformat.Head) string { return cmp.Or(a.Key, a.State.Key, head.Key) }

func (a *auditor) checkHead(ctx context.Context, head logformat.Head) (bool, error) {
	key := a.trustedKey(head)
	a.report.Key, a.report.Signed = key, head.Signed
	if head.Key != key {
		a.fail(CodeKeyChanged, "", "The log's key is now %.120s, not %s. If its operator confirms the new key, pass it as --key.", head.Key, key)
		return false, nil
	}
	checkpoint, err := logformat.OpenCheckpoint(head.Signed, key)
	if err != nil {
		a.fail(CodeBadCheckpoint, "", "The checkpoint does not verify: %.200s.", err)
		return false, nil
	}
	a.report.Checkpoint = checkpoint
	newEpoch, err := a.checkEpochs(ctx, head.Epochs)
	if err != nil {
		return false, err
	}
	if err := a.checkGrowth(ctx, newEpoch); err != nil {
		return false, err
	}
	if a.Other != nil {
		if err := a.checkOther(ctx); err != nil {
			return false, err
		}
	}
	if a.State.Key == "" {
		a.next.Read = new(checkpoint.Size)
	}
	// An audit of one listing must not hide a change from the next audit of them all, so this does not move with the checkpoint.
	a.firstNew = a.next.unread()
	a.next.Key, a.next.Read = key, new(a.firstNew)
	a.next.remember(seenCheckpoint{Checkpoint: checkpoint, Signed: head.Signed})
	return true, nil
}

// checkEpochs proves the declarations, and returns the first not seen before.
func (a *auditor) checkEpochs(ctx context.Context, entries []logformat.Entry) (firstNew *DeclaredEpoch, _ error) {
	a.next.Epochs = nil
	for _, entry := range entries {
		if entry.Index < 0 || entry.Index >= a.report.Checkpoint.Size {
			break
		}
		var proof logformat.Proof
		if err := a.get(ctx, &proof, "/discovery/log/inclusion?index=%d&size=%d", entry.Index, a.report.Checkpoint.Size); err != nil {
			return nil, err
		}
		d := Declaration{Index: entry.Index, Leaf: entry.Declaration, Proof: proof.Hashes}
		epoch, ok := d.open(a.report.Checkpoint)
		if !ok || epoch.Number != len(a.report.Epochs)+2 {
			break
		}
		declared := DeclaredEpoch{Epoch: epoch, Kept: entry.Index}
		if firstNew == nil && !slices.Contains(a.State.Epochs, d.hash()) {
			firstNew = &declared
		}
		a.declarations, a.report.Epochs, a.next.Epochs = append(a.declarations, d), append(a.report.Epochs, declared), append(a.next.Epochs, d.hash())
	}
	if proved := len(a.report.Epochs) + 1; proved != a.report.Checkpoint.Epoch {
		a.fail(CodeLogDamaged, "", "The checkpoint is of epoch %d, but the declarations in the log lead to epoch %d.", a.report.Checkpoint.Epoch, proved)
	}
	return firstNew, nil
}

// checkGrowth proves that the log has only grown since it was last seen, or
// else that what it lost was declared.
func (a *auditor) checkGrowth(ctx context.Context, declared *DeclaredEpoch) error {
	seen, ok := a.next.latest()
	if !ok {
		return nil
	}
	a.report.Earlier = seen.Signed
	if declared != nil && declared.Kept < seen.Size {
		if a.AcceptEpoch < a.report.Checkpoint.Epoch {
			a.fail(CodeEntriesLost, "", "Epoch %d keeps %d of the %d entries seen here before. If the operator's reason satisfies you, pass --accept-epoch %d.",
				declared.Number, declared.Kept, seen.Size, a.report.Checkpoint.Epoch)
		}
		a.next.forgetAfter(declared.Kept)
		seen, _ = a.next.latest()
	}
	now := a.report.Checkpoint
	if now.Size < seen.Size {
		a.fail(CodeLogTruncated, "", "The log had %d entries and now has %d, and no epoch declares the loss.", seen.Size, now.Size)
		return nil
	}
	if extends, err := a.extends(ctx, seen); extends || err != nil {
		a.report.Extends = seen.Size
		return err
	}
	a.report.Earlier = seen.Signed
	a.fail(CodeLogForked, "", "The log does not begin with the %d entries that it signed before, and no epoch declares their loss.", seen.Size)
	return nil
}

func includes(tree logformat.Checkpoint, index int64, leaf logformat.Hash, proof []logformat.Hash) bool {
	return tlog.CheckRecord(logformat.Hashes[tlog.Hash](proof), tree.Size, tlog.Hash(tree.Root), index, tlog.Hash(leaf)) == nil
}

// canonical undoes any reformatting of a value by a proxy or an encoder.
// Invalid JSON is returned unchanged, and so matches no hash.
func canonical(value jsontext.Value) jsontext.Value {
	value = value.Clone()
	_ = value.Canonicalize()
	return value
}
