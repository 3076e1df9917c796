// Package journal takes a command's steps on one claim, and notes each in a ConfigMap first. So a command that is
// killed goes on from any machine, and a claim has one command at a time.
package journal

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
)

const (
	// Label is on every journal, with the name of its command.
	Label = ids.DriverName + "/journal"

	version  = 1
	idLength = 10
	dataKey  = "journal.json"
)

// ErrTakenOver means that another run has written the journal since this one read it.
var ErrTakenOver = errors.New("another run has taken this claim over: let that one finish")

// Entry is what is stored.
type Entry[Record any] struct {
	Version int    `json:"version"`
	Claim   string `json:"claim"`
	Command string `json:"command"`
	// Goal tells one use of the command from another.
	Goal string `json:"goal"`
	// ID names all that the command makes for its own use. It is new for each journal, so that nothing older is adopted.
	ID string `json:"id"`
	// Aborting means that the steps are those that undo the command.
	Aborting bool `json:"aborting,omitempty"`
	// Step is the one that is being taken. It is empty before the first.
	Step   string `json:"step"`
	Record Record `json:"record"`
}

// Journal is a claim's entry, with the place where it is kept.
type Journal[Record any] struct {
	Entry[Record]
	configMaps coreclient.ConfigMapInterface
	// stored has no UID until it is saved.
	stored *corev1.ConfigMap
}

func nameFor(claim types.NamespacedName) string {
	sum := sha256.Sum256([]byte(claim.String()))
	return fmt.Sprintf("lunar-journal-%x", sum[:10])
}

// Open reads a claim's journal, or starts one without saving it. It refuses that of another command.
func Open[Record any](ctx context.Context, configMaps coreclient.ConfigMapInterface, claim types.NamespacedName, command, goal string) (*Journal[Record], error) {
	j := &Journal[Record]{configMaps: configMaps}
	var err error
	j.stored, err = configMaps.Get(ctx, nameFor(claim), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		id := command + "-" + strings.ToLower(rand.Text()[:idLength])
		j.Entry = Entry[Record]{Version: version, Claim: claim.String(), Command: command, Goal: goal, ID: id}
		j.stored = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: nameFor(claim), Labels: map[string]string{Label: command}}}
		return j, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the journal: %w", err)
	}
	if err := j.decode(claim, command); err != nil {
		return nil, err
	}
	return j, nil
}

func (j *Journal[Record]) decode(claim types.NamespacedName, command string) error {
	text, where := []byte(j.stored.Data[dataKey]), "ConfigMap "+j.stored.Namespace+"/"+j.stored.Name
	damaged := fmt.Errorf("the journal in %s is damaged: restore it from a copy", where)
	var head Entry[json.RawMessage]
	err := json.Unmarshal(text, &head)
	switch {
	case head.Version > version:
		return fmt.Errorf("the journal in %s has version %d, and this release reads version %d: use the release that wrote it", where, head.Version, version)
	case err != nil || head.Version != version || head.ID == "" || head.Claim != claim.String():
		return damaged
	case head.Command != command:
		return unfinished(head.Command, head.Goal)
	case json.Unmarshal(text, &j.Entry) != nil:
		return damaged
	}
	return nil
}

func unfinished(command, goal string) error {
	return fmt.Errorf("%q has begun on it and is unfinished: run that again, or undo it with csi-driver %s --abort",
		strings.TrimSpace(command+" "+goal), command)
}

// CheckGoal refuses a journal that was begun for something else.
func (j *Journal[Record]) CheckGoal(goal string) error {
	if j.Goal != goal {
		return unfinished(j.Command, j.Goal)
	}
	return nil
}

// Begun reports whether the journal is in the cluster.
func (j *Journal[Record]) Begun() bool { return j.stored.UID != "" }

// Save fails with [ErrTakenOver] for all but the latest of several runs.
func (j *Journal[Record]) Save(ctx context.Context) error {
	text, err := json.MarshalIndent(j.Entry, "", "  ")
	if err != nil {
		return err
	}
	next := j.stored.DeepCopy()
	next.Data = map[string]string{dataKey: string(text)}
	// The API server skips a write that changes nothing, and an earlier run would not notice this one.
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, Label, rand.Text())
	if j.Begun() {
		next, err = j.configMaps.Update(ctx, next, metav1.UpdateOptions{})
	} else {
		next, err = j.configMaps.Create(ctx, next, metav1.CreateOptions{})
	}
	switch {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) && j.Begun():
		return ErrTakenOver
	case err != nil:
		return fmt.Errorf("write the journal: %w", err)
	}
	j.stored = next
	return nil
}

// Forget deletes the journal, and so lets other commands have the claim.
func (j *Journal[Record]) Forget(ctx context.Context) error {
	err := j.configMaps.Delete(ctx, j.stored.Name, *metav1.NewPreconditionDeleteOptions(string(j.stored.UID)))
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("delete the journal: %w", err)
	}
	j.stored.UID = ""
	return nil
}

// Orphans returns those of these IDs that a journal of this command once had, and none has now. A journal is older
// than all that its ID names, so the IDs must have been listed before this call.
func Orphans(ctx context.Context, configMaps coreclient.ConfigMapInterface, command string, found []string) ([]string, error) {
	journals, err := configMaps.List(ctx, metav1.ListOptions{LabelSelector: Label + "=" + command})
	if err != nil {
		return nil, fmt.Errorf("list the journals: %w", err)
	}
	return slices.DeleteFunc(found, func(id string) bool {
		random, ours := strings.CutPrefix(id, command+"-")
		return !ours || len(random) != idLength || slices.ContainsFunc(journals.Items, func(c corev1.ConfigMap) bool { return strings.Contains(c.Data[dataKey], id) })
	}), nil
}
