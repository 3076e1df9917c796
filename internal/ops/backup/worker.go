package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/ops/backup/restic"
	"github.com/lunar-csi/lunar/internal/ops/blockcopy"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

const (
	createdRepository = "Created the repository. Keep a copy of its password outside the cluster."
	// silentTimeout keeps a restic that hangs, where it shows no progress, from holding up all later runs.
	silentTimeout = 12 * time.Hour
)

var errBlank = errors.New("the volume reads as blank, so there is nothing to back up: if no pod has used it yet, start one")

// worker is a Job's side of the commands. Each line of its log shows as progress.
type worker struct {
	repository *restic.Repository
	log        io.Writer
}

// Work does a Job's task, and returns a sentence on what it did.
func Work(ctx context.Context, repository *restic.Repository, encodedTask string, log io.Writer) (string, error) {
	t, err := decodeTask(encodedTask)
	if err != nil {
		return "", err
	}
	w := worker{repository, log}
	repository.Note = w.note
	if t.isSilent() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, silentTimeout)
		defer cancel()
	}
	switch {
	case t.Prepare:
		return w.prepare(ctx)
	case t.Save != nil:
		return w.save(ctx, t.Device, *t.Save)
	case t.Load != nil:
		return w.load(ctx, t.Device, *t.Load)
	case t.List != nil:
		return "", w.list(ctx, *t.List)
	case t.Expire != nil:
		return w.expire(ctx, *t.Expire)
	case t.Forget != nil:
		return w.remove(ctx, t.Forget)
	}
	return "", errors.New("the task is empty")
}

func (w worker) note(line string) { fmt.Fprintln(w.log, line) }

func (w worker) prepare(ctx context.Context) (string, error) {
	created, err := w.repository.Prepare(ctx)
	if created {
		return createdRepository, nil
	}
	return "", err
}

// progressReader tells how much has been read.
type progressReader struct {
	io.Reader
	done     int64
	progress func(done int64)
}

func (r *progressReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	if n > 0 {
		r.done += int64(n)
		r.progress(r.done)
	}
	return n, err
}

func (w worker) watch(content io.Reader, verb string, size int64) io.Reader {
	return &progressReader{Reader: content, progress: blockcopy.Progress(w.log, verb, size)}
}

func (w worker) save(ctx context.Context, path string, t saveTask) (string, error) {
	device, err := blockcopy.Open(path, false)
	if err != nil {
		return "", err
	}
	defer device.Close()
	if err := checkRestorable(device, t); err != nil {
		return "", err
	}
	b, began := Backup{Record: t.Record}, time.Now()
	b.SizeBytes, b.SectorBytes = device.Size(), device.SectorSize()
	var summer *blockcopy.Summer
	written, err := w.repository.Write(ctx, restic.Stream{
		Host: b.Cluster, Name: b.fileName(), Tags: b.tags(), Time: b.Time, Size: b.SizeBytes,
		Open: func() io.Reader {
			content := w.watch(device.Reader(), "read", b.SizeBytes)
			if !t.Verify {
				return content
			}
			summer = blockcopy.NewSummer()
			return io.TeeReader(content, summer)
		},
	})
	if err != nil {
		return "", err
	}
	b.ID = written.ID
	message := fmt.Sprintf("backup %s: read %s in %s, of which %s was new",
		b.ShortID(), report.Bytes(b.SizeBytes), time.Since(began).Round(100*time.Millisecond), report.Bytes(written.NewBytes))
	if !t.Verify {
		return message, nil
	}
	return message + ", and verified it", w.readBack(ctx, b, summer.Summary())
}

// checkRestorable refuses a blank volume that needs a format, which a restored one never gets. As a backup it would
// displace the good ones.
func checkRestorable(device *blockcopy.Device, t saveTask) error {
	if settings := t.Record.Settings; settings.Block && settings.Encryption != workspace.LUKS {
		return nil
	}
	err := blockcopy.CheckFormatted(device, t.VolumeID)
	if errors.Is(err, blockcopy.ErrUnformatted) {
		return errBlank
	}
	return err
}

