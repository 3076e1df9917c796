package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

const (
	leaseName     = "lunar-backup"
	leaseDuration = 45 * time.Second
	renewDeadline = 35 * time.Second
	retryPeriod   = 4 * time.Second
	maxTurns      = 3
)

var errTurnLost = errors.New("lost the Lease " + leaseName + ", as when Kubernetes is out of reach")

// inTurn lets one run work at a time in a cluster. So whatever temporary objects a run finds are those of a dead one.
// Work that an outage has cost its turn starts again.
func inTurn(ctx context.Context, w *workspace.Workspace, work func(context.Context) error) (err error) {
	for range maxTurns {
		err = takeTurn(ctx, w, work)
		if !errors.Is(err, errTurnLost) {
			break
		}
		w.Progress(err.Error())
	}
	return err
}

func takeTurn(ctx context.Context, w *workspace.Workspace, work func(context.Context) error) error {
	host, _ := os.Hostname()
	lock := &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: leaseName}, Client: w.Kube.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.Text()[:6]},
	}
	// The elector would not say why it gets nowhere.
	err := w.Await(ctx, func() (string, error) {
		holder, _, err := lock.Get(ctx)
		if apierrors.IsNotFound(err) {
			return "", nil
		}
		if err == nil && holder.HolderIdentity != "" {
			w.Progress(fmt.Sprintf("waiting for the run of %s to end, or for %s if it was killed", holder.HolderIdentity, leaseDuration))
		}
		return "", err
	})
	if err != nil {
		return fmt.Errorf("read the Lease %s: %w", lock.Describe(), err)
	}
	began := make(chan struct{})
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(began) }, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return err
	}

	// The Lease outlasts an interruption, for the sake of the clean-up.
	holding, release := context.WithCancel(context.WithoutCancel(ctx))
	ctx, lose := context.WithCancelCause(ctx)
	ended := make(chan struct{})
	go func() {
		elector.Run(holding)
		lose(errTurnLost)
		close(ended)
	}()
	defer func() {
		release()
		<-ended
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(leaseDuration + w.Timeout):
		return fmt.Errorf("the run of %s still holds the Lease %s: try again when it has ended, or with a longer --timeout", elector.GetLeader(), lock.Describe())
	case <-began:
	}
	err = work(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
