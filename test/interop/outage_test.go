//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/fscases"
)

func proxyTo(t *testing.T, service rig.LabService) *rig.Proxy {
	return rig.NewProxy(t, fmt.Sprint(service.Port()))
}

// viaProxy returns an export whose RDMA path goes through a proxy, and which may fall back on TCP.
func viaProxy(t *testing.T, path, version string) (rig.Export, *rig.Proxy) {
	export, proxy := rig.Knfsd(path, version, "tcp"), proxyTo(t, rig.LabRDMA)
	export.Options = strings.Replace(export.Options, "proto=tcp", "rdmaport="+proxy.Port, 1)
	return export, proxy
}

// writer is a program with a lock on a file, and data that it has written but not synced.
type writer struct {
	*rig.Mount
	version, name string
	program       *exec.Cmd
	finish        func() error
}

// startWriter uses another process: this one starts programs, and each would flush a file that it inherited.
func startWriter(t *testing.T, export rig.Export, version, source string) *writer {
	w := &writer{Mount: export.Mount(t), version: version, name: rig.Name()}
	w.program = exec.Command("perl", "-MIO::Handle", "-e", `open F, "+>", shift or die $!; flock F, 2 or die $!; open S, shift;
		syswrite F, $data or die $! while sysread S, $data, 65536; $| = 1; print "\n"; <STDIN>;
		syswrite F, "!" and F->sync or die "fsync: $!\n"; print "\n"; <STDIN>`,
		w.Path(w.name), source)
	w.program.Env = []string{"LC_ALL=C"}
	var complaint strings.Builder
	w.program.Stderr = &complaint
	proceed, _ := w.program.StdinPipe()
	progress, _ := w.program.StdoutPipe()
	rig.Must(t, w.program.Start())
	t.Cleanup(func() { _ = w.program.Process.Kill(); _ = w.program.Wait() })
	await := func() error {
		if _, err := progress.Read(make([]byte, 1)); err != nil {
			return fmt.Errorf("%w: %s", w.program.Wait(), &complaint)
		}
		return nil
	}
	w.finish = func() error {
		fmt.Fprintln(proceed)
		return await()
	}
	rig.Must(t, await())
	return w
}

func TestInteropServerCrash(t *testing.T) {
	source, data := t.TempDir()+"/data", rig.Noise(1, 5<<20+1)
	rig.WriteFile(t, source, data)
	var reclaiming, cutOff []*writer
	var proxies []*rig.Proxy
	for _, version := range []string{"3", "4.2"} {
		// These writers are kept away until the grace period is over.
		proxy, locks := proxyTo(t, rig.LabRDMA), proxyTo(t, rig.LabLock)
		export := rig.Knfsd("/export", version, "rdma").With("port=" + proxy.Port + ",nlmport=" + locks.Port)
		cutOff, proxies = append(cutOff, startWriter(t, export, version, source)), append(proxies, proxy, locks)
	}
	lab(t, "run", "sync")
	for _, version := range []string{"3", "4.2"} {
		reclaiming = append(reclaiming, startWriter(t, rig.Knfsd("/export", version, "rdma"), version, source))
	}
	for _, w := range reclaiming {
		rig.Exec(t, "stat", w.Path(w.name)).Succeed(t) // It sends the data, and commits nothing.
	}
	lab(t, "crash")
	for _, proxy := range proxies {
		proxy.Down()
	}
	lab(t, "up")

	for _, w := range reclaiming {
		rig.Must(t, w.finish())
		other := rig.Knfsd("/export", w.version, "rdma").Mount(t)
		rig.WantFile(t, other.Path(w.name), string(data)+"!")
		rig.WantError(t, lock(rig.Open(t, other.Path(w.name), os.O_RDWR)), syscall.EAGAIN)
		t.Logf("version %s wrote %d bytes again, and logged:\n%s", w.version, w.Stats(t).Cache.RewrittenBytes.Load(), w.Log())
	}
	for _, proxy := range proxies {
		proxy.Up(t)
	}
	for _, w := range cutOff {
		rig.WantText(t, fmt.Sprint(w.finish()), "Input/output error")
		rig.Run(t, "unmount", w.Dir) // It names the file if the writer met the error on its own write.
	}
}

