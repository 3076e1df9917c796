// Package restic runs restic, as of the image's version 0.14, so that it stores and returns only whole streams.
package restic

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

const (
	// restic takes a lock for stale 30 minutes after it was last renewed.
	lockPatience = 35 * time.Minute
	lockPause    = 20 * time.Second
	// stopPatience is how long an interrupted restic has to remove its lock.
	stopPatience = 15 * time.Second
)

// Repository is where backups are kept.
type Repository struct {
	// Note, if set, is told of waits.
	Note func(string)

	variables map[string]string
	caFile    string
}

// At returns the repository at any address that restic takes.
func At(address, password string) *Repository {
	return &Repository{variables: map[string]string{keyRepository: address, keyPassword: password}}
}

// process is one run of restic.
type process struct {
	*exec.Cmd
	repository     *Repository
	stdout, stderr bytes.Buffer
}

// command passes the secrets in the environment, and nothing of this process's own.
func (r *Repository) command(ctx context.Context, args ...string) *process {
	p := &process{Cmd: exec.CommandContext(ctx, "restic", args...), repository: r}
	// The cache would not outlive the Job.
	p.Args = append(p.Args, "--no-cache")
	if r.caFile != "" {
		p.Args = append(p.Args, "--cacert="+r.caFile)
	}
	p.Env = []string{"TZ=UTC", "TMPDIR=" + os.TempDir()}
	for key, value := range r.variables {
		p.Env = append(p.Env, key+"="+value)
	}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	// This is the one signal at which restic removes its lock.
	p.Cancel = func() error { return p.Process.Signal(os.Interrupt) }
	p.WaitDelay = stopPatience
	return p
}

// outcome explains the error of Run or Wait.
func (p *process) outcome(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return p.repository.explain(p.Args[1], p.stderr.String(), err)
}

func (r *Repository) run(ctx context.Context, args ...string) (*process, error) {
	p := r.command(ctx, args...)
	return p, p.outcome(ctx, p.Run())
}

// whenUnlocked repeats work that found the repository locked. It removes the locks of processes that have died, and
// waits for the others.
func (r *Repository) whenUnlocked(ctx context.Context, work func() error) error {
	began := time.Now()
	for try := 0; ; try++ {
		err := work()
		if !errors.Is(err, ErrLocked) || time.Since(began) > lockPatience {
			return err
		}
		if try > 0 {
			if r.Note != nil {
				r.Note(fmt.Sprintf("waited %s for another restic's lock; that of a dead one ends after 30m", time.Since(began).Round(time.Second)))
			}
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(lockPause):
			}
		}
		if _, err := r.run(ctx, "unlock"); err != nil {
			return err
		}
	}
}

// runLocking is for a command that takes a lock.
func (r *Repository) runLocking(ctx context.Context, args ...string) error {
	return r.whenUnlocked(ctx, func() error {
		_, err := r.run(ctx, args...)
		return err
	})
}

// Prepare proves that the repository opens, and creates it if the server says that there is none.
func (r *Repository) Prepare(ctx context.Context) (created bool, err error) {
	_, err = r.run(ctx, "cat", "config", "--no-lock")
	if !errors.Is(err, ErrMissing) {
		return false, err
	}
	_, err = r.run(ctx, "init")
	return err == nil, err
}

// Read hands a snapshot's file to consume. The stream ends in an error unless restic has proved all of it. Reading takes
// no lock, so it works on a repository that is full, read-only or locked by a cluster that is gone.
// A prune may so move the data away meanwhile. Therefore consume is called a second time before damage is believed.
func (r *Repository) Read(ctx context.Context, snapshot Snapshot, consume func(io.Reader) error) error {
	err := r.read(ctx, snapshot, consume)
	if errors.Is(err, ErrDamaged) {
		err = r.read(ctx, snapshot, consume)
	}
	return err
}

func (r *Repository) read(ctx context.Context, snapshot Snapshot, consume func(io.Reader) error) error {
	if len(snapshot.Paths) != 1 {
		return fmt.Errorf("restic's snapshot %.8s holds %d paths: want one", snapshot.ID, len(snapshot.Paths))
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stream, feed := io.Pipe()
	p := r.command(ctx, "dump", "--no-lock", snapshot.ID, snapshot.Paths[0])
	p.Stdout = feed
	ended := make(chan error, 1)
	go func() {
		err := p.outcome(ctx, p.Run())
		feed.CloseWithError(err)
		ended <- err
	}()
	if err := consume(stream); err != nil {
		// If restic failed first, its error is the cause, and stands.
		stop(err)
	}
	stream.Close()
	if err := <-ended; err != nil {
		return err
	}
	return context.Cause(ctx)
}

// Check proves that every backup's parts are there, without reading the data.
func (r *Repository) Check(ctx context.Context) error { return r.runLocking(ctx, "check", "--quiet") }

// Forget removes snapshots, and leaves their data for [Repository.Prune].
func (r *Repository) Forget(ctx context.Context, ids ...string) error {
	if len(ids) == 0 {
		return nil
	}
	return r.runLocking(ctx, append([]string{"forget", "--quiet"}, ids...)...)
}

// Prune frees the data that no snapshot uses, such as what a failed backup has uploaded.
func (r *Repository) Prune(ctx context.Context) error { return r.runLocking(ctx, "prune", "--quiet") }
