package model

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lunar-csi/lunar/internal/agent/wire"
)

// scene has two volumes with data on array a, of which used is published to node1, and copies of both.
type scene struct {
	*rig
	free, used, snapshot, group string
	members                     []string
}

func newScene(t *testing.T) scene {
	s := scene{rig: newRig(t, 5*mib)}
	p := s.controller()
	s.free, s.used = must(p.create(claim("free", mib, "a", nil))), must(p.create(claim("used", mib, "a", nil)))
	writeNumber(t, s.reach(s.free, must(p.publish(s.free, node1, false))), 0, 1)
	require.NoError(t, p.unpublish(s.free, node1))
	used := s.reach(s.used, must(p.publish(s.used, node1, false)))
	writeNumber(t, used, 1, 2)
	s.snapshot = must(p.snapshot("snapshot", s.used))
	writeNumber(t, used, 2, 3)
	var err error
	s.group, s.members, err = p.group("group", s.free, s.used)
	require.NoError(t, err)
	writeNumber(t, used, 0, 4)
	s.restartController()
	return s
}

type operation func(scene, *process) (reply any, err error)

var operations = map[string]operation{
	"create":            func(_ scene, p *process) (any, error) { return p.create(claim("new", mib, "a", nil)) },
	"create, zone full": func(_ scene, p *process) (any, error) { return p.create(claim("new", 4*mib, "a", nil)) },
	"create, last room": func(_ scene, p *process) (any, error) { return p.create(claim("new", 3*mib, "a", nil)) },
	"clone":             func(s scene, p *process) (any, error) { return p.create(claim("new", 2*mib, "a", cloneOf(s.used))) },
	"restore": func(s scene, p *process) (any, error) {
		return p.create(claim("new", 2*mib, "a", restoreOf(s.snapshot)))
	},
	"restore a member": func(s scene, p *process) (any, error) {
		return p.create(claim("new", mib, "a", restoreOf(s.members[1])))
	},
	"delete":           func(s scene, p *process) (any, error) { return nil, p.delete(s.free) },
	"publish":          func(s scene, p *process) (any, error) { return p.publish(s.free, node2, false) },
	"publish, new IQN": func(s scene, p *process) (any, error) { return p.publish(s.used, node1+"-reinstalled", false) },
	"unpublish":        func(s scene, p *process) (any, error) { return nil, p.unpublish(s.used, node1) },
	"expand":           func(s scene, p *process) (any, error) { return p.expand(s.used, 4*mib) },
	"modify":           func(s scene, p *process) (any, error) { return nil, p.describe(s.used, "changed") },
	"snapshot":         func(s scene, p *process) (any, error) { return p.snapshot("new", s.used) },
	"delete snapshot":  func(s scene, p *process) (any, error) { return nil, p.deleteSnapshot(s.snapshot) },
	"delete group":     func(s scene, p *process) (any, error) { return nil, p.deleteGroup(s.group, s.members) },
	"group snapshot": func(s scene, p *process) (any, error) {
		_, members, err := p.group("new", s.free, s.used)
		return members, err
	},
}

// A crash makes the hooks that strike when due reports that their point has come.
var crashes = map[string]func(p *process, due func() bool) hooks{
	"controller before a request": func(p *process, due func() bool) hooks {
		return hooks{network: func(w http.ResponseWriter, r *http.Request, array http.Handler) {
			if due() {
				p.kill()
				hangUp()
			}
			array.ServeHTTP(w, r)
		}}
	},
	"controller after a request": func(p *process, due func() bool) hooks {
		return hooks{network: func(w http.ResponseWriter, r *http.Request, array http.Handler) {
			if array.ServeHTTP(w, r); due() {
				p.kill()
				hangUp()
			}
		}}
	},
	// The agent then goes on alone, while the new controller repeats the call.
	"controller during a request": func(p *process, due func() bool) hooks {
		return hooks{step: func() bool {
			if due() {
				p.kill()
				time.Sleep(time.Second)
			}
			return false
		}}
	},
	"agent": func(_ *process, due func() bool) hooks { return hooks{step: due} },
}

