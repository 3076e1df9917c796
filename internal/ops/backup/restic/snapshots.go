package restic

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Snapshot is restic's record of one backup.
type Snapshot struct {
	ID    string   `json:"id"`
	Paths []string `json:"paths"`
	Tags  []string `json:"tags"`
}

var unreadableSnapshot = regexp.MustCompile(`could not load snapshot (\w+):`)

// Snapshots returns those that have a tag, and the IDs of any that cannot be read, whatever their tags were.
func (r *Repository) Snapshots(ctx context.Context, tag string) (found []Snapshot, unreadable []string, err error) {
	p, err := r.list(ctx, &found, "snapshots", "--tag="+tag)
	if err != nil {
		return nil, nil, err
	}
	for _, match := range unreadableSnapshot.FindAllStringSubmatch(p.stderr.String(), -1) {
		unreadable = append(unreadable, match[1])
	}
	return found, unreadable, nil
}

func (r *Repository) list(ctx context.Context, reply any, args ...string) (*process, error) {
	p, err := r.run(ctx, append(args, "--json", "--no-lock")...)
	switch {
	case err != nil:
		return nil, err
	case strings.Contains(p.stderr.String(), "could not load snapshots"):
		// restic then goes on as if there were none.
		return nil, r.explain(args[0], p.stderr.String(), errors.New("the listing failed"))
	case p.stdout.Len() == 0:
		return p, nil
	}
	if err := json.Unmarshal(p.stdout.Bytes(), reply); err != nil {
		return nil, fmt.Errorf("read the output of restic %s: %w", args[0], err)
	}
	return p, nil
}

// Policy says how many snapshots to keep: the last ones, and the last of each hour, day and so on that has any.
// So with any count above 0 it keeps the newest, however old that is.
type Policy struct {
	Last    uint `json:"last,omitempty"`
	Hourly  uint `json:"hourly,omitempty"`
	Daily   uint `json:"daily,omitempty"`
	Weekly  uint `json:"weekly,omitempty"`
	Monthly uint `json:"monthly,omitempty"`
	Yearly  uint `json:"yearly,omitempty"`
}

// Flags returns the policy as restic spells it. It is empty for one that keeps everything.
func (p Policy) Flags() (flags []string) {
	add := func(period string, count uint) {
		if count > 0 {
			flags = append(flags, fmt.Sprintf("--keep-%s=%d", period, count))
		}
	}
	add("last", p.Last)
	add("hourly", p.Hourly)
	add("daily", p.Daily)
	add("weekly", p.Weekly)
	add("monthly", p.Monthly)
	add("yearly", p.Yearly)
	return flags
}

// Surplus returns the snapshots that a policy does not keep, among those that have one of the
// tags. Each path counts by itself. It removes nothing.
func (r *Repository) Surplus(ctx context.Context, policy Policy, tags []string) (surplus []Snapshot, err error) {
	if len(tags) == 0 || policy == (Policy{}) {
		return nil, nil
	}
	args := append([]string{"forget", "--dry-run", "--group-by=paths"}, policy.Flags()...)
	for _, tag := range tags {
		args = append(args, "--tag="+tag)
	}
	var groups []struct{ Remove []Snapshot }
	if _, err := r.list(ctx, &groups, args...); err != nil {
		return nil, err
	}
	for _, group := range groups {
		surplus = append(surplus, group.Remove...)
	}
	return surplus, nil
}
