package events

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/pkg/array"
)

// The annotations that the backup command leaves on a claim. Each holds a time in the form of RFC 3339.
const (
	// LastBackupAnnotation is the moment that the claim's last good backup shows.
	LastBackupAnnotation = ids.DriverName + "/last-backup"
	// BackupFailedAnnotation is there from a failure to the next success.
	BackupFailedAnnotation = ids.DriverName + "/backup-failed"
)

// The reasons of the findings on backups.
const (
	BackupFailed = "BackupFailed"
	BackupLate   = "BackupLate"
)

const backupPause = time.Minute

var (
	lastBackupMetric = prometheus.NewDesc("lunar_backup_last_success_timestamp_seconds",
		"The moment that a claim's last good backup shows.", []string{"claim_namespace", "claim"}, nil)
	backupFindingMetric = prometheus.NewDesc("lunar_backup_finding",
		"1 for a claim whose backup has failed or is late.", []string{"claim_namespace", "claim", "reason"}, nil)
)

// Backups watches the claims that a schedule should back up. It goes by their annotations and the clock, and so
// notices a schedule that does not run at all.
type Backups struct {
	Client   typedv1.CoreV1Interface
	Selector string
	// LateAfter is the greatest age of a claim's last backup, or of a claim that has none.
	LateAfter time.Duration
	// Events says whether a claim is told that its backup is late. The command itself tells of a failure.
	Events bool

	claims    atomic.Pointer[[]backupState]
	histories map[types.UID]*history
}

type backupState struct {
	claim         *corev1.ObjectReference
	created, last time.Time
	failed        bool
}

// Run looks at the claims until the context ends. It sends events only while active reports true.
func (b *Backups) Run(ctx context.Context, active func() bool) {
	repeat(ctx, backupPause, func(ctx context.Context) error {
		claims, err := b.survey(ctx)
		if err != nil {
			return fmt.Errorf("list the claims to be backed up: %w", err)
		}
		b.claims.Store(&claims)
		if !b.Events || !active() {
			return nil
		}
		return b.tellClaims(ctx, claims)
	})
}

func (b *Backups) survey(ctx context.Context) (states []backupState, err error) {
	claims, err := b.Client.PersistentVolumeClaims("").List(ctx, metav1.ListOptions{LabelSelector: b.Selector})
	if err != nil || len(claims.Items) == 0 {
		return nil, err
	}
	volumes, err := recorder{client: b.Client}.listBound(ctx)
	if err != nil {
		return nil, err
	}
	bound := map[types.UID]*corev1.ObjectReference{}
	for _, claim := range volumes {
		bound[claim.UID] = claim
	}
	for _, claim := range claims.Items {
		if bound[claim.UID] == nil {
			continue
		}
		// A time that cannot be read counts as none.
		last, _ := time.Parse(time.RFC3339, claim.Annotations[LastBackupAnnotation])
		states = append(states, backupState{
			claim: bound[claim.UID], created: claim.CreationTimestamp.Time, last: last, failed: claim.Annotations[BackupFailedAnnotation] != "",
		})
	}
	return states, nil
}

func (b *Backups) isLate(s backupState) bool {
	if s.last.IsZero() {
		return time.Since(s.created) > b.LateAfter
	}
	return time.Since(s.last) > b.LateAfter
}

func (b *Backups) tellClaims(ctx context.Context, claims []backupState) (failure error) {
	histories := map[types.UID]*history{}
	for _, s := range claims {
		var findings []array.Finding
		if b.isLate(s) {
			message := fmt.Sprintf("there has been none for over %s: read the events of the CronJob lunar-backup, and the log of its last pod", b.LateAfter)
			findings = append(findings, array.Finding{Reason: BackupLate, Message: message})
		}
		h := cmp.Or(b.histories[s.claim.UID], newHistory())
		histories[s.claim.UID] = h
		if h.due(findings) {
			failure = cmp.Or(failure, recorder{client: b.Client}.tell(ctx, s.claim, h, "backup", findings))
		}
	}
	b.histories = histories
	return failure
}

// Describe implements [prometheus.Collector].
func (*Backups) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- lastBackupMetric
	descriptions <- backupFindingMetric
}

// Collect implements [prometheus.Collector].
func (b *Backups) Collect(metrics chan<- prometheus.Metric) {
	for _, s := range *cmp.Or(b.claims.Load(), new([]backupState)) {
		if !s.last.IsZero() {
			metrics <- prometheus.MustNewConstMetric(lastBackupMetric, prometheus.GaugeValue, float64(s.last.Unix()), s.claim.Namespace, s.claim.Name)
		}
		for reason, found := range map[string]bool{BackupFailed: s.failed, BackupLate: b.isLate(s)} {
			if found {
				metrics <- prometheus.MustNewConstMetric(backupFindingMetric, prometheus.GaugeValue, 1, s.claim.Namespace, s.claim.Name, reason)
			}
		}
	}
}

// TellBackupFailed is the backup command's event.
func TellBackupFailed(ctx context.Context, client typedv1.CoreV1Interface, claim *corev1.PersistentVolumeClaim, cause string) error {
	object := &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
	return recorder{client: client}.send(ctx, object, corev1.EventTypeWarning, BackupFailed, strings.ReplaceAll(cause, "\n", "; "))
}