func TestKilledAtEveryPointEndsTheSame(t *testing.T) {
	for name, operate := range operations {
		t.Run(name, func(t *testing.T) {
			var want []string
			synctest.Test(t, func(t *testing.T) { want = newScene(t).finish(operate) })
			for victim, crash := range crashes {
				for point, reached := int64(1), true; reached; point++ {
					synctest.Test(t, func(t *testing.T) {
						s := newScene(t)
						var passed atomic.Int64
						s.setHooks(crash(s.controller(), func() bool { return passed.Add(1) == point }))
						_, err := operate(s, s.controller())
						if reached = passed.Load() >= point; reached {
							require.Equal(t, codes.Unavailable, status.Code(err), "%s, point %d: %v", victim, point, err)
						}
						require.True(t, reached || point > 1, "%s has no crash point", victim)
						s.setHooks(hooks{})
						s.restartController()
						require.Equal(t, want, s.finish(operate), "%s, point %d", victim, point)
					})
				}
			}
		})
	}
}

// finish runs an operation, and describes its reply and all that the arrays hold, with names for handles.
func (s scene) finish(operate operation) []string {
	reply, err := operate(s, s.controller())
	time.Sleep(time.Minute)
	require.NoError(s.t, err)
	lines, names := []string{fmt.Sprint("reply ", reply)}, []string{}
	for _, array := range s.sans {
		for _, line := range array.inventory() {
			lines = append(lines, array.name+": "+line)
		}
		names = append(names, array.names()...)
	}
	// Snapshots go on naming a source that is gone.
	_, free := s.locate(s.free)
	for i := range lines {
		lines[i] = strings.NewReplacer(append(names, free, "free")...).Replace(lines[i])
	}
	slices.Sort(lines)
	return lines
}

func get[Reply any](s *san, path string) (reply Reply) {
	recorder := httptest.NewRecorder()
	s.serve(recorder, httptest.NewRequest(http.MethodGet, path, nil))
	require.Equal(s.t, http.StatusOK, recorder.Code, recorder.Body)
	require.NoError(s.t, json.Unmarshal(recorder.Body.Bytes(), &reply))
	return reply
}

func (s *san) space() wire.Capacity { return get[wire.Capacity](s, "/v1/capacity") }

func (s *san) volumes() []wire.Volume { return get[wire.Page[wire.Volume]](s, "/v1/volumes").Items }

func (s *san) snapshots() []wire.Snapshot {
	return get[wire.Page[wire.Snapshot]](s, "/v1/snapshots").Items
}

// names pairs each random part of the inventory with what stands for it.
func (s *san) names() (pairs []string) {
	volumes := map[string]string{}
	for _, v := range s.volumes() {
		volumes[v.Handle] = v.Labels.RequestName
		// The digits alone are part of the WWID.
		pairs = append(pairs, v.Handle, v.Labels.RequestName, v.Handle[1:], v.Labels.RequestName)
		if v.Labels.RequestDigest != "" {
			pairs = append(pairs, v.Labels.RequestDigest, "digest")
		}
	}
	for _, snapshot := range s.snapshots() {
		pairs = append(pairs, snapshot.Handle, snapshot.Labels.RequestName+" of "+volumes[snapshot.Volume])
		if snapshot.Group != "" {
			pairs = append(pairs, snapshot.Group, snapshot.Labels.RequestName)
		}
	}
	return pairs
}

func (s *san) inventory() []string {
	lines := []string{fmt.Sprintf("%+v", s.space())}
	for _, v := range s.volumes() {
		lines = append(lines, fmt.Sprintf("volume %+v", v))
	}
	for _, snapshot := range s.snapshots() {
		snapshot.Created = time.Time{}
		lines = append(lines, fmt.Sprintf("snapshot %+v", snapshot))
	}
	for _, handle := range s.handlesIn("state/objects") {
		lines = append(lines, "record "+handle)
	}
	for _, handle := range s.handlesIn("pool") {
		lines = append(lines, fmt.Sprint("file ", handle, " ", must(os.Stat(s.file(handle))).Size(), readContent(s.t, s.file(handle))))
	}
	for _, export := range s.target.all() {
		export.Path = strings.TrimPrefix(export.Path, s.dir)
		lines = append(lines, fmt.Sprintf("export %+v, at most %d writers", export, s.target.peakWriters(export.Volume)))
	}
	return lines
}
