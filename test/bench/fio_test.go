//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab/rig"
)

const (
	fioSeconds = 3
	// writtenMiB at the start of each volume are written beforehand.
	writtenMiB = 32
)

// job is 4 KiB direct I/O on the first node.
type job struct {
	path, pattern      string
	depth              int
	offsetMiB, sizeMiB int
	// once ends the job early rather than touch a block twice.
	once bool
}

func (j job) arguments() []string {
	arguments := []string{
		"--name=job", "--filename=" + j.path, "--rw=" + j.pattern, fmt.Sprint("--iodepth=", j.depth),
		fmt.Sprintf("--offset=%dm", j.offsetMiB), fmt.Sprintf("--size=%dm", j.sizeMiB),
	}
	if !j.once {
		arguments = append(arguments, "--time_based")
	}
	return arguments
}

type fioReport struct {
	Jobs []struct{ Read, Write fioDirection }
}

type fioDirection struct {
	IOPS    float64
	Total   float64                `json:"total_ios"`
	Latency struct{ Mean float64 } `json:"lat_ns"`
}

type fioResult struct{ rate, milliseconds float64 }

// fio runs the jobs side by side and returns the first one's result. It prints what each operation cost the array.
func (s bench) fio(b *testing.B, name string, jobs ...job) fioResult {
	argv := []string{
		"fio", "--output-format=json", "--thread", "--ioengine=libaio", "--direct=1", "--bs=4k", "--randrepeat=0",
		fmt.Sprint("--runtime=", fioSeconds),
	}
	for _, j := range jobs {
		argv = append(argv, j.arguments()...)
	}
	before := s.arrayWork(b)
	output, err := s.Node1.Run(b.Context(), argv...)
	require.NoError(b, err, output)
	after := s.arrayWork(b)

	var report fioReport
	require.NoError(b, json.Unmarshal([]byte(output), &report), output)
	require.Len(b, report.Jobs, len(jobs))
	var operations float64
	for _, j := range report.Jobs {
		operations += j.Read.Total + j.Write.Total
	}
	first := report.Jobs[0].Write
	if strings.HasSuffix(jobs[0].pattern, "read") {
		first = report.Jobs[0].Read
	}
	require.Positive(b, first.Total, "operations of %s", name)
	result := fioResult{rate: first.IOPS, milliseconds: first.Latency.Mean / 1e6}
	fmt.Printf("    %-30s %6.0f/s at %6.1f ms; each cost the array %5.2f ms of its processor, %.2f writes and %.2f flushes\n",
		name, result.rate, result.milliseconds, (after.busyMilliseconds-before.busyMilliseconds)/operations,
		(after.writes-before.writes)/operations, (after.flushes-before.flushes)/operations)
	return result
}

// work is what the array has done since it booted: on its processor, and on the disk that all sides share.
type work struct{ busyMilliseconds, writes, flushes float64 }

func (s bench) arrayWork(b *testing.B) (w work) {
	// The kernel counts a request that only flushes as a write too.
	const script = `read -r _ user nice system _ _ irq softirq _ </proc/stat; read -ra disk <"/sys/block/$1/stat"
		echo $(((user + nice + system + irq + softirq) * 10)) "${disk[4]}" "${disk[15]}"`
	_, err := fmt.Sscan(rig.Sh(b, s.Lab.Array, script, path.Base(s.dataDisk)), &w.busyMilliseconds, &w.writes, &w.flushes)
	require.NoError(b, err)
	return w
}
