package restic

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// The failures that restic's messages are sorted into. Version 0.14 exits with 1 for all of them.
var (
	ErrPassword = errors.New("the repository's password is wrong: correct RESTIC_PASSWORD in its Secret")
	ErrLocked   = errors.New("another restic holds the repository's lock: try again when it has ended")
	ErrMissing  = errors.New("there is no repository at that address: check RESTIC_REPOSITORY in its Secret")
	ErrAccess   = errors.New("the repository cannot be opened: check its address, its credentials and the network")
	ErrFull     = errors.New("the repository is full: give it more space, or keep fewer backups")
	ErrWrite    = errors.New("the repository does not take writes: see whether it is full, read-only or out of reach")
	ErrDamaged  = errors.New("the repository is damaged: restic check --read-data shows which backups are still whole")
)

// causes are tried in order.
var causes = []struct {
	pattern *regexp.Regexp
	err     error
}{
	{regexp.MustCompile(`wrong password or no key found`), ErrPassword},
	{regexp.MustCompile(`repository is already locked`), ErrLocked},
	// Only the server's own "not found" counts, since a missing repository gets created.
	{regexp.MustCompile(`(?i)unable to open config file: .*(does not exist|doesn't exist|no such file|not ?found|\b404\b)`), ErrMissing},
	{regexp.MustCompile(`unable to open (config file|repository)`), ErrAccess},
	{regexp.MustCompile(`(?i)no space left|insufficient storage|quota|storage ?full|minimum free`), ErrFull},
	{regexp.MustCompile(`Save\(<`), ErrWrite},
	{regexp.MustCompile(`ciphertext verification failed|invalid (hash|data)|repository contains errors|LoadIndex returned errors|` +
		`not found in (repository|index)|<(data|index)/\w+> does not exist|Load\(<data/.*(no such file|key does not exist|unexpected EOF)`), ErrDamaged},
}

// stackLine is a line of the Go stack that restic prints after some errors.
var stackLine = regexp.MustCompile(`^(\t|github\.com/|golang\.org/|main\.|runtime\.)`)

// explain turns a failed command into an error that says what to do, and quotes restic.
func (r *Repository) explain(command, stderr string, exit error) error {
	var lines []string
	for line := range strings.Lines(stderr) {
		if text := strings.TrimSpace(line); text != "" && !stackLine.MatchString(line) {
			lines = append(lines, text)
		}
	}
	for _, cause := range causes {
		if i := slices.IndexFunc(lines, cause.pattern.MatchString); i >= 0 {
			return fmt.Errorf("%w (restic %s: %.400s)", cause.err, command, r.redact(lines[i]))
		}
	}
	return fmt.Errorf("restic has failed (restic %s: %w: %.800s)", command, exit, r.redact(strings.Join(lines[max(len(lines)-3, 0):], "; ")))
}

var quote = regexp.MustCompile(` \(restic \w+: .*`)

// WithoutQuotes makes an error's text fit for a claim's owner. restic's words may name the repository, and others' claims.
func WithoutQuotes(text string) string { return quote.ReplaceAllString(text, "") }
