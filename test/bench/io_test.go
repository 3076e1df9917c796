//go:build bench

package bench

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

const (
	release  = "a59be5a"
	ioRounds = 3
	// diskDelay makes concurrency decide, and not the emulated processor.
	diskDelay = 50 * time.Millisecond

	// An agent splits I/O in a pool that is running out of space, so the pools stay mostly empty.
	poolMiB = 6 << 10
	// diskMiB is each side's share of the disk.
	diskMiB = 8 << 10
	// Each measure of first writes has freshMiB that nothing has touched.
	freshMiB    = 256
	ioVolumeMiB = writtenMiB + 2*ioRounds*freshMiB
)

// The sides. The first three are agents of this checkout, and the first two its default pools.
const (
	onImage        = "image"
	onDevice       = "device"
	onThin         = "thin"
	onReleaseThin  = "oldthin"
	onReleaseFiles = "oldfiles"
	withTgt        = "tgt"
	withUnsafe     = "unsafe"
)

var defaultPools = []string{onImage, onDevice}

// ioBench has every side on a slice of one disk, and on the first node over the same two networks.
type ioBench struct {
	bench
	// top owns the volumes, which several parts use.
	top     *testing.B
	slicer  *rig.Slicer
	whole   *rig.Disk
	volumes map[string]*rig.Volume
	foreign map[string]rig.Foreign
	// nextFreshMiB is where each pool's untouched space begins.
	nextFreshMiB map[string]int
}

func BenchmarkIO(b *testing.B) {
	l := openLab(b)
	whole := rig.NewSlicer(b, l, lab.SpareDisks[0]).Slice(b, "bench", 7*diskMiB+1)
	s := &ioBench{
		top: b, whole: whole, slicer: rig.NewSlicer(b, l, whole.Path),
		volumes: map[string]*rig.Volume{}, foreign: map[string]rig.Foreign{}, nextFreshMiB: map[string]int{},
	}
	s.bench = startDriver(b, l,
		startAgent(b, l, "", rig.AgentSpec{Name: onImage, Port: 8471, ImageMiB: poolMiB, Disk: s.disk(onImage)}),
		startAgent(b, l, "", rig.AgentSpec{Name: onDevice, Port: 8472, Device: s.disk(onDevice)}),
		startAgent(b, l, "", rig.AgentSpec{Name: onThin, Port: 8473, ThinPoolMiB: poolMiB, Disk: s.disk(onThin)}),
		startAgent(b, l, release, rig.AgentSpec{Name: onReleaseThin, Port: 8474, ThinPoolMiB: poolMiB, Disk: s.disk(onReleaseThin)}),
		startAgent(b, l, release, rig.AgentSpec{Name: onReleaseFiles, Port: 8475, Disk: s.disk(onReleaseFiles)}),
	)
	for _, disk := range []struct {
		name, suffix string
		delay        time.Duration
	}{{"Delayed", "", diskDelay}, {"Undelayed", undelayed, 0}} {
		b.Run(disk.name, func(b *testing.B) {
			r := ioRun{s, disk.delay, disk.suffix}
			b.Run("MariaDB", r.mariaDB)
			b.Run("Write", r.write)
			b.Run("Read", r.read)
			b.Run("FirstWrite", r.firstWrite)
			b.Run("Neighbour", r.neighbour)
		})
	}
}

func (s *ioBench) disk(name string) string {
	return s.slicer.Slice(s.top, name, diskMiB).Path
}

// volume returns a pool's raw volume for one purpose, and makes it on first use.
func (s *ioBench) volume(pool, purpose string) *rig.Volume {
	key := pool + " " + purpose
	if s.volumes[key] == nil {
		v := s.Create(s.top, rig.Claim{Block: true, SizeMiB: ioVolumeMiB, Parameters: map[string]string{"array": pool}})
		v.Mount(s.top, s.Node1)
		s.prefill(v.Path())
		fmt.Printf("  %s has %d paths to %s\n", key, v.Paths(s.top, s.Node1), v.PublishContext(s.Node1)["target"])
		s.volumes[key] = v
	}
	return s.volumes[key]
}

// device returns the path on the node of a side's volume for overwrites and reads.
func (s *ioBench) device(side string) string {
	export := rig.ExportWithTgt
	switch side {
	case withTgt:
	case withUnsafe:
		export = rig.ExportVolatile
	default:
		return s.volume(side, "main").Path()
	}
	if s.foreign[side].Path == "" {
		s.foreign[side] = export(s.top, s.Lab, s.Lab.Node1, rig.ForeignSpec{Name: side, SizeMiB: ioVolumeMiB, Disk: s.disk(side)})
		s.prefill(s.foreign[side].Path)
	}
	return s.foreign[side].Path
}

func (s *ioBench) prefill(path string) {
	rig.Sh(s.top, s.Node1.VM, `dd if=/dev/zero of="$1" bs=1M count="$2" oflag=direct conv=fsync status=none`, path, fmt.Sprint(writtenMiB))
}