func TestInteropServerFreeze(t *testing.T) {
	name, data := rig.Name(), rig.Noise(1, 3<<20)
	type mounted struct {
		*rig.Mount
		reader *exec.Cmd
	}
	export := rig.Knfsd("/export", "4.2", "rdma")
	killed, soft := mounted{Mount: export.Mount(t)}, mounted{Mount: export.With("soft,timeo=20,retrans=1").Mount(t)}
	hard := []*mounted{{Mount: export.Mount(t)}, {Mount: rig.Knfsd("/export", "3", "tcp").Mount(t)}}
	rig.WriteFile(t, hard[0].Path(name), data)
	expected := t.TempDir() + "/data"
	rig.WriteFile(t, expected, data)

	lab(t, "freeze")
	t.Cleanup(func() { lab(t, "thaw") })
	frozen := time.Now()
	for _, m := range append(hard, &killed, &soft) {
		m.reader = exec.Command("cmp", expected, m.Path(name))
		rig.Must(t, m.reader.Start())
		rig.Eventually(t, "a call is in flight", func() bool { return m.Stats(t).Connections[0].InFlight.Load() > 0 })
	}
	rig.Must(t, killed.reader.Process.Kill())
	began := time.Now()
	_ = killed.reader.Wait()
	t.Log("the killed reader left after", time.Since(began))
	if soft.reader.Wait() == nil {
		t.Error("the soft mount read from a frozen server")
	}
	t.Log("the soft mount failed after", time.Since(frozen))
	for _, m := range hard {
		rig.Eventually(t, "the silence is noticed", func() bool { return strings.Contains(m.Log(), "not responding") })
	}
	lab(t, "thaw")
	for _, m := range hard {
		rig.Must(t, m.reader.Wait())
	}
}

// Cuts bring out faults in Linux 6.12's siw, and one that the lab does not repair would fail every later test.
// So RDMA is cut here only in a run that sets RDMAFS_TEST_CUTS. The mount tests always cut it, against our own server.
func TestInteropRandomCuts(t *testing.T) {
	services := map[string]rig.LabService{"tcp": rig.LabTCP}
	if os.Getenv("RDMAFS_TEST_CUTS") != "" {
		services["rdma"] = rig.LabRDMA
	}
	for protocol, service := range services {
		for _, version := range []string{"3", "4.2"} {
			t.Run(version+" "+protocol, func(t *testing.T) {
				proxy := proxyTo(t, service)
				// knfsd drops the duplicate of a version 3 call that is still running, which then waits for timeo.
				export := rig.Knfsd("/export", version, protocol).With("timeo=30,port=" + proxy.Port)
				fscases.CutAtRandom(t, export.Mount(t), proxy, 25)
			})
		}
	}
}

func TestInteropFailoverKeepsLocks(t *testing.T) {
	for _, version := range []string{"3", "4.2"} {
		t.Run(version, func(t *testing.T) {
			export, proxy := viaProxy(t, "/export", version)
			m, other, name := export.Mount(t), rig.Knfsd("/export", version, "tcp").Mount(t), rig.Name()
			held := rig.Open(t, m.Path(name), os.O_RDWR|os.O_CREATE|syscall.O_SYNC)
			rig.Must(t, lock(held))
			stillHeld := func() {
				rig.WriteAt(t, held, 0, "ours")
				rig.WantError(t, lock(rig.Open(t, other.Path(name), os.O_RDWR)), syscall.EAGAIN)
			}
			fscases.FailOver(t, m, proxy, stillHeld)
			stillHeld()
		})
	}
}

func TestInteropASecureExportWaitsForRDMA(t *testing.T) {
	export, proxy := viaProxy(t, "/secure", "4.2")
	m, name := export.With("noresvport").Mount(t), rig.Name()
	proxy.Down()
	writer := exec.Command("cp", "/bin/sh", m.Path(name))
	rig.Must(t, writer.Start())
	rig.Eventually(t, "TCP is ruled out", func() bool { return strings.Contains(m.Log(), "TCP will not do") })
	proxy.Up(t)
	rig.Must(t, writer.Wait())
	rig.Exec(t, "cmp", "/bin/sh", m.Path(name)).Succeed(t)
}

