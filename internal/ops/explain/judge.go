package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
)

const maxTextBytes = 2000

var secretKey = regexp.MustCompile(`(?i)passw|secret$|token$`)

func judge(f *facts) Report {
	r := Report{Version: formatVersion, Claim: f.name.String(), Links: f.chain()}
	seenBroken := slices.ContainsFunc(r.Links, func(l Link) bool { return l.Status == Broken && !l.hearsay })
	clean := f.cleaner()
	for i := range r.Links {
		link := &r.Links[i]
		if link.hearsay && seenBroken {
			*link = Link{Name: link.Name, Node: link.Node, Status: Waiting, Detail: "held up by the broken link"}
		}
		link.Detail, link.Cause, link.Fix = clean(link.Detail), clean(link.Cause), clean(link.Fix)
	}
	first := func(status Status) *Link { return find(r.Links, func(l *Link) bool { return l.Status == status }) }
	r.Problem = cmp.Or(f.urgent(r.Links), first(Broken), first(Unknown))
	r.Outage = clean(f.outage())
	switch {
	case r.Problem != nil:
		r.Problem.Cause = r.Problem.cause()
		r.Summary = fmt.Sprintf("%s: %s is %s: %s", r.Claim, r.Problem.title(), r.Problem.Status, r.Problem.Detail)
		if r.Outage != "" {
			r.Summary = r.Claim + ": " + r.Outage
		}
	case len(f.pods.value) == 0 && (f.claim.value.Status.Phase == corev1.ClaimBound || f.awaitsConsumer()):
		r.Healthy, r.Summary = true, r.Claim+" is healthy, and will be mounted when a pod uses it."
	case first(Waiting) != nil && !slices.ContainsFunc(r.Links, func(l Link) bool { return l.Status == Waiting && l.Name != "registration" }):
		r.Summary = fmt.Sprintf("%s is mounted, but on %s %s: ask again in a minute", r.Claim, first(Waiting).Node, first(Waiting).Detail)
	case first(Waiting) != nil:
		r.Summary = fmt.Sprintf("%s is not mounted yet, and nothing is broken: ask again in a minute", r.Claim)
	default:
		r.Healthy, r.Summary = true, r.Claim+" is healthy and mounted."
	}
	return r
}

func (f *facts) chain() (links []Link) {
	add := func(name, node string, link Link) {
		link.Name, link.Node = name, node
		links = append(links, link)
	}
	if f.claim.value == nil {
		add("claim", "", f.claimLink())
		return links
	}
	add("class", "", f.classLink())
	add("claim", "", f.claimLink())
	add("volume", "", f.volumeLink())
	add("scheduling", "", f.schedulingLink())
	for _, name := range f.wantedNodes() {
		n := f.nodes[name]
		add("attachment", name, f.attachmentLink(n))
		add("grant", name, f.grantLink(n))
		add("registration", name, f.registrationLink(n))
		add("login", name, f.loginLink(n))
		add("paths", name, f.pathsLink(n))
		add("mount", name, f.mountLink(n))
	}
	return links
}

// cleaner makes others' words safe to show. Some arrays choose the CHAP password, and some drivers keep theirs in
// the PersistentVolume, so an error could echo one.
func (f *facts) cleaner() func(string) string {
	settings := []map[string]string{valueOf(f.csi()).VolumeAttributes, valueOf(valueOf(f.volume.value).Spec.FlexVolume).Options}
	for _, attachment := range f.attachments.value {
		settings = append(settings, attachment.Status.AttachmentMetadata)
	}
	var secrets []string
	for _, values := range settings {
		for key, value := range values {
			if value != "" && secretKey.MatchString(key) {
				secrets = append(secrets, value)
			}
		}
	}
	// The longest goes first, since one secret may be part of another.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	return func(text string) string {
		for _, secret := range secrets {
			text = strings.ReplaceAll(text, secret, "***")
		}
		if len(text) > maxTextBytes {
			text = text[:maxTextBytes] + "..."
		}
		return report.Escape(text)
	}
}

func link(status Status, format string, args ...any) Link {
	return Link{Status: status, Detail: fmt.Sprintf(format, args...)}
}

func (l Link) because(format string, args ...any) Link {
	l.Cause = fmt.Sprintf(format, args...)
	return l
}

func (l Link) fix(advice string, commands ...Command) Link {
	l.Fix, l.Commands = advice, commands
	return l
}

func unknown(err error) Link {
	step, _, _ := strings.Cut(err.Error(), ": ")
	l := link(Unknown, "%s", step).because("%v", err)
	switch {
	case apierrors.IsForbidden(err):
		l.Detail += ": too few rights"
		return l.fix("Use a kubeconfig that has this right. docs/using/troubleshooting.md lists all that explain needs.")
	case apierrors.IsUnauthorized(err):
		l.Detail += ": not logged in"
		return l.fix("Renew the kubeconfig's credentials.")
	case errors.Is(err, driverpods.ErrLookalikes):
		return l.fix("Use a kubeconfig that may get the ClusterRoleBinding " + driverpods.Binding + ", which names Lunar's namespace, or relabel the other pods.")
	case errors.Is(err, context.DeadlineExceeded):
		l.Detail += ": no answer in time"
		return l.fix("Check the connection to the cluster and its nodes, or raise --timeout.")
	}
	return l.fix("Check that kubectl can do the same, and that this program is of the release that the cluster runs.")
}

func (f *facts) kubectl(format string, args ...any) Command {
	return Command{Run: "kubectl" + f.flags + " " + fmt.Sprintf(format, args...)}
}

func (f *facts) lunar(command string) Command { return Command{Run: "csi-driver " + command + f.flags} }

func pipe(commands ...Command) Command {
	var stages []string
	for _, command := range commands {
		stages = append(stages, command.Run)
	}
	return Command{Run: strings.Join(stages, " | ")}
}

func (f *facts) deletePods(pods []corev1.Pod) Command {
	return f.kubectl("-n %s delete pod %s", pods[0].Namespace, strings.Join(namesOf(pods), " "))
}

func namesOf(pods []corev1.Pod) (names []string) {
	for _, pod := range pods {
		names = append(names, pod.Name)
	}
	return names
}

func podList(pods []corev1.Pod) string {
	const most = 3
	switch names := namesOf(pods); {
	case len(names) == 1:
		return "pod " + names[0]
	case len(names) > most:
		return fmt.Sprintf("pods %s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	default:
		return "pods " + strings.Join(names, ", ")
	}
}

// failure is what Kubernetes remembers of a try.
type failure struct {
	message string
	at      time.Time
}

// lastFailure returns the newest wanted warning about these very objects, and not about earlier ones of their names.
func (f *facts) lastFailure(uids []types.UID, wanted func(*corev1.Event) bool) (last failure) {
	for _, event := range f.warnings.value {
		at := slices.MaxFunc([]time.Time{event.LastTimestamp.Time, event.EventTime.Time, valueOf(event.Series).LastObservedTime.Time}, time.Time.Compare)
		if slices.Contains(uids, event.InvolvedObject.UID) && wanted(&event) && !at.Before(last.at) {
			last = failure{event.Message, at}
		}
	}
	return last
}

func (f *facts) reported(detail string, last failure) Link {
	message := last.message
	if _, description, ok := strings.Cut(message, " desc = "); ok {
		message = description
	}
	l := link(Broken, "%s", detail).because("The last try failed %s ago: %s", duration.HumanDuration(max(f.now.Sub(last.at), 0)), message)
	l.hearsay = true
	return l.fix("Act on that message, unless its cause is gone. Kubernetes tries again by itself, within a few minutes.")
}
