package conformance

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// Outcome is how a case ended.
type Outcome string

// A case that was interrupted has not run.
const (
	Passed  Outcome = "passed"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
	NotRun  Outcome = "not run"
)

// Result is one run of a case, and one line of the result file.
type Result struct {
	Case    Case    `json:"case"`
	Outcome Outcome `json:"outcome"`
	// Reason is upstream's, for a failure or a skip.
	Reason string `json:"reason,omitempty"`
	// Commit is the checkout's, and Driver is the version that ran in the cluster.
	Commit string `json:"commit"`
	Driver string `json:"driver,omitempty"`
	// Definition is a checksum of the case's test-driver file.
	Definition string    `json:"definition"`
	Started    time.Time `json:"started"`
	Seconds    int       `json:"seconds"`
	Log        string    `json:"log,omitempty"`
}

// Results is a file that only grows, in which a case's last line counts. It is safe for concurrent use.
type Results struct {
	path string

	mu      sync.Mutex
	history map[Case][]Result
}

// OpenResults reads the result file in dir, and drops a last line that was cut short.
func OpenResults(dir string) (*Results, error) {
	r := &Results{path: filepath.Join(dir, "results.jsonl"), history: map[Case][]Result{}}
	content, err := os.ReadFile(r.path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, os.MkdirAll(dir, 0o755)
	}
	if err != nil {
		return nil, err
	}
	whole := content[:bytes.LastIndexByte(content, '\n')+1]
	for i, line := range slices.Collect(bytes.Lines(whole)) {
		var result Result
		if err := json.Unmarshal(line, &result); err != nil {
			return nil, fmt.Errorf("%s:%d: %w: delete the line, and its case runs again", r.path, i+1, err)
		}
		r.history[result.Case] = append(r.history[result.Case], result)
	}
	if len(whole) < len(content) {
		err = os.Truncate(r.path, int64(len(whole)))
	}
	return r, err
}

// Add makes a result durable.
func (r *Results) Add(result Result) error {
	line, err := json.Marshal(result)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	file, err := os.OpenFile(r.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|os.O_SYNC, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(append(line, '\n'))
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	r.history[result.Case] = append(r.history[result.Case], result)
	return nil
}

// Latest returns the result that counts. A skip does not outlast the test-driver file that may have caused it.
func (r *Results) Latest(c Case) Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	if runs := r.history[c]; len(runs) > 0 {
		last := runs[len(runs)-1]
		if last.Outcome != Skipped || last.Definition == checksum(c.definition("")) {
			return last
		}
	}
	return Result{Case: c, Outcome: NotRun}
}

func (r *Results) everFailed(c Case) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.history[c], func(result Result) bool { return result.Outcome == Failed })
}

// Pending returns the cases that have neither passed nor been skipped. The failed ones come last, so that they
// cannot use up every part's time. The order mixes upstream's suites, so that a short part tries many.
func (r *Results) Pending(cases []Case) []Case {
	mixed := slices.SortedFunc(slices.Values(cases), func(a, b Case) int { return cmp.Compare(checksum(string(a)), checksum(string(b))) })
	var fresh, failed []Case
	for _, c := range mixed {
		switch r.Latest(c).Outcome {
		case Passed, Skipped:
		case Failed:
			failed = append(failed, c)
		default:
			fresh = append(fresh, c)
		}
	}
	return append(fresh, failed...)
}
