package workspace

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

var rpcError = regexp.MustCompile(`(?s)rpc error: code = (\w+) desc = (.*)`)

// complaint is what a sidecar or the kubelet last said against an object. Most quote the driver.
type complaint string

// code is empty if the driver was not asked.
func (c complaint) code() string {
	if match := rpcError.FindStringSubmatch(string(c)); match != nil {
		return match[1]
	}
	return ""
}

// inDoubt reports whether the array may have done what was asked, as the sidecars judge it.
func (c complaint) inDoubt() bool {
	return slices.Contains([]string{"Unavailable", "DeadlineExceeded", "Canceled", "Aborted"}, c.code())
}

// StillWaiting is a check's answer to [Workspace.Await], given what a sidecar last said: an error if the driver has refused.
func StillWaiting(what, sidecarSaid string) (waitingFor string, _ error) {
	said := complaint(sidecarSaid)
	if said.code() != "" && !said.inDoubt() {
		return "", errors.New("the driver refuses: " + said.String())
	}
	return said.explain(what), nil
}

// String leaves out what the messengers have added to the driver's words.
func (c complaint) String() string {
	if match := rpcError.FindStringSubmatch(string(c)); match != nil {
		return match[2]
	}
	return string(c)
}

// explain adds the complaint, if there is one, to what is waited for.
func (c complaint) explain(waitingFor string) string {
	if c == "" {
		return waitingFor
	}
	return waitingFor + ": " + c.String()
}

// lastComplaint returns the latest warning about an object in Lunar's namespace.
func (w *Workspace) lastComplaint(ctx context.Context, object metav1.Object) (latest complaint, _ error) {
	selector := fields.OneTermEqualSelector("involvedObject.uid", string(object.GetUID()))
	events, err := w.Kube.CoreV1().Events(w.Namespace).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return "", err
	}
	var at time.Time
	for _, event := range events.Items {
		seen := event.LastTimestamp.Time
		if seen.IsZero() {
			seen = event.EventTime.Time
		}
		if event.InvolvedObject.UID == object.GetUID() && event.Type == corev1.EventTypeWarning && !seen.Before(at) {
			latest, at = complaint(event.Message), seen
		}
	}
	return latest, nil
}