// ioRun is the benchmark at one delay, whose figures' names end in suffix.
type ioRun struct {
	*ioBench
	delay  time.Duration
	suffix string
}

// inTurns delays the disk while the meters take turns, and returns each one's values by its name.
func (r ioRun) inTurns(b *testing.B, unit string, meters []meter) map[string][]float64 {
	if r.delay > 0 {
		r.whole.Delay(b, rig.Delays{Read: r.delay, Write: r.delay})
		defer r.whole.Delay(b, rig.Delays{})
	}
	r.settle(b, r.Node1)
	return measureInTurns(ioRounds, unit, meters)
}

func measureInTurns(rounds int, unit string, meters []meter) map[string][]float64 {
	values := map[string][]float64{}
	for round := range rounds {
		for turn := range meters {
			m := meters[(round+turn)%len(meters)]
			values[m.name] = append(values[m.name], m.measure())
		}
	}
	for _, m := range meters {
		printMedian(m.name, unit, values[m.name])
	}
	return values
}

// meter is a side whose result is a rate or a latency.
type meter struct {
	name    string
	measure func() float64
}

// deep measures the rate of a side's written blocks at depth 32.
func (r ioRun) deep(b *testing.B, side, pattern string) meter {
	work := job{path: r.device(side), pattern: pattern, depth: 32, sizeMiB: writtenMiB}
	return meter{side, func() float64 { return r.fio(b, side, work).rate }}
}

func over(values map[string][]float64, a, b string) float64 {
	return medianRatio(a+" over "+b, values[a], values[b])
}

// lowerOver holds both default pools to a target, by taking the worse.
func lowerOver(values map[string][]float64, baseline string) float64 {
	return min(over(values, onImage, baseline), over(values, onDevice, baseline))
}

func (r ioRun) write(b *testing.B) {
	var meters []meter
	for _, side := range []string{onImage, withTgt, onDevice, withUnsafe, onThin, onReleaseThin} {
		meters = append(meters, r.deep(b, side, "randwrite"))
	}
	rates := r.inTurns(b, "writes/s", meters)
	figures["write_vs_tgt"+r.suffix] = lowerOver(rates, withTgt)
	figures["write_vs_unsafe"+r.suffix] = lowerOver(rates, withUnsafe)
	figures["thin_write_vs_release"+r.suffix] = over(rates, onThin, onReleaseThin)
}

func (r ioRun) read(b *testing.B) {
	rates := r.inTurns(b, "reads/s", []meter{r.deep(b, onImage, "randread"), r.deep(b, withTgt, "randread"), r.deep(b, onDevice, "randread")})
	figures["read_vs_tgt"+r.suffix] = lowerOver(rates, withTgt)
}

func (r ioRun) firstWrite(b *testing.B) {
	const fresh, shared = ", into fresh space", ", after a snapshot"
	var meters []meter
	for _, pool := range defaultPools {
		other, snapshotted := r.volume(pool, "other"), r.volume(pool, "snapshotted")
		meters = append(meters, r.deep(b, pool, "randwrite"),
			meter{pool + fresh, func() float64 {
				offset := writtenMiB + r.nextFreshMiB[pool]
				r.nextFreshMiB[pool] += freshMiB
				return r.fio(b, pool+fresh, job{path: other.Path(), pattern: "randwrite", depth: 32, offsetMiB: offset, sizeMiB: freshMiB, once: true}).rate
			}},
			meter{pool + shared, func() float64 {
				snapshotted.Snapshot(b)
				return r.fio(b, pool+shared, job{path: snapshotted.Path(), pattern: "randwrite", depth: 32, sizeMiB: writtenMiB, once: true}).rate
			}})
	}
	rates, lowest := r.inTurns(b, "writes/s", meters), math.Inf(1)
	for _, pool := range defaultPools {
		lowest = min(lowest, over(rates, pool+fresh, pool), over(rates, pool+shared, pool))
	}
	figures["first_write_vs_overwrite"+r.suffix] = lowest
}

func (r ioRun) neighbour(b *testing.B) {
	const alone, beside = ", alone", ", beside a busy volume"
	var meters []meter
	for _, pool := range []string{onImage, onDevice, onThin} {
		busy := job{path: r.device(pool), pattern: "randwrite", depth: 32, sizeMiB: writtenMiB}
		quiet := job{path: r.volume(pool, "other").Path(), pattern: "randwrite", depth: 1, sizeMiB: writtenMiB}
		meters = append(meters,
			meter{pool + alone, func() float64 { return r.fio(b, pool+alone, quiet).milliseconds }},
			meter{pool + beside, func() float64 { return r.fio(b, pool+beside, quiet, busy).milliseconds }})
	}
	latencies := r.inTurns(b, "ms", meters)
	over(latencies, onThin+beside, onThin+alone)
	figures["neighbour_latency"+r.suffix] = max(over(latencies, onImage+beside, onImage+alone), over(latencies, onDevice+beside, onDevice+alone))
}
