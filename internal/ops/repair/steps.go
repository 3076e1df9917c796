package repair

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/ops/journal"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

const stepHold = "hold"

func (o *operation) hold() swap.Hold {
	return swap.Hold{Cluster: o.scratch.Kube, ID: o.journal.ID, Command: command, Claim: o.record.Claim}
}

func (o *operation) snapshotName() string { return "before-" + o.journal.ID }

func (o *operation) steps() []journal.Step {
	steps := []journal.Step{
		{Name: stepHold, Does: "keep pods away from the claim", Take: o.hold().Take},
		{Name: "check", Does: "check that nothing uses it", Take: o.checkUnused},
	}
	if o.record.SnapshotClass != "" {
		steps = append(steps, journal.Step{Name: "snapshot", Does: "take snapshot " + o.snapshotName(), Take: o.takeSnapshot, Long: true})
	}
	does := "check the filesystem, read-only"
	if o.Apply {
		does = "repair the filesystem"
	}
	return append(append(steps, journal.Step{Name: "fsck", Does: does, Take: o.runJob, Long: true}), o.lastSteps()...)
}

func (o *operation) lastSteps() []journal.Step {
	return []journal.Step{
		{Name: "clean", Does: "remove the temporary objects", Take: o.scratch.Clean, Long: true},
		{Name: "release", Does: "admit pods again", Take: o.hold().Release},
	}
}

func (o *operation) undoSteps() []journal.Step {
	if o.record.SnapshotClass == "" || o.Snapshotted {
		return o.lastSteps()
	}
	return append(o.lastSteps(), journal.Step{Name: "discard", Does: "delete the unfinished snapshot", Take: func(ctx context.Context) error {
		return o.scratch.DeleteSnapshot(ctx, o.record.Claim.Namespace, o.snapshotName())
	}})
}

func (o *operation) checkUnused(ctx context.Context) error {
	claim, pv, err := swap.ReadBound(ctx, o.scratch.Kube, o.Options.Claim)
	if err != nil {
		return err
	}
	if claim == nil || pv.UID != o.Volume.UID {
		return errors.New("it has changed since the plan was made: run the command again")
	}
	return swap.AwaitUnused(ctx, o.scratch.Kube, pv, claim)
}

func (o *operation) takeSnapshot(ctx context.Context) error {
	if _, err := o.scratch.TakeSnapshot(ctx, o.record.Claim, o.snapshotName(), o.record.SnapshotClass, nil); err != nil {
		return withoutSnapshot(err)
	}
	o.Snapshotted = true
	return nil
}

func (o *operation) runJob(ctx context.Context) error {
	// A second API server may have learnt of the hold a moment after the first.
	if err := (&swap.Users{Cluster: o.scratch.Kube}).CheckPods(ctx, o.record.Claim); err != nil {
		return err
	}
	settings, err := workspace.SettingsOf(o.Volume)
	if err != nil {
		return err
	}
	access := workspace.ReadUnlocked
	if o.Apply {
		access = workspace.WriteUnlocked
	}
	device, err := o.scratch.View(ctx, "volume", o.Volume, access)
	if err != nil {
		return err
	}
	args := []string{"job", "fsck", device.Path, "--fs-type=" + settings.FSType, fmt.Sprint("--repair=", o.Apply), fmt.Sprint("--zero-log=", o.ZeroLog)}
	job := workspace.Job{Name: "fsck", Args: args, Devices: []workspace.Device{device}, Quiet: true}
	if settings.FSType != csiargs.Ext4 {
		// xfs_repair flushes the device with BLKFLSBUF. If that is refused, it leaves the filesystem marked as unmountable.
		job.Capabilities = []corev1.Capability{"SYS_ADMIN"}
	}
	message, err := o.scratch.RunJob(ctx, job)
	if err != nil {
		return err
	}
	var result Result
	if err := json.Unmarshal([]byte(message), &result); err != nil || result.Version != resultVersion {
		return fmt.Errorf("the Job's result is %.200q: use the csi-driver of the release that the cluster runs", message)
	}
	o.Result = &result
	return nil
}
