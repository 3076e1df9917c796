//go:build kubernetes && conformance

package kubernetes

import (
	"context"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/test/conformance"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/kube"
)

var (
	resultsDir = flag.String("results", "../../dist/conformance", "the directory of the result file and the cases' logs")
	caseFocus  = flag.String("focus", "", "run only the cases that match this regular expression")
	budget     = flag.Duration("budget", 0, "start no case after this long; 0 is no limit")
	atOnce     = flag.Int("at-once", 4, "how many cases run at once for each node")
	installed  = flag.Bool("installed", false, "use a standing cluster's release as it is, and so leave out the cases that need zones")
)

// One case fills a node to its limit.
const zonedValues = `{capacityTracking: {enabled: true, pollInterval: 15s}, node: {maxVolumes: 12}}`

// storageRun is one part of Kubernetes' external storage suite.
type storageRun struct {
	suite    conformance.Suite
	upstream kube.StorageSuite
	began    time.Time
	pending  map[conformance.Stage][]conformance.Case
}

// TestConformance runs the cases that earlier runs have left, and fails until none is left.
func TestConformance(t *testing.T) {
	focus, err := regexp.Compile(*caseFocus)
	require.NoError(t, err, "-focus")
	require.Positive(t, *atOnce, "-at-once")
	r := newStorageRun(t)
	cases, err := r.suite.Survey(t.Context())
	require.NoError(t, err)
	matches := func(c conformance.Case) bool { return focus.MatchString(string(c)) }
	assert.True(t, slices.ContainsFunc(cases, matches), "no case matches %s", focus)

	for _, c := range r.suite.Results.Pending(cases) {
		if matches(c) && (!*installed || c.Stage() != conformance.Zoned) {
			r.pending[c.Stage()] = append(r.pending[c.Stage()], c)
		}
	}
	switch {
	case len(r.pending) == 0 || r.outOfTime():
	case *installed:
		t.Run("Installed", r.runOnInstalled)
	default:
		t.Run("Lab", r.runInLab)
	}

	fmt.Println(r.suite.Results.Summary(cases))
	if left := r.suite.Results.Pending(cases); len(left) > 0 {
		t.Errorf("%d cases have failed or have not run: run again to go on with them", len(left))
	}
}

func newStorageRun(t *testing.T) *storageRun {
	began := time.Now()
	upstream, err := kube.BuildStorageSuite(t.Context())
	require.NoError(t, err)
	dir, err := filepath.Abs(*resultsDir)
	require.NoError(t, err)
	results, err := conformance.OpenResults(dir)
	require.NoError(t, err)
	commit, err := exec.CommandContext(t.Context(), "git", "describe", "--always", "--dirty", "--exclude=*").Output()
	require.NoError(t, err, "find the checkout's commit")
	return &storageRun{
		suite:    conformance.Suite{Program: upstream.Program, Results: results, Commit: strings.TrimSpace(string(commit))},
		upstream: upstream,
		began:    began,
		pending:  map[conformance.Stage][]conformance.Case{},
	}
}

func (r *storageRun) outOfTime() bool { return *budget > 0 && time.Since(r.began) > *budget }

func (r *storageRun) runInLab(t *testing.T) {
	s := &scene{T: t, environment: setUp(t), namespace: driverNamespace}
	r.prepare(s)
	due := func(stage conformance.Stage) bool { return len(r.pending[stage]) > 0 && !r.outOfTime() }
	// An earlier run may have put the nodes in zones.
	s.kubectl("label", "nodes", "--all", corev1.LabelTopologyZone+"-")

	if due(conformance.Shared) || due(conformance.Lone) {
		s.install(s.poolValues())
		r.runUnzoned(s)
	}
	if due(conformance.Zoned) {
		s.installZones(zonedValues)
		r.runInTurn(s, r.target(s), conformance.Zoned)
	}
	t.Run("Clean", s.testClean)
}

