package swap

import (
	"context"
	"errors"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/csi/ids"
)

// HoldLabel is on a hold's policy and binding, with the namespace of its claim.
const HoldLabel = ids.DriverName + "/hold"

// holdRule admits no pod that names the claim, no claim of that name that would get a new volume, and no change of its size.
const holdRule = `request.resource.resource == "pods"
? !has(object.spec.volumes) || !object.spec.volumes.exists(v, has(v.persistentVolumeClaim) && v.persistentVolumeClaim.claimName == %[1]q)
: object.metadata.name != %[1]q || (request.operation == "CREATE" ? has(object.spec.volumeName) : object.spec.resources == oldObject.spec.resources)`

// Hold keeps new pods away from a claim. It is an admission policy, so it lasts while the command that took it is
// dead, and while the claim is gone.
type Hold struct {
	Cluster clientset.Interface
	// ID is that of the journal, and Command its command.
	ID, Command string
	Claim       *corev1.PersistentVolumeClaim
}

const holdPrefix = "lunar-hold-"

func (h Hold) name() string { return holdPrefix + h.ID }

func (h Hold) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: h.name(), Labels: map[string]string{HoldLabel: h.Claim.Namespace}}
}

func (h Hold) policy() *admissionv1.ValidatingAdmissionPolicy {
	rule := func(resource string, operations ...admissionv1.OperationType) admissionv1.NamedRuleWithOperations {
		return admissionv1.NamedRuleWithOperations{RuleWithOperations: admissionv1.RuleWithOperations{
			Operations: operations,
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource}},
		}}
	}
	return &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: h.meta(), Spec: admissionv1.ValidatingAdmissionPolicySpec{
		FailurePolicy: new(admissionv1.Fail),
		MatchConstraints: &admissionv1.MatchResources{
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: h.Claim.Namespace}},
			ResourceRules: []admissionv1.NamedRuleWithOperations{
				rule("pods", admissionv1.Create), rule("persistentvolumeclaims", admissionv1.Create, admissionv1.Update),
			},
		},
		Validations: []admissionv1.Validation{{
			Expression: fmt.Sprintf(holdRule, h.Claim.Name),
			Reason:     new(metav1.StatusReasonForbidden),
			Message: fmt.Sprintf("claim %s is held by csi-driver %s: wait for it to end or, if it was interrupted, "+
				"run it again or with --abort", NameOf(h.Claim), h.Command),
		}},
	}}
}

// Take returns once the API server is seen to enforce the hold.
func (h Hold) Take(ctx context.Context) error {
	api := h.Cluster.AdmissionregistrationV1()
	if _, err := api.ValidatingAdmissionPolicies().Create(ctx, h.policy(), metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create a ValidatingAdmissionPolicy, which needs Kubernetes 1.30 and an administrator's rights: %w", err)
	}
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: h.meta(), Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: h.name(), ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}
	if _, err := api.ValidatingAdmissionPolicyBindings().Create(ctx, binding, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("bind the ValidatingAdmissionPolicy: %w", err)
	}
	var answer error
	err := wait.UntilRemote(ctx, func() (bool, error) {
		if latest := h.probe(ctx); ctx.Err() == nil {
			answer = latest
		}
		// Of two holds on one claim, the API server names only one.
		return refusedBy(holdPrefix, answer), nil
	})
	if err != nil {
		return fmt.Errorf("%w: ValidatingAdmissionPolicy %s is not seen to work, since a trial gets the answer: %s: "+
			"check that the API server has its admission plugin of that name", err, h.name(), fmt.Sprint(answer))
	}
	return nil
}

// probe tries, without effect, to make the claim anew. If a LimitRange or the like refuses that before the hold can,
// it tries a pod.
func (h Hold) probe(ctx context.Context) error {
	trial, api := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}, h.Cluster.CoreV1()
	claim := Rebound(h.Claim, &corev1.PersistentVolume{})
	_, claimErr := api.PersistentVolumeClaims(claim.Namespace).Create(ctx, claim, trial)
	if claimErr == nil || apierrors.IsAlreadyExists(claimErr) || refusedBy(holdPrefix, claimErr) {
		return claimErr
	}
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}}
	_, podErr := api.Pods(claim.Namespace).Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "lunar-trial"}, Spec: corev1.PodSpec{
		Volumes: []corev1.Volume{{Name: "claim", VolumeSource: source}},
		// Every level of Pod Security admits this.
		Containers: []corev1.Container{{Name: "trial", Image: "trial", SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}}},
	}}, trial)
	if refusedBy(holdPrefix, podErr) {
		return podErr
	}
	return claimErr
}

func refusedBy(policy string, err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), policy)
}

// Stands reports whether the hold is still there.
func (h Hold) Stands(ctx context.Context) (bool, error) {
	api := h.Cluster.AdmissionregistrationV1()
	policy, err := Find(ctx, api.ValidatingAdmissionPolicies().Get, h.name())
	if policy == nil {
		return false, err
	}
	binding, err := Find(ctx, api.ValidatingAdmissionPolicyBindings().Get, h.name())
	return binding != nil, err
}

// Release returns once pods are admitted again.
func (h Hold) Release(ctx context.Context) error {
	api := h.Cluster.AdmissionregistrationV1()
	if err := api.ValidatingAdmissionPolicyBindings().Delete(ctx, h.name(), metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if err := api.ValidatingAdmissionPolicies().Delete(ctx, h.name(), metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return wait.UntilRemote(ctx, func() (bool, error) { return !refusedBy(h.name(), h.probe(ctx)), nil })
}

// AwaitUnused refuses a claim that a pod names, and waits for the detach that follows the last pod. Under a hold,
// the volume then stays unused.
func AwaitUnused(ctx context.Context, cluster clientset.Interface, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) error {
	var attached error
	err := wait.UntilRemote(ctx, func() (bool, error) {
		err := (&Users{Cluster: cluster}).Check(ctx, pv, claim)
		if errors.Is(err, ErrAttached) {
			attached = err
			return false, nil
		}
		return true, err
	})
	if err != nil && ctx.Err() != nil && attached != nil {
		return attached
	}
	return err
}
