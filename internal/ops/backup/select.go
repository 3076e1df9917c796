package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

// GroupLabel has the claims of a namespace that share its value read from one group snapshot.
const GroupLabel = ids.DriverName + "/backup-group"

// errNotOurs is the refusal of a claim that holds nothing that Lunar could read.
var errNotOurs = errors.New("it is not bound to a volume of Lunar's")

// source is a claim that is to be backed up.
type source struct {
	claim  *corev1.PersistentVolumeClaim
	volume *corev1.PersistentVolume
	record Record
}

// unit is what one snapshot covers: a claim, or a group.
type unit struct {
	namespace, group string
	sources          []source
	// refusal is why it cannot be backed up.
	refusal error
}

func (u unit) String() string {
	if u.group != "" {
		return "group " + u.namespace + "/" + u.group
	}
	return u.namespace + "/" + u.sources[0].claim.Name
}

// id is the same in each run, so that a unit can never have two sets of temporary objects.
func (u unit) id() string { return scratchID(scratchPrefix, u.String()) }

// NotTemporary narrows a selector to the claims that no command has made for itself.
func NotTemporary(selector string) string {
	return strings.TrimPrefix(selector+",!"+workspace.Label, ",")
}

// clusterName reads the controller's config.
func clusterName(ctx context.Context, w *workspace.Workspace) (string, error) {
	object, err := w.Kube.CoreV1().ConfigMaps(w.Namespace).Get(ctx, "lunar-config", metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("read the cluster's name: %w", err)
	}
	var config struct {
		Cluster string `json:"cluster"`
	}
	if err := yaml.Unmarshal([]byte(object.Data["config.yaml"]), &config); err != nil || config.Cluster == "" {
		return "", fmt.Errorf("the ConfigMap %s/%s names no cluster in config.yaml: install Lunar again", w.Namespace, object.Name)
	}
	return config.Cluster, nil
}

// selectUnits returns the chosen claims, each with the rest of its group. A claim that was named must be Lunar's, and
// any other is passed over if it is not.
func (r *run) selectUnits(ctx context.Context) (units []unit, passedOver []string, err error) {
	claims, err := r.chosenClaims(ctx)
	if err != nil {
		return nil, nil, err
	}
	cluster, err := clusterName(ctx, r.Workspace)
	if err != nil {
		return nil, nil, err
	}
	byName := map[string]unit{}
	for _, claim := range claims {
		u := unit{namespace: claim.Namespace, group: claim.Labels[GroupLabel], sources: []source{{claim: &claim}}}
		if _, seen := byName[u.String()]; seen {
			continue
		}
		if u.group != "" {
			u.sources, err = r.membersOf(ctx, u)
			if err != nil {
				return nil, nil, err
			}
		}
		u.refusal = r.examine(ctx, cluster, u.sources)
		if u.group == "" && len(r.Claims) == 0 && errors.Is(u.refusal, errNotOurs) {
			passedOver = append(passedOver, u.String())
			continue
		}
		byName[u.String()] = u
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		units = append(units, byName[name])
	}
	return units, passedOver, nil
}

func (r *run) chosenClaims(ctx context.Context) (claims []corev1.PersistentVolumeClaim, _ error) {
	if len(r.Claims) == 0 {
		list, err := r.Kube.CoreV1().PersistentVolumeClaims(r.InNamespace).List(ctx, metav1.ListOptions{LabelSelector: NotTemporary(r.Selector)})
		if err != nil {
			return nil, fmt.Errorf("list the claims: %w", err)
		}
		return list.Items, nil
	}
	for _, name := range r.Claims {
		claim, err := r.Kube.CoreV1().PersistentVolumeClaims(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("claim %s: %w", name, err)
		}
		claims = append(claims, *claim)
	}
	return claims, nil
}

func (r *run) membersOf(ctx context.Context, u unit) (members []source, _ error) {
	list, err := r.Kube.CoreV1().PersistentVolumeClaims(u.namespace).List(ctx, metav1.ListOptions{LabelSelector: GroupLabel + "=" + u.group})
	if err != nil {
		return nil, fmt.Errorf("list the claims of %s: %w", u, err)
	}
	for _, claim := range list.Items {
		members = append(members, source{claim: &claim})
	}
	slices.SortFunc(members, func(a, b source) int { return cmp.Compare(a.claim.Name, b.claim.Name) })
	return members, nil
}

// examine fills in the sources' volumes and records.
func (r *run) examine(ctx context.Context, cluster string, sources []source) error {
	for i := range sources {
		s := &sources[i]
		var err error
		s.volume, err = r.volumeOf(ctx, s.claim)
		if err == nil {
			s.record, err = recordOf(cluster, s.claim, s.volume)
		}
		if err != nil && len(sources) > 1 {
			return fmt.Errorf("claim %s: %w", s.claim.Name, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) volumeOf(ctx context.Context, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolume, error) {
	if claim.Status.Phase != corev1.ClaimBound {
		return nil, errNotOurs
	}
	pv, err := r.Kube.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	switch {
	case err != nil:
		return nil, err
	case pv.Spec.CSI == nil || pv.Spec.CSI.Driver != ids.DriverName:
		return nil, errNotOurs
	case claim.DeletionTimestamp != nil:
		return nil, errors.New("it is being deleted, and Kubernetes takes no snapshot of such a claim: set its volume to Retain to keep the data")
	}
	return pv, nil
}