func (r *storageRun) runOnInstalled(t *testing.T) {
	l, err := lab.Join()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	require.FileExists(t, kube.Kubeconfig, "the lab has no cluster")
	cluster, err := kube.Open(t.Context(), l)
	require.NoError(t, err)
	s := &scene{T: t, environment: &environment{lab: l, cluster: cluster}, namespace: driverNamespace}
	r.prepare(s)
	r.runUnzoned(s)
}

func (r *storageRun) prepare(s *scene) {
	for _, vm := range s.lab.VMs() {
		require.NoError(s, kube.FavourThroughput(s.Context(), vm))
	}
	for _, archive := range r.upstream.Images {
		require.NoError(s, s.cluster.Import(s.Context(), archive))
	}
	require.NoError(s, s.cluster.Import(s.Context(), r.upstream.PopulatorImage))
	s.applyExample("attributes-class.yaml")
	undo, err := kube.OfferSystemctl(s.Context(), s.lab.Node1)
	require.NoError(s, err)
	s.Cleanup(func() { assert.NoError(s, undo(context.Background())) })

	// Two cases look for a pod's directory in the usual place, and pass if they find none.
	const usual = "/var/lib/kubelet/pods"
	node := s.lab.Node2
	_, err = node.Script(s.Context(), `mkdir -p "${2%/*}"; ln -sfT "$1" "$2"`, kube.KubeletDir(node)+"/pods", usual)
	require.NoError(s, err)
	s.Cleanup(func() {
		_, err := node.Run(context.Background(), "rm", "-f", usual)
		assert.NoError(s, err)
	})
}

func (r *storageRun) target(s *scene) conformance.Cluster {
	version := strings.Fields(s.kubectl("exec", "deployment/lunar-controller", "--container=driver", "--", "csi-driver", "--version"))
	require.NotEmpty(s, version)
	return conformance.Cluster{
		Enter:          []string{"nsenter", "--net=/run/netns/" + lab.Namespace},
		Kubeconfig:     kube.Kubeconfig,
		Kubectl:        r.upstream.Kubectl,
		SSHKey:         lab.SSHKeyFile,
		NamespaceLabel: sceneLabel,
		Driver:         version[len(version)-1],
	}
}

// runUnzoned keeps the other node busy with Shared cases while the Lone ones have theirs, and then uses both.
func (r *storageRun) runUnzoned(s *scene) {
	anyNode := r.target(s)
	otherNode := anyNode
	otherNode.Node = conformance.OtherNode
	loneEnded := make(chan struct{})
	go func() {
		defer close(loneEnded)
		r.runInTurn(s, anyNode, conformance.Lone)
	}()

	var running sync.WaitGroup
	defer running.Wait()
	slots := make(chan struct{}, *atOnce*len(s.lab.Nodes()))
	start := func(cluster conformance.Cluster, c conformance.Case) {
		running.Go(func() {
			r.run(s, cluster, c)
			<-slots
		})
	}
	// The Lone cases hold their node's share of the slots.
	for range *atOnce {
		slots <- struct{}{}
	}
	var later []conformance.Case
	for _, c := range r.pending[conformance.Shared] {
		if c.FitsOneNode() {
			select {
			case slots <- struct{}{}:
				start(otherNode, c)
				continue
			case <-loneEnded:
			}
		}
		later = append(later, c)
	}
	<-loneEnded
	for range *atOnce {
		<-slots
	}
	for _, c := range later {
		slots <- struct{}{}
		start(anyNode, c)
	}
}

func (r *storageRun) runInTurn(s *scene, cluster conformance.Cluster, stage conformance.Stage) {
	for _, c := range r.pending[stage] {
		r.run(s, cluster, c)
	}
}

func (r *storageRun) run(s *scene, cluster conformance.Cluster, c conformance.Case) {
	if r.outOfTime() {
		return
	}
	result, err := r.suite.Run(s.Context(), cluster, c)
	if !assert.NoError(s, err) {
		return
	}
	s.Logf("%s in %d s: %s", result.Outcome, result.Seconds, c)
	if result.Outcome == conformance.Failed {
		s.Errorf("%s\nsee %s", result.Reason, result.Log)
		s.dumpIfFailed()
	}
}
