// Command populator stands in for the image hello-populator, which one case of the suite deploys. As any volume
// populator does, it fills a claim of its own, and then hands that claim's volume to the one that asked.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"path"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

const selectedNode = "volume.kubernetes.io/selected-node"

var (
	namespace = flag.String("namespace", "", "where to fill volumes")
	image     = flag.String("image-name", "", "an image with a shell")
	_         = flag.String("mode", "", "ignored")
	_         = flag.String("http-endpoint", "", "ignored")
)

// hello is the data source.
type hello struct {
	Spec struct{ FileName, FileContents string }
}

type populator struct{ *core.CoreV1Client }

func main() {
	flag.Parse()
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	p := populator{core.NewForConfigOrDie(config)}
	for range time.Tick(3 * time.Second) {
		if err := p.advanceAll(context.Background()); err != nil {
			log.Print(err)
		}
	}
}

func (p populator) advanceAll(ctx context.Context) error {
	claims, err := p.PersistentVolumeClaims(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, claim := range claims.Items {
		// The suite's class waits for a pod, so the scheduler names a node.
		if source := claim.Spec.DataSourceRef; source != nil && source.Kind == "Hello" && claim.Annotations[selectedNode] != "" {
			err = errors.Join(err, p.advance(ctx, &claim))
		}
	}
	return err
}

// advance takes a claim one step towards its volume. The pod that writes it has the name of the claim that it uses.
func (p populator) advance(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	name := "fill-" + string(claim.UID)
	if claim.Status.Phase == corev1.ClaimBound {
		return errors.Join(
			unless(apierrors.IsNotFound, p.Pods(*namespace).Delete(ctx, name, metav1.DeleteOptions{})),
			unless(apierrors.IsNotFound, p.PersistentVolumeClaims(*namespace).Delete(ctx, name, metav1.DeleteOptions{})),
		)
	}
	writer, err := p.Pods(*namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return p.startWriter(ctx, claim, name)
	case err != nil || writer.Status.Phase != corev1.PodSucceeded:
		return err
	}
	filled, err := p.PersistentVolumeClaims(*namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	rebind := fmt.Appendf(nil, `{"spec": {"claimRef": {"namespace": %q, "name": %q, "uid": %q, "resourceVersion": %q}}}`,
		claim.Namespace, claim.Name, claim.UID, claim.ResourceVersion)
	_, err = p.PersistentVolumes().Patch(ctx, filled.Spec.VolumeName, types.MergePatchType, rebind, metav1.PatchOptions{})
	return err
}

func (p populator) startWriter(ctx context.Context, claim *corev1.PersistentVolumeClaim, name string) error {
	body, err := p.RESTClient().Get().
		AbsPath("/apis/hello.example.com/v1alpha1/namespaces", claim.Namespace, "hellos", claim.Spec.DataSourceRef.Name).DoRaw(ctx)
	if err != nil {
		return err
	}
	var source hello
	if err := json.Unmarshal(body, &source); err != nil {
		return err
	}

	node := claim.Annotations[selectedNode]
	empty := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{selectedNode: node}},
		Spec:       claim.Spec,
	}
	empty.Spec.DataSource, empty.Spec.DataSourceRef = nil, nil
	if _, err := p.PersistentVolumeClaims(*namespace).Create(ctx, empty, metav1.CreateOptions{}); unless(apierrors.IsAlreadyExists, err) != nil {
		return err
	}
	_, err = p.Pods(*namespace).Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{
			NodeName:      node,
			RestartPolicy: corev1.RestartPolicyNever,
			Containers: []corev1.Container{{
				Name:         "write",
				Image:        *image,
				Command:      []string{"sh", "-c", `echo "$1" >"$0"`, path.Join("/mnt", source.Spec.FileName), source.Spec.FileContents},
				VolumeMounts: []corev1.VolumeMount{{Name: "volume", MountPath: "/mnt"}},
			}},
			Volumes: []corev1.Volume{{
				Name:         "volume",
				VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}},
			}},
		},
	}, metav1.CreateOptions{})
	return err
}

func unless(expected func(error) bool, err error) error {
	if expected(err) {
		return nil
	}
	return err
}
