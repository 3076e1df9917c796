package backup

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

// cleanUpTimeout is what an interrupted command may still take.
const cleanUpTimeout = 2 * time.Minute

// Catalog is what a repository holds.
type Catalog struct {
	// Backups start with the oldest.
	Backups []Backup `json:"backups"`
	// Unreadable has the ID of each snapshot that may be a backup of any claim, and why it cannot be told.
	Unreadable []string `json:"unreadable,omitempty"`
}

// List reads the backups of some claims, or of all, through a Job that changes nothing.
func List(ctx context.Context, w *workspace.Workspace, secret string, claims []types.NamespacedName) (c Catalog, err error) {
	t := task{List: &listTask{Claims: claims}}
	s := w.Scratch(scratchID("catalog-", secret+t.encode()))
	// The Job of a command that was killed has an old answer.
	if err := s.Clean(ctx); err != nil {
		return c, err
	}
	defer func() { err = errors.Join(err, evenIfInterrupted(ctx, s.Clean)) }()
	if _, err := runTask(ctx, s, secret, t); err != nil {
		return c, fmt.Errorf("list the backups: %w", err)
	}
	log, err := s.JobLog(ctx, jobName)
	if err != nil {
		return c, fmt.Errorf("list the backups: %w", err)
	}
	err = decodeResult(log, &c)
	return c, err
}

func scratchID(prefix, subject string) string {
	return fmt.Sprintf("%s%.6x", prefix, sha256.Sum256([]byte(subject)))
}

func randomSuffix() string { return strings.ToLower(rand.Text()[:6]) }

// evenIfInterrupted cleans up, unless another run has taken over and may be using the same names.
func evenIfInterrupted(ctx context.Context, cleanUp func(context.Context) error) error {
	if ctx.Err() == nil {
		return cleanUp(ctx)
	}
	if errors.Is(context.Cause(ctx), errTurnLost) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	return cleanUp(ctx)
}

// find takes the start of an ID.
func (c Catalog) find(id string) (Backup, error) {
	id = strings.ToLower(strings.TrimSpace(id))
	found := slices.DeleteFunc(slices.Clone(c.Backups), func(b Backup) bool { return !strings.HasPrefix(b.ID, id) })
	switch {
	case len(id) < 8:
		return Backup{}, fmt.Errorf("%q is not the ID of a backup: want at least the 8 digits that backup --list shows", id)
	case len(found) == 0:
		return Backup{}, fmt.Errorf("there is no backup %s: see backup --list", id)
	case len(found) > 1:
		return Backup{}, fmt.Errorf("%d backups start with %s: give more of the ID, which backup --list -o json shows", len(found), id)
	}
	return found[0], nil
}

// Print writes a table.
func (c Catalog) Print(out io.Writer) {
	printer := report.NewPrinter(out)
	rows := [][]report.Cell{report.Row(report.Strong, "BACKUP", "TIME", "CLUSTER", "CLAIM", "UID", "SIZE", "HOLDS", "GROUP")}
	for _, b := range c.Backups {
		group := ""
		if b.Group != nil {
			group = b.Group.Name
		}
		rows = append(rows, report.Row(report.Plain, b.ShortID(), b.Time.UTC().Format(time.RFC3339), b.Cluster, b.Claim().String(),
			fmt.Sprintf("%.8s", b.UID), report.Bytes(b.SizeBytes), describe(b.Settings), group))
	}
	printer.Table(rows)
	for _, why := range c.Unreadable {
		printer.Line(report.Warning, "Left out restic's snapshot %s.", why)
	}
}

func describe(s workspace.Settings) string {
	content := s.FSType
	switch {
	case s.Block:
		content = "raw"
	case content == "":
		content = "filesystem"
	}
	if s.Encryption != "" {
		return workspace.LUKS + "+" + content
	}
	return content
}

// Forget removes backups by their IDs. Without apply it only shows them.
func Forget(ctx context.Context, w *workspace.Workspace, secret string, ids []string, apply bool, out io.Writer) error {
	all, err := List(ctx, w, secret, nil)
	if err != nil {
		return err
	}
	var doomed Catalog
	var t task
	for _, id := range ids {
		b, err := all.find(id)
		if err != nil {
			return err
		}
		doomed.Backups, t.Forget = append(doomed.Backups, b), append(t.Forget, b.ID)
	}
	doomed.Print(out)
	printer := report.NewPrinter(out)
	if !apply {
		printer.Line(report.Plain, "Nothing was changed. With --apply, these backups are removed for good.")
		return nil
	}
	return inTurn(ctx, w, func(ctx context.Context) error {
		// A killed run's Job may still hold the repository's lock.
		if _, err := sweep(ctx, w); err != nil {
			return err
		}
		r := &run{Workspace: w, Options: Options{Secret: secret}, printer: printer}
		_, err := r.onRepository(ctx, t)
		return err
	})
}
