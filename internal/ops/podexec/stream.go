package podexec

import (
	"context"
	"errors"
	"io"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
)

// exitPatience is how long a command has to end by itself once its input is closed.
const exitPatience = 2 * time.Second

var errEnded = errors.New("the command has ended")

type stream struct {
	output *io.PipeReader
	input  *io.PipeWriter
	hangUp context.CancelFunc
	// reason is set before ended is closed.
	ended  chan struct{}
	reason error
}

// Start runs a command in the background, and returns its standard output and input in place of Command.Stdin. Once
// it has ended, or has failed to start, reads and writes return the reason.
func Start(config *rest.Config, command Command) (io.ReadWriteCloser, error) {
	executor, err := newExecutor(config, command)
	if err != nil {
		return nil, err
	}
	stdin, toCommand := io.Pipe()
	fromCommand, stdout := io.Pipe()
	ctx, cancel := context.WithCancel(context.Background())
	s := &stream{output: fromCommand, input: toCommand, hangUp: cancel, ended: make(chan struct{}), reason: errEnded}
	go func() {
		stderr := &capped{limit: maxComplaintBytes}
		err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: stderr})
		// After a hang-up, standard error may still be written to.
		if err != nil && ctx.Err() == nil {
			s.reason = failure(err, stderr, command.Pod)
		}
		close(s.ended)
		stdout.CloseWithError(s.reason)
		toCommand.Close()
	}()
	return s, nil
}

func (s *stream) Read(data []byte) (int, error) { return s.output.Read(data) }

func (s *stream) Write(data []byte) (int, error) {
	written, err := s.input.Write(data)
	if err != nil {
		<-s.ended
		return written, s.reason
	}
	return written, nil
}

// Close ends the command's input, and then the connection.
func (s *stream) Close() error {
	defer s.output.Close()
	defer s.hangUp()
	err := s.input.Close()
	select {
	case <-s.ended:
	case <-time.After(exitPatience):
	}
	return err
}
