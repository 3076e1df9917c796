package repair

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"syscall"

	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/host/filesystem"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
	"github.com/lunar-csi/lunar/internal/ops/blockcopy"
)

const (
	resultVersion = 1
	// maxResult is what a termination message holds, and maxOutput what is kept of a tool's words.
	maxResult = 4096
	maxOutput = 3000
	// maxPasses bounds the runs of e2fsck, one of whose repairs can lay bare the need for another.
	maxPasses = 4
)

// Verdict is the state in which a filesystem was left.
type Verdict string

// The verdicts.
const (
	Clean    Verdict = "clean"
	Damaged  Verdict = "damaged"
	Repaired Verdict = "repaired"
)

// Result is what the Job reports.
type Result struct {
	Version int     `json:"version"`
	FSType  string  `json:"fsType"`
	Verdict Verdict `json:"verdict"`
	// Unreplayed means that a check has passed over a journal, and Orphans that a repair has put files in lost+found.
	Unreplayed bool `json:"unreplayed,omitempty"`
	Orphans    bool `json:"orphans,omitempty"`
	// Output is the end of what the tool printed.
	Output string `json:"output"`
}

// Encode returns the Job's termination message.
func (r Result) Encode() string {
	for {
		// Strings and numbers always encode.
		text, _ := json.Marshal(r)
		if len(text) <= maxResult {
			return string(text)
		}
		_, r.Output, _ = strings.Cut(r.Output, "\n")
	}
}

// Fsck is the work of the Job.
type Fsck struct {
	Device string
	// FSType is empty for whichever filesystem the device holds.
	FSType          string
	Repair, ZeroLog bool
	Log             io.Writer
}

// Run returns an error only if the filesystem could not be checked, or not be repaired.
func (f Fsck) Run(ctx context.Context) (Result, error) {
	fsType, err := f.identify()
	if err != nil {
		return Result{}, err
	}
	words := &transcript{}
	f.Log = io.MultiWriter(f.Log, words)
	run := f.ext4
	if fsType == csiargs.XFS {
		run = f.xfs
	}
	verdict, err := run(ctx)
	if err != nil {
		return Result{}, fmt.Errorf("%w\n%s", err, strings.TrimSpace(words.String()))
	}
	return Result{
		Version: resultVersion, FSType: fsType, Verdict: verdict, Output: words.String(),
		Unreplayed: !f.Repair && words.unreplayed, Orphans: f.Repair && words.orphans,
	}, nil
}

// identify never lets a tool loose on another kind of content, in which it might find a stray superblock.
func (f Fsck) identify() (string, error) {
	device, err := blockcopy.Open(f.Device, false)
	if err != nil {
		return "", err
	}
	defer device.Close()
	content, err := filesystem.Inspect(device)
	switch {
	case err != nil:
		return "", err
	case content.Type == filesystem.LUKS:
		return "", errors.New("the volume is encrypted, and its PersistentVolume does not say so: import it with --luks-secret")
	case content.Type != "" && f.FSType != "" && content.Type != f.FSType:
		return "", fmt.Errorf("the volume holds %s, and its PersistentVolume says %s: import it with the right filesystem", content.Type, f.FSType)
	case content.Type != "":
		return content.Type, nil
	}
	offset, err := filesystem.FirstData(device, device.Size())
	switch {
	case err != nil:
		return "", err
	case offset < 0:
		return "", errors.New("the volume is blank: it has no filesystem to check")
	}
	// A volume that names no filesystem was formatted with ext4, unless it was imported. e2fsck then finds no superblock.
	return cmp.Or(f.FSType, csiargs.Ext4), nil
}

func (f Fsck) ext4(ctx context.Context) (Verdict, error) {
	const uncorrected, failed = 4, 8
	if !f.Repair {
		switch status, err := f.tool(ctx, "e2fsck", "-f", "-n"); {
		case err != nil || status == 0:
			return Clean, err
		case status&uncorrected != 0:
			return Damaged, nil
		default:
			return "", fmt.Errorf("e2fsck could not check the filesystem (status %d): revert or restore the claim", status)
		}
	}
	verdict := Clean
	for range maxPasses {
		status, err := f.tool(ctx, "e2fsck", "-f", "-y")
		if err != nil || status == 0 {
			return verdict, err
		}
		if status >= failed {
			break
		}
		verdict = Repaired
	}
	return "", errors.New("e2fsck could not repair the filesystem: revert or restore the claim")
}

func (f Fsck) xfs(ctx context.Context) (Verdict, error) {
	const damaged, dirtyLog, corrected = 1, 2, 4
	options := []string{"-n"}
	if f.Repair {
		options = []string{"-e"}
	}
	if f.Repair && f.ZeroLog {
		options = append(options, "-L")
	}
	switch status, err := f.tool(ctx, "xfs_repair", options...); {
	case err != nil || status == 0:
		return Clean, err
	case !f.Repair && status == damaged:
		return Damaged, nil
	case status == corrected:
		return Repaired, nil
	case status == dirtyLog:
		return "", errors.New("the XFS log has changes that only a mount can replay: start the pod once or, if the volume does not mount, " +
			"add --zero-log, which loses them")
	default:
		return "", fmt.Errorf("xfs_repair has given up (status %d): revert or restore the claim", status)
	}
}

// tool returns a program's exit status. Its output is passed on as it comes, since it may run for hours.
func (f Fsck) tool(ctx context.Context, name string, options ...string) (status int, _ error) {
	path, err := hostexec.Find("", name)
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, path, append(options, f.Device)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"LC_ALL=C"}, f.Log, f.Log
	// e2fsck then stops at a safe place.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() && ctx.Err() == nil {
		return exit.ExitCode(), nil
	}
	if err != nil {
		return 0, fmt.Errorf("run %s: %w", name, err)
	}
	return 0, nil
}

var (
	unreplayedWords = regexp.MustCompile(`skipping journal recovery|valuable metadata changes in a log`)
	orphanWords     = regexp.MustCompile(`Connect to /lost\+found|moving to lost\+found`)
)

// transcript keeps the end of a tool's output, and what matters from the rest.
type transcript struct {
	tail                []byte
	unreplayed, orphans bool
}

func (t *transcript) Write(data []byte) (int, error) {
	t.tail = append(t.tail, data...)
	t.unreplayed = t.unreplayed || unreplayedWords.Match(t.tail)
	t.orphans = t.orphans || orphanWords.Match(t.tail)
	if len(t.tail) > maxOutput {
		t.tail = t.tail[len(t.tail)-maxOutput:]
		t.tail = t.tail[bytes.IndexByte(t.tail, '\n')+1:]
	}
	return len(data), nil
}

func (t *transcript) String() string { return strings.ReplaceAll(string(t.tail), "\n\n", "\n") }
