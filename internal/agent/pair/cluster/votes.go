package cluster

import (
	"context"
	"regexp"

	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

// Votes has the hosts that this one is in touch with, itself included, and tells of each whether it has the witness's vote.
type Votes map[string]bool

// The third column is the quorum device's: NR for not registered, or else whether it is alive, votes and wins.
// It is left out until the device has registered.
var memberLine = regexp.MustCompile(`(?m)^ *[1-9]\d* +\d+ +(?:(NR|N?A,N?V,N?MW) +)?(\S+)`)

// ReadVotes returns none while Corosync does not run.
func ReadVotes(ctx context.Context) Votes {
	// Its exit status also tells of a lost quorum.
	out, _ := hostexec.Run(ctx, "corosync-quorumtool", "-l")
	return ParseVotes(string(out))
}

// ParseVotes takes corosync-quorumtool's list of members.
func ParseVotes(text string) Votes {
	votes := Votes{}
	for _, match := range memberLine.FindAllStringSubmatch(text, -1) {
		votes[match[2]] = match[1] == "A,V,NMW"
	}
	return votes
}
