package journal

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Step is one part of a command. It can be repeated.
type Step struct {
	// Name is stored in journals.
	Name string
	Does string
	Take func(context.Context) error
	// Long marks a step that takes as long as its data needs, and bounds its own waits.
	Long bool
}

// Pace is how steps are bounded and shown.
type Pace struct {
	// Timeout bounds each wait in which nothing moves.
	Timeout time.Duration
	// Progress gets a line whenever something does.
	Progress func(line string)
}

// Run takes the steps from the one last noted, and deletes the journal after the last.
func (j *Journal[Record]) Run(ctx context.Context, steps []Step, pace Pace) error {
	first := 0
	if j.Step != "" {
		first = slices.IndexFunc(steps, func(s Step) bool { return s.Name == j.Step })
	}
	if first < 0 {
		return fmt.Errorf("the journal is at step %.32q, which this release does not know", j.Step)
	}
	for i, s := range steps[first:] {
		j.Step = s.Name
		if err := j.Save(ctx); err != nil {
			return err
		}
		pace.Progress(fmt.Sprintf("step %d of %d: %s", first+i+1, len(steps), s.Does))
		if err := s.take(ctx, pace.Timeout); err != nil {
			return fmt.Errorf("%s: %w", s.Does, err)
		}
	}
	return j.Forget(ctx)
}

func (s Step) take(ctx context.Context, timeout time.Duration) error {
	if s.Long {
		return s.Take(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return s.Take(ctx)
}

// Abort is Run for the steps that undo the command. Once it has begun, the command cannot go on.
func (j *Journal[Record]) Abort(ctx context.Context, steps []Step, pace Pace) error {
	if !j.Aborting {
		j.Aborting, j.Step = true, ""
	}
	progress := pace.Progress
	pace.Progress = func(line string) { progress("undoing: " + line) }
	return j.Run(ctx, steps, pace)
}

// Interrupted reports whether an error says nothing about the work itself, which is then worth resuming: the command
// was stopped, or lost the API server or the journal.
func Interrupted(ctx context.Context, err error) bool {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		code := status.Status().Code
		return code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusUnauthorized
	}
	_, unreachable := errors.AsType[*url.Error](err)
	return unreachable || ctx.Err() != nil || errors.Is(err, ErrTakenOver)
}

// Advise adds to an error what there is to do about a journal that it leaves behind.
func (j *Journal[Record]) Advise(err error) error {
	switch {
	case err == nil || !j.Begun() || errors.Is(err, ErrTakenOver):
		return err
	case j.Aborting:
		return fmt.Errorf("%w\nThe %s is not wholly undone: run it with --abort", err, j.Command)
	}
	return fmt.Errorf("%w\nThe %s is unfinished, and may keep pods from the claim until it ends: run it again, or with --abort", err, j.Command)
}