func TestInteropSeveralConnectionsShareASession(t *testing.T) {
	proxy := proxyTo(t, rig.LabRDMA)
	rig.NewProxyAt(t, "127.0.0.2", proxy.Port, fmt.Sprint(rig.LabRDMA.Port()))
	m := rig.Knfsd("/export", "4.2", "rdma").With("nconnect=4,remoteports=127.0.0.2,port=" + proxy.Port).Mount(t)
	fscases.UnderLoad(t, m, func() {
		fscases.AwaitTraffic(t, m, 0)
		proxy.Down()
		fscases.AwaitTraffic(t, m, 1)
		proxy.Up(t)
		fscases.AwaitTraffic(t, m, 0)
	})
}

func TestInteropAnotherServerIsNotTakenForAPath(t *testing.T) {
	_, port := ganesha(t)
	proxy := proxyTo(t, rig.LabTCP)
	rig.NewProxyAt(t, "127.0.0.2", proxy.Port, fmt.Sprint(port))
	m := rig.Knfsd("/export", "4.2", "tcp").With("remoteports=127.0.0.2,port=" + proxy.Port).Mount(t)
	rig.Eventually(t, "the second address is refused", func() bool { return strings.Contains(m.Stats(t).Connections[1].LastError, "server") })
	rig.Want(t, "its connections", m.Stats(t).Connections[1].Connects, 0)
}

func TestInteropAKilledDaemonsLocksEndWithTheNextMount(t *testing.T) {
	for _, version := range []string{"3", "4.2"} {
		t.Run(version, func(t *testing.T) {
			export := rig.Knfsd("/export", version, "rdma")
			w := startWriter(t, export, version, "/dev/null")
			bystander := startWriter(t, export, version, "/dev/null")
			rig.Must(t, syscall.Kill(w.Stats(t).PID, syscall.SIGKILL))
			rig.Eventually(t, "the mount is dead", func() bool { return rig.Run(t, "stats", w.Dir).Status != 0 })
			w.Mount.Mount(t, export)
			rig.Must(t, lock(rig.Open(t, w.Path(w.name), os.O_RDWR)))
			rig.WantError(t, lock(rig.Open(t, w.Path(bystander.name), os.O_RDWR)), syscall.EAGAIN)
		})
	}
}

func TestInteropVerbsSurviveTheLinkAndTheDevice(t *testing.T) {
	const remove, add = "rdma link del rxe0", "rdma link add rxe0 type rxe netdev roce; chmod 666 /dev/infiniband/*"
	for name, c := range map[string]struct{ device, away, back string }{
		// Once rxe has tried to send on a link that is down, it connects no client until it is made anew.
		"link":    {"rxe", "ip link set roce down", "ip link set roce up; " + remove + "; " + add},
		"device":  {"rxe", remove, add},
		"silence": {"siw", "tc qdisc add dev lo root netem loss 100%; until grep -q responding log; do sleep 1; done", "tc qdisc del dev lo root"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Log(inLab(t, fmt.Sprintf(`head -c 24M /dev/urandom >data
				%[1]s ./rdmafs mount %[4]s:/export mnt -o proto=rdma,provider=verbs,logfile=log
				mkfifo flow; %[1]s dd if=flow of=mnt/$N bs=1M conv=fsync status=none & copy=$!
				exec 3>flow; head -c 12M data >&3
				tail -c 12M data >&3 & exec 3>&-
				%[2]s
				sleep 2
				%[3]s
				wait $copy; cmp data /srv/export/$N; cat log; ./rdmafs stats mnt | grep -E 'retransmits|failed connects'; ./rdmafs unmount mnt`, asTester, c.away, c.back, devices[c.device])))
		})
	}
}

func TestInteropTooLittleLockedMemory(t *testing.T) {
	output := inLab(t, `head -c 3M /dev/urandom >data; export N; `+asTester+`bash -ec '
		mount() { ./rdmafs mount 192.0.2.1:/export mnt -o proto=rdma,provider=verbs; }
		ulimit -l 1024; mount; cp data mnt/$N; cmp data mnt/$N; ls mnt >/dev/null; ./rdmafs unmount mnt
		ulimit -l 16; ! mount; ! ./rdmafs doctor 192.0.2.1:/export -o proto=rdma,provider=verbs'`)
	rig.WantText(t, output, "locked memory limits each transfer", "out of locked memory", "ulimit -l", "rxe0 port 1 (RoCE) is active")
}