// readBack removes a backup that is proved bad, since it would count towards those that are kept.
func (w worker) readBack(ctx context.Context, b Backup, want blockcopy.Summary) error {
	var summer *blockcopy.Summer
	err := w.repository.Read(ctx, b.snapshot(), func(content io.Reader) error {
		summer = blockcopy.NewSummer()
		_, err := io.Copy(summer, w.watch(content, "verified", b.SizeBytes))
		return err
	})
	if err == nil && summer.Summary() != want {
		err = fmt.Errorf("%w (it returns other data than the volume gave)", restic.ErrDamaged)
	}
	if errors.Is(err, restic.ErrDamaged) {
		err = errors.Join(err, w.repository.Forget(ctx, b.ID))
	}
	if err != nil {
		return fmt.Errorf("read the backup back: %w", err)
	}
	return nil
}

func (w worker) load(ctx context.Context, path string, b Backup) (string, error) {
	device, err := blockcopy.Open(path, true)
	if err != nil {
		return "", err
	}
	defer device.Close()
	if err := device.CheckSectors(b.SectorBytes); err != nil {
		return "", err
	}
	var summary blockcopy.Summary
	err = w.repository.Read(ctx, b.snapshot(), func(content io.Reader) (err error) {
		summary, err = blockcopy.Fill(ctx, device, content, b.SizeBytes, blockcopy.Progress(w.log, "restored", b.SizeBytes))
		return err
	})
	switch {
	case errors.Is(err, restic.ErrDamaged):
		return "", fmt.Errorf("backup %s cannot be read, so name an older one with --backup: %w", b.ShortID(), err)
	case err != nil:
		return "", fmt.Errorf("backup %s: %w", b.ShortID(), err)
	}
	if err := blockcopy.Verify(ctx, device, summary, blockcopy.Progress(w.log, "verified", b.SizeBytes)); err != nil {
		return "", err
	}
	return fmt.Sprintf("wrote and verified %s of data in %s", report.Bytes(summary.DataBytes), report.Bytes(b.SizeBytes)), nil
}

func (w worker) catalog(ctx context.Context) (Catalog, error) {
	snapshots, damaged, err := w.repository.Snapshots(ctx, ownTag)
	if err != nil {
		return Catalog{}, err
	}
	c := Catalog{Backups: []Backup{}}
	for _, id := range damaged {
		c.Unreadable = append(c.Unreadable, fmt.Sprintf("%.8s: restic cannot load it", id))
	}
	for _, snapshot := range snapshots {
		b, err := backupOf(snapshot)
		if err != nil {
			c.Unreadable = append(c.Unreadable, fmt.Sprintf("%.8s: %v", snapshot.ID, err))
			continue
		}
		c.Backups = append(c.Backups, b)
	}
	slices.SortStableFunc(c.Backups, func(a, b Backup) int { return a.Time.Compare(b.Time) })
	return c, nil
}

func (w worker) list(ctx context.Context, t listTask) error {
	c, err := w.catalog(ctx)
	if err != nil {
		return err
	}
	if len(t.Claims) > 0 {
		c.Backups = slices.DeleteFunc(c.Backups, func(b Backup) bool { return !slices.Contains(t.Claims, b.Claim()) })
	}
	text, err := json.Marshal(c)
	if err != nil {
		return err
	}
	// The last line shows as progress, so the result is not to be the last.
	_, err = fmt.Fprintf(w.log, "%s%s\nfound %d backups\n", resultPrefix, text, len(c.Backups))
	return err
}

// remove forgets backups, and frees the space that no others use.
func (w worker) remove(ctx context.Context, ids []string) (string, error) {
	if slices.ContainsFunc(ids, func(id string) bool { return id == "" || strings.Trim(id, "0123456789abcdef") != "" }) {
		return "", fmt.Errorf("%q are not the IDs of backups", ids)
	}
	w.note(fmt.Sprintf("removing %d backups", len(ids)))
	if err := w.repository.Forget(ctx, ids...); err != nil {
		return "", err
	}
	w.note("freeing space")
	return fmt.Sprintf("Backups removed: %d.", len(ids)), w.repository.Prune(ctx)
}
