package kube

import (
	"context"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/fleet/serials"
)

// SerialsConfigMap holds a note for each array's name. The driver makes it, so no uninstall removes it.
const SerialsConfigMap = "lunar-serials"

// Serials keeps the notes in a ConfigMap. It is a fleet.SerialStore, a fleet.LossStore and a serials.Place.
type Serials struct {
	Client corev1.ConfigMapsGetter
	// Namespace may be empty for a serials.Place's methods, which then look in all.
	Namespace string
	Cluster   string
	// Optional makes Recall find no note, instead of failing, if the API cannot be read.
	Optional bool
}

func (s Serials) String() string {
	if s.Namespace == metav1.NamespaceAll {
		return "ConfigMap " + SerialsConfigMap
	}
	return "ConfigMap " + s.Namespace + "/" + SerialsConfigMap
}

// Remember implements fleet.SerialStore. A note binds whatever cluster it was made for, since the
// PersistentVolumes beside it name the array alone.
func (s Serials) Remember(ctx context.Context, name, serial string) (first string, err error) {
	err = s.change(ctx, func(data map[string]string) error {
		if text, noted := data[name]; noted {
			note, err := serials.Decode([]byte(text))
			first = note.Serial
			return err
		}
		text, err := serials.Encode(s.Cluster, serial)
		first, data[name] = serial, string(text)
		return err
	})
	if err != nil {
		return "", err
	}
	return first, nil
}

// change edits the notes in one update, and starts over if another process came first.
func (s Serials) change(ctx context.Context, edit func(data map[string]string) error) error {
	lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err := retry.OnError(retry.DefaultRetry, lostRace, func() error { return s.changeOnce(ctx, edit) })
	return s.withAdvice(err)
}

func (s Serials) withAdvice(err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%s: %w: install this release's chart or manifests, which give the controller that right", s, err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s, err)
	}
	return nil
}

func (s Serials) changeOnce(ctx context.Context, edit func(data map[string]string) error) error {
	client := s.Client.ConfigMaps(s.Namespace)
	stored, err := client.Get(ctx, SerialsConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		stored, err = client.Create(ctx, &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: SerialsConfigMap}}, metav1.CreateOptions{})
	}
	if err != nil {
		return err
	}
	edited := map[string]string{}
	maps.Copy(edited, stored.Data)
	if err := edit(edited); err != nil || maps.Equal(edited, stored.Data) {
		return err
	}
	stored.Data = edited
	_, err = client.Update(ctx, stored, metav1.UpdateOptions{})
	return err
}

// Recall implements serials.Place. It passes over another cluster's note, since a kubeconfig may lead anywhere.
func (s Serials) Recall(ctx context.Context, name string) (string, error) {
	holders, err := s.holding(ctx, name)
	if err != nil && s.Optional {
		klog.ErrorS(err, "Going on without the cluster's note of an array's serial", "array", name)
		return "", nil
	}
	if err != nil {
		return "", err
	}
	serial := ""
	for _, stored := range holders {
		switch note, err := serials.Decode([]byte(stored.Data[name])); {
		case err != nil:
			return "", fmt.Errorf("%s in namespace %s: %w", SerialsConfigMap, stored.Namespace, err)
		case note.Cluster != s.Cluster:
		case serial != "" && note.Serial != serial:
			return "", fmt.Errorf("several namespaces have a %s, and they disagree: pass the driver's as --driver-namespace", s)
		default:
			serial = note.Serial
		}
	}
	return serial, nil
}

// Forget implements serials.Place.
func (s Serials) Forget(ctx context.Context, name string) (bool, error) {
	holders, err := s.holding(ctx, name)
	if err != nil {
		return false, err
	}
	for _, stored := range holders {
		if note, _ := (Notes{stored.Data}).Of(name); !note.Lost.IsZero() {
			return false, serials.ErrRetired
		}
		delete(stored.Data, name)
		delete(stored.Data, portalsKey(name))
		if _, err := s.Client.ConfigMaps(stored.Namespace).Update(ctx, &stored, metav1.UpdateOptions{}); err != nil {
			return false, fmt.Errorf("update %s: %w", s, err)
		}
	}
	return len(holders) > 0, nil
}

// holding returns the ConfigMaps that have a note for the name.
func (s Serials) holding(ctx context.Context, name string) ([]v1.ConfigMap, error) {
	found, err := s.find(ctx)
	return slices.DeleteFunc(found, func(stored v1.ConfigMap) bool {
		_, noted := stored.Data[name]
		return !noted
	}), err
}

func (s Serials) find(ctx context.Context) ([]v1.ConfigMap, error) {
	found, err := s.getOrList(ctx)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w: check --kubeconfig, --context and --driver-namespace, or pass --no-cluster", s, err)
	}
	return found, nil
}

func (s Serials) getOrList(ctx context.Context) ([]v1.ConfigMap, error) {
	client := s.Client.ConfigMaps(s.Namespace)
	if s.Namespace == metav1.NamespaceAll {
		list, err := client.List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + SerialsConfigMap})
		if err != nil {
			return nil, err
		}
		return list.Items, nil
	}
	switch stored, err := client.Get(ctx, SerialsConfigMap, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, err
	default:
		return []v1.ConfigMap{*stored}, nil
	}
}
