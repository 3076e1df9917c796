package backup

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

// snapshotLabel is on each snapshot that is taken for a backup, with its unit's ID.
const snapshotLabel = ids.DriverName + "/backup-snapshot"

// snapshotAPI is that of single snapshots, or that of groups.
type snapshotAPI struct {
	schema.GroupVersion
	kind, prefix string
}

var (
	singles = snapshotAPI{schema.GroupVersion{Group: "snapshot.storage.k8s.io", Version: "v1"}, "VolumeSnapshot", "volumesnapshot"}
	groups  = snapshotAPI{schema.GroupVersion{Group: "groupsnapshot.storage.k8s.io", Version: "v1"}, "VolumeGroupSnapshot", "volumegroupsnapshot"}
)

func (a snapshotAPI) snapshots() schema.GroupVersionResource { return a.WithResource(a.prefix + "s") }

func (a snapshotAPI) classes() schema.GroupVersionResource {
	return a.WithResource(a.prefix + "classes")
}

// deletingClass returns a class of Lunar's whose snapshots leave the array when they are deleted.
func deletingClass(ctx context.Context, w *workspace.Workspace, api snapshotAPI) (string, error) {
	list, err := w.Dynamic.Resource(api.classes()).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return "", fmt.Errorf("the cluster has no %s of version %s: install its definitions and the snapshot controller", api.kind, api.Version)
	}
	if err != nil {
		return "", fmt.Errorf("list the %sClasses: %w", api.kind, err)
	}
	for _, class := range list.Items {
		if class.Object["driver"] == ids.DriverName && class.Object["deletionPolicy"] == "Delete" {
			return class.GetName(), nil
		}
	}
	return "", fmt.Errorf("no %sClass of Lunar's has the deletionPolicy Delete: add one to the chart's values", api.kind)
}

func (u unit) api() snapshotAPI {
	if u.group != "" {
		return groups
	}
	return singles
}

// takeSnapshots returns one for each source, all of the same moment.
func takeSnapshots(ctx context.Context, w *workspace.Workspace, u unit) ([]workspace.Snapshot, error) {
	class, err := deletingClass(ctx, w, u.api())
	if err != nil {
		return nil, err
	}
	// A snapshot that exists is taken as it is, so no name may come twice.
	name, labels := "lunar-"+u.id()+"-"+randomSuffix(), map[string]string{snapshotLabel: u.id()}
	if u.group == "" {
		snapshot, err := w.TakeSnapshot(ctx, u.sources[0].claim, name, class, labels)
		return []workspace.Snapshot{snapshot}, err
	}

	group := &groupSnapshot{ObjectMeta: metav1.ObjectMeta{Namespace: u.namespace, Name: name, Labels: labels}}
	group.APIVersion, group.Kind = groups.String(), groups.kind
	group.Spec.Class, group.Spec.Source.Selector.MatchLabels = class, map[string]string{GroupLabel: u.group}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(group)
	if err != nil {
		return nil, err
	}
	delete(fields, "status")
	if _, err := w.Dynamic.Resource(groups.snapshots()).Namespace(u.namespace).Create(ctx, &unstructured.Unstructured{Object: fields}, metav1.CreateOptions{}); err != nil {
		return nil, fmt.Errorf("create group snapshot %s/%s: %w", u.namespace, name, err)
	}
	return awaitMembers(ctx, w, u, name)
}

// groupSnapshot has the fields that a backup uses, as has groupContent.
type groupSnapshot struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Class  string `json:"volumeGroupSnapshotClassName"`
		Source struct {
			Selector metav1.LabelSelector `json:"selector"`
		} `json:"source"`
	} `json:"spec"`
	Status struct {
		Content string `json:"boundVolumeGroupSnapshotContentName"`
		Ready   bool   `json:"readyToUse"`
		Error   struct {
			Message string `json:"message"`
		} `json:"error"`
	} `json:"status"`
}

type groupContent struct {
	Status struct {
		Members []groupMember `json:"volumeSnapshotInfoList"`
	} `json:"status"`
}

type groupMember struct {
	Volume    string `json:"volumeHandle"`
	Snapshot  string `json:"snapshotHandle"`
	SizeBytes int64  `json:"restoreSize"`
}

func read(ctx context.Context, w *workspace.Workspace, resource schema.GroupVersionResource, namespace, name string, object any) error {
	found, err := w.Dynamic.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, object)
}

// awaitMembers tells the members apart by their volumes' IDs, as the driver has reported them.
func awaitMembers(ctx context.Context, w *workspace.Workspace, u unit, name string) (snapshots []workspace.Snapshot, _ error) {
	var group groupSnapshot
	err := w.Await(ctx, func() (string, error) {
		err := read(ctx, w, groups.snapshots(), u.namespace, name, &group)
		if err != nil || group.Status.Ready && group.Status.Content != "" {
			return "", err
		}
		return workspace.StillWaiting("group snapshot "+u.namespace+"/"+name+" to be ready", group.Status.Error.Message)
	})
	if err != nil {
		return nil, err
	}
	var content groupContent
	if err := read(ctx, w, groups.WithResource("volumegroupsnapshotcontents"), "", group.Status.Content, &content); err != nil {
		return nil, fmt.Errorf("read the content of group snapshot %s/%s: %w", u.namespace, name, err)
	}
	for _, s := range u.sources {
		i := slices.IndexFunc(content.Status.Members, func(m groupMember) bool { return m.Volume == s.volume.Spec.CSI.VolumeHandle })
		if i < 0 {
			return nil, fmt.Errorf("the group snapshot lacks claim %s, which has changed meanwhile: try again", s.claim.Name)
		}
		member := content.Status.Members[i]
		snapshots = append(snapshots, workspace.Snapshot{
			Name: name, Claim: s.claim.Name, Handle: member.Snapshot, SizeBytes: member.SizeBytes, VolumeMode: s.volume.Spec.VolumeMode, Ready: true,
		})
	}
	return snapshots, nil
}

// takenSnapshot is a single or group snapshot that a run has taken.
type takenSnapshot struct {
	api snapshotAPI
	unstructured.Unstructured
}

func listSnapshots(ctx context.Context, w *workspace.Workspace, selector string) (taken []takenSnapshot, _ error) {
	for _, api := range []snapshotAPI{singles, groups} {
		list, err := w.Dynamic.Resource(api.snapshots()).List(ctx, metav1.ListOptions{LabelSelector: selector})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("list the %ss: %w", api.kind, err)
		}
		for _, item := range list.Items {
			taken = append(taken, takenSnapshot{api, item})
		}
	}
	return taken, nil
}

// removeSnapshots returns once those of a unit are gone.
func removeSnapshots(ctx context.Context, w *workspace.Workspace, id string) error {
	return w.Await(ctx, func() (waitingFor string, _ error) {
		taken, err := listSnapshots(ctx, w, snapshotLabel+"="+id)
		if err != nil {
			return "", err
		}
		for _, s := range taken {
			waitingFor = fmt.Sprintf("%s %s/%s to go", s.api.kind, s.GetNamespace(), s.GetName())
			if s.GetDeletionTimestamp() != nil {
				continue
			}
			err := w.Dynamic.Resource(s.api.snapshots()).Namespace(s.GetNamespace()).Delete(ctx, s.GetName(), metav1.DeleteOptions{})
			if err != nil && !apierrors.IsNotFound(err) {
				return "", err
			}
		}
		return waitingFor, nil
	})
}
