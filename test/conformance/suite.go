package conformance

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/onsi/ginkgo/v2/types"
	"golang.org/x/crypto/ssh"
)

// cleanUpTime is how long an interrupted case may take to delete its pods and volumes.
const cleanUpTime = 2 * time.Minute

// Suite runs upstream's program, and adds to Results.
type Suite struct {
	Program string
	Results *Results
	// Commit is recorded with each result.
	Commit string
}

// Cluster is what cases run against.
type Cluster struct {
	// Enter is a command that runs its arguments in the cluster's network.
	Enter               []string
	Kubeconfig, Kubectl string
	// SSHKey lets disruptive cases log in to the nodes as root.
	SSHKey string
	// NamespaceLabel is put on each namespace that a case makes.
	NamespaceLabel string
	// Driver is the installed version.
	Driver string
	// Node, if set, is the only one that a Shared case may use.
	Node string
}

// Survey lists the cases by running them all with no cluster and no network. Those that upstream skips from the
// test-driver file alone are recorded as such. The others fail at their first step, which is not recorded.
func (s Suite) Survey(ctx context.Context) ([]Case, error) {
	dir, err := os.MkdirTemp("", "conformance")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	// Disruptive cases skip themselves if there is no key.
	nowhere := Cluster{Enter: []string{"unshare", "--net"}, Kubeconfig: filepath.Join(dir, "absent"), SSHKey: filepath.Join(dir, "key")}
	if err := writeKey(nowhere.SSHKey); err != nil {
		return nil, err
	}
	reports, err := s.execute(ctx, nowhere, Case("").definition(""), ".", s.logFile("survey"))
	if err != nil {
		return nil, err
	}
	var cases []Case
	for _, report := range reports {
		result := s.resultOf(report)
		// Upstream defines a few cases twice.
		if !slices.Contains(cases, result.Case) {
			cases = append(cases, result.Case)
		}
		if result.Outcome == Skipped && s.Results.Latest(result.Case).Outcome != Skipped {
			err = errors.Join(err, s.Results.Add(result))
		}
	}
	return cases, err
}

// Run runs a case in a process of its own, and records its result. An error means that there is none.
func (s Suite) Run(ctx context.Context, cluster Cluster, c Case) (Result, error) {
	log := s.logFile(checksum(string(c)))
	reports, err := s.execute(ctx, cluster, c.definition(cluster.Node), c.focus(), log)
	if err != nil {
		return Result{}, fmt.Errorf("%s: %w", c, err)
	}
	var result Result
	for _, report := range reports {
		if result.Outcome != Failed {
			result = s.resultOf(report)
		}
		if result.Case != c || result.Outcome == NotRun {
			return Result{}, fmt.Errorf("%s: upstream reports %q as %s: see %s", c, result.Case, report.State, log)
		}
	}
	result.Driver, result.Log = cluster.Driver, log
	return result, s.Results.Add(result)
}

func (s Suite) logFile(name string) string {
	return filepath.Join(filepath.Dir(s.Results.path), name+".log")
}

func (s Suite) resultOf(report types.SpecReport) Result {
	_, name, _ := strings.Cut(report.FullText(), "] ")
	c := Case(strings.Join(strings.Fields(name), " "))
	result := Result{
		Case: c, Outcome: Failed, Reason: report.Failure.Message, Commit: s.Commit, Definition: checksum(c.definition("")),
		Started: report.StartTime.UTC().Truncate(time.Second), Seconds: int(report.RunTime.Seconds()),
	}
	switch {
	case report.State == types.SpecStateInterrupted:
		result.Outcome = NotRun
	case report.State == types.SpecStatePassed:
		result.Outcome = Passed
	case report.State == types.SpecStateSkipped && len(report.AdditionalFailures) > 0:
		result.Reason = report.AdditionalFailures[0].Failure.Message
	case report.State == types.SpecStateSkipped:
		result.Outcome = Skipped
	}
	return result
}

// execute returns the reports of the cases in focus, of which there is at least one. It appends to the log.
func (s Suite) execute(ctx context.Context, cluster Cluster, definition, focus, logFile string) ([]types.SpecReport, error) {
	dir, err := os.MkdirTemp("", "conformance")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	definitionFile, reportFile := filepath.Join(dir, "testdriver.yaml"), filepath.Join(dir, "report.json")
	if err := os.WriteFile(definitionFile, []byte(definition), 0o600); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	argv := slices.Concat(cluster.Enter, []string{
		s.Program, "-provider=skeleton", "-kubeconfig=" + cluster.Kubeconfig, "-kubectl-path=" + cluster.Kubectl,
		"-storage.testdriver=" + definitionFile, "-namespace-label=" + cluster.NamespaceLabel,
		"-ginkgo.focus=" + focus, "-ginkgo.json-report=" + reportFile, "-ginkgo.v", "-ginkgo.no-color", "-ginkgo.silence-skips",
	})
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	// None of the user's proxies, clusters or keys reaches the suite.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "KUBE_SSH_USER=root", "KUBE_SSH_KEY_PATH=" + cluster.SSHKey}
	runErr := runToCleanEnd(cmd)

	reports, err := readReports(reportFile)
	if err != nil {
		return nil, fmt.Errorf("no result, see %s: %w", logFile, errors.Join(runErr, err))
	}
	return reports, nil
}

// runToCleanEnd sends SIGTERM, on which a case cleans up, if the command's context ends or this process is killed.
func runToCleanEnd(cmd *exec.Cmd) error {
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = cleanUpTime
	// In this process's group it would get Ctrl-C as well, and at a second signal Ginkgo gives up cleaning.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM, Setpgid: true}
	// Pdeathsig is tied to the thread that starts the command.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return cmd.Run()
}

func readReports(file string) ([]types.SpecReport, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var suites []types.Report
	if err := json.Unmarshal(content, &suites); err != nil {
		return nil, err
	}
	var reports []types.SpecReport
	for _, suite := range suites {
		for _, report := range suite.SpecReports.WithLeafNodeType(types.NodeTypeIt) {
			// A case that was out of focus, or never reached, is skipped for no reason.
			if report.State != types.SpecStateSkipped || report.Failure.Message != "" {
				reports = append(reports, report)
			}
		}
		if len(reports) < suite.PreRunStats.SpecsThatWillRun {
			return nil, fmt.Errorf("only %d of %d cases have ended", len(reports), suite.PreRunStats.SpecsThatWillRun)
		}
	}
	if len(reports) == 0 {
		return nil, errors.New("no case was in focus")
	}
	return reports, nil
}

func writeKey(file string) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return err
	}
	return os.WriteFile(file, pem.EncodeToMemory(block), 0o600)
}
