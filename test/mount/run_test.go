package mount

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
)

// jobPrologue serves the directory srv, and defines what the scripts below share. $run wants a directory and a command.
const jobPrologue = `cd "$1"; PATH=$(dirname "$0"):/usr/bin:/bin; mode=$2; mkdir srv mnt; mkfifo line
	rdmafs serve srv --port 0 --rdma-port 0 >line 2>/dev/null & server=$!
	trap 'kill -9 $server $(jobs -p) 2>/dev/null || true' EXIT; trap 'echo "failed: $BASH_COMMAND" >&2' ERR
	read -r _ _ source _ _ options <line
	export run="rdmafs run $mode -o $options,loglevel=warn $source"
	await() { local end=$((SECONDS + 90)); until eval "$1"; do ((SECONDS < end)) || { echo "never: $1" >&2; exit 1; }; sleep 0.02; done; }
	status() { "$@" && echo 0 || echo $?; }
	children() { grep -lx "PPid:.$1" /proc/[0-9]*/status 2>/dev/null | cut -d/ -f3; }
	tree() { echo $1; for child in $(children $1); do tree $child; done; }
	daemon() { for child in $(children $1); do ! grep -qx rdmafs /proc/$child/comm || echo $child; done; }
	` + defineGone + `
	` + rig.DefineFreeze + `
	clean() { [[ -z $(ls -A mnt) ]] && ! grep -q " $PWD/mnt " /proc/self/mountinfo; }
	# A command that begins with $hold says that it has started, and goes on when the file go exists.
	export hold='echo $$ >>started; until [ -e go ]; do sleep 0.02; done'
	`

// job runs a script as an ordinary user. Tests that call it may run in parallel only with each other: see rig.isolate.
func job(t *testing.T, mode, script string) rig.Result {
	t.Helper()
	if mode != "" {
		rig.NeedPrograms(t, "fusermount3")
	}
	if os.Geteuid() == 0 {
		return asUser(t, jobPrologue+script, rig.PublicDir(t), mode)
	}
	rig.NewMountPoint(t)
	if rig.Exec(t, "unshare", "-Urm", "mount", "-t", "tmpfs", "none", t.TempDir()).Status != 0 {
		rig.Lack(t, "this test needs user namespaces")
	}
	return rig.Exec(t, "bash", "-ec", jobPrologue+script, rig.Binary, rig.PublicDir(t), mode)
}

// jobCase is a script, its whole output, and the parts of what it says on standard error.
type jobCase struct {
	name, script, prints string
	says                 []string
}

func runJobs(t *testing.T, modes []string, cases []jobCase) {
	for _, mode := range modes {
		for _, c := range cases {
			t.Run(c.name+mode, func(t *testing.T) {
				t.Parallel()
				result := job(t, mode, c.script+"\nclean")
				rig.Want(t, "the output, beside\n"+result.Stderr, strings.Join(strings.Fields(result.Succeed(t)), " "), c.prints)
				rig.WantText(t, result.Stderr, c.says...)
			})
		}
	}
}

var (
	privately = []string{""}
	sharing   = []string{"--shared"}
	bothWays  = []string{"", "--shared"}
)

func TestRunIsLikeEnv(t *testing.T) {
	runJobs(t, privately, []jobCase{
		{"statuses", `status $run mnt -- sh -c 'echo data >mnt/f; exit 7'; cat srv/f
			status $run mnt -- nothing; status $run mnt -- ./line; status $run mnt -- sh -c 'kill -USR2 $$'
			echo 'echo $1' >srv/script; chmod +x srv/script; $run mnt -- mnt/script --shared`,
			"7 data 127 126 140 --shared", []string{`cannot run "nothing"`, "User defined signal 2"}},
		{"mistakes", `status $run mnt true; status $run mnt --; status $run -o nonsense mnt -- true; status $run nowhere -- true
			status $run -o proto=tcp,port=1 mnt -- echo ran`,
			"1 1 1 32 32", []string{"{SOURCE DIR | NAME:}... -- COMMAND", "mkdir -p nowhere", "nothing listens"}},
		{"inheritance", `show='grep -E "^(Cap|Sig[IB]|Umask|[UG]id)" /proc/self/status; cat /proc/self/limits; ls /proc/self/fd
				env | grep -v "^_=\|^RDMAFS_REAL_IDS=" | sort'
			(trap '' HUP INT TSTP; ulimit -Sn 200; ulimit -Sl 16; umask 027; exec 3<&0 9<&0; env sh -c "$show" >want; $run mnt -- sh -c "$show" >got)
			diff want got`, "", nil},
		{"locked memory", `ulimit -Sl 16; $run mnt -- sh -c 'ulimit -Sl; prlimit -l --noheadings -o soft,hard --pid $($0 stats mnt | sed -n "s/^Daemon \([0-9]*\):.*/\1/p")' ${run%% *} |
			{ read -r command; read -r soft hard; echo $command; [[ $soft == "$hard" ]]; }`, "16", nil},
		{"pipes", `mkfifo in out extra; $run mnt -- sh -c "head -n1; exec <&- >&- 5>&-; $hold" <in >out 5>extra &
			yes >in & writer=$!; cat extra & reader=$!; cat out; wait $reader; wait $writer || true; touch go; wait %2`, "y", nil},
		{"working directory", `mkdir srv/sub; (cd mnt; $run . -- sh -c 'echo data >f'); cat srv/f
			chmod u+w,-t mnt; mkdir mnt/sub mnt/local; (cd mnt/sub; $run .. -- touch g); ls srv/sub; (cd mnt/local; status $run .. -- touch g); rmdir mnt/*`,
			"data g 32", []string{"the working directory"}},
		// Each target has a run of its own, because the front cannot catch a SIGTSTP while it is coming out of a stop.
		{"stopping", `mkfifo gate; stopped() { grep -q '^State:.T' /proc/$1/status; }
			for target in group front command; do
				rm -f started; set -m; $run mnt -- sh -c 'echo $$ >started; read -r _ <gate' & job=$!; set +m
				await '[[ -s started ]]'; command=$(<started) group=-$job front=$job
				kill -TSTP -- ${!target}; await "stopped $job && stopped $command"; status stopped $(daemon $job)
				kill -CONT -- ${!target}; await "! stopped $job && ! stopped $command"
				echo >gate; await "gone $job"
			done`, "1 1 1", nil},
		{"launchers", `mkdir bin; ln -s /bin/true bin/srun; ln -s /bin/true bin/mpirun.mpich; PATH=$PWD/bin:$PATH
			for command in srun 'env A=b mpirun.mpich' 'true srun'; do $run mnt -- $command 2>&1 | grep -c 'local disk' || true; done`,
			"1 1 0", nil},
	})
}

func TestRunOnATerminal(t *testing.T) {
	rig.NeedPrograms(t, "script")
	const session = `echo 'trap "echo interrupted >>mnt/f; touch go" INT; read -r line; [ -t 1 ] && echo $line >mnt/f; eval "$hold"; true' >command
		(echo typed; await '[[ -s started ]]'; printf '\3'; await '[[ -e ended ]]') |
			{ SHELL=/bin/sh script -qec "exec $run mnt -- sh command" /dev/null >&2; touch ended; }; cat srv/f`
	rig.Want(t, "the output", job(t, "", session).Succeed(t), "typed\ninterrupted\n")
}

// countSignals starts a job whose command notes each signal. After send, the next one shows that nothing more will come of it.
const countSignals = `set -m
	echo 'for s in TERM INT HUP USR1 USR2; do trap "echo $s >>mnt/got" $s; done; echo >started; until [ -e go ]; do sleep 0.02 & wait; done; true' >command
	start() { rm -f go started; : >srv/got; $run mnt -- "$@" bash command & job=$!; await '[[ -e started ]]'; sent=0; }
	send() { kill -$1 -- "${@:2}" 2>/dev/null || true; sent=$((sent + 1)); await '(($(wc -l <srv/got) >= sent))'; }
	finish() { send USR2 $job; touch go; wait $job; cat srv/got; }
	`

func TestRunDeliversEachSignalOnce(t *testing.T) {
	const each, got = "for s in TERM INT HUP USR1; do send $s ", "TERM INT HUP USR1 USR2"
	runJobs(t, privately, []jobCase{
		{"to run", countSignals + "start; " + each + "$job; done; finish", got, nil},
		{"to the group", countSignals + "start; " + each + "-$job; done; finish", got, nil},
		{"to every process", countSignals + "start; " + each + "$(tree $job); done; finish", got, nil},
		{"by name", countSignals + "start; send TERM $job $(daemon $job); finish", "TERM USR2", nil},
		{"to a group that the command has left", countSignals + "start setsid; send TERM -$job; send HUP $(tree $job); finish", "TERM HUP USR2", nil},
		{"nested", countSignals + "mkdir inner; start $run inner --; send TERM $(tree $job); send HUP -$job; finish", "TERM HUP USR2", nil},
	})
}

func TestRunOutlastsTheSignalToEveryProcess(t *testing.T) {
	runJobs(t, bothWays, []jobCase{{"checkpoint", `head -c 100000000 /dev/urandom >state
		$run mnt -- sh -c "trap 'sleep 2; cp state mnt/checkpoint; exit' TERM; $hold" & await '[[ -s started ]]'
		kill -TERM $(tree $!) 2>/dev/null || true; wait $! || true; cmp state srv/checkpoint`, "", nil}})
}

func TestRunEnds(t *testing.T) {
	runJobs(t, bothWays, []jobCase{
		{"after orphans", `$run mnt -- sh -c 'setsid sh -c "$hold; echo late >mnt/f" & echo $$ >parent' &
			await '[[ -s started && -s parent ]] && gone $(<parent)'; touch go; wait $!; cat srv/f`, "late", nil},
		{"with lost data", `prlimit --pid $server --fsize=1000; status $run mnt -- sh -c 'head -c 2000 /dev/zero >mnt/big; true' 2>said; tail -n1 said >&2`,
			"32", []string{`did not reach the server: "`, `big" (`}},
		{"when run is killed", `$run mnt -- sh -c '(eval "$hold"; echo late >mnt/f) & wait' & await '[[ -s started ]]'; all=$(tree $!)
			kill -9 $!; await 'gone $(<started)'; touch go; await 'gone $all'; cat srv/f`, "late", nil},
		{"when the daemon is killed", `$run mnt -- sh -c "$hold; echo lost >mnt/f; true" & await '[[ -s started ]]'
			daemon=$(daemon $!); kill -9 $daemon; await "gone $daemon"; touch go; status wait $!`,
			"32", []string{"not connected", "died before the job had ended"}},
		{"before the server answers", `freeze $server; $run mnt -- echo ran & job=$!; await '[[ $(daemon $job) ]]'; all=$(tree $job)
			await "grep -qs . /proc/\$(daemon $job)/fdinfo/5"; kill $job; status wait $job; gone $all`, "143", nil},
	})
	const away = `$run mnt -- sh -c "exec >mnt/f; $hold; echo kept; kill -9 \$\$" 2>said & job=$!; await '[[ -s started ]]'
		freeze $server; touch go; await 'grep -q "waiting for the server to take 5 B" said'; `
	runJobs(t, privately, []jobCase{
		{"when the server is back", away + `kill $(tree $job); kill -CONT $server; status wait $job; cat srv/f`, "137 kept", nil},
		{"when told twice", away + `await "! kill $job 2>/dev/null || ! sleep 0.3"; status wait $job; tail -n1 said >&2`,
			"32", []string{`did not reach the server: "`, `f"`}},
	})
}

func TestRunPrivately(t *testing.T) {
	runJobs(t, privately, []jobCase{
		{"two jobs", `mkdir srv/a srv/b; ${run}a mnt -- sh -c "$hold" & a=$!; ${run}b mnt -- sh -c "$hold; echo data >mnt/f" & b=$!
			await '[[ $(cat started 2>/dev/null | wc -l) == 2 ]]'; clean
			all=$(tree $a); kill -9 $all 2>/dev/null || true; await 'gone $all'; touch go; wait $b; cat srv/b/f`, "data", nil},
		{"nested", `mkdir srv/a srv/b other; echo data >srv/a/f; ${run}a mnt -- ${run}b other -- cp mnt/f other/; cat srv/b/f
			${run}a mnt -- ${run}b --shared other -- cat other/f`, "data data", []string{"is private"}},
		{"from outside", `$run mnt -- sh -c "$hold; echo lost >mnt/f; true" & await '[[ -s started ]]'
			rdmafs list | grep -c $PWD/mnt; rdmafs stats mnt | grep -c -m1 $PWD/mnt; rdmafs unmount mnt; touch go; status wait $!; ls srv`,
			"1 1 32", []string{"was unmounted before the job had ended"}},
		{"over files", `touch mnt/stray; $run mnt -- ls mnt; rm mnt/stray`, "", []string{`hides its files ("stray")`}},
		{"unmounted from within", `unshare -Urm $run mnt -- sh -c 'umount mnt; touch mnt/f' || true`, "", []string{"Read-only"}},
		{"without fusermount3", `unshare -Urm sh -ec 'for f in /usr/bin/fusermount*; do [ ! -e $f ] || mount --bind /dev/null $f; done
			unshare -U --map-user=7 --map-group=7 $run mnt -- touch mnt/f'; ls srv`, "f", nil},
	})
}

func TestRunShared(t *testing.T) {
	runJobs(t, sharing, []jobCase{
		{"sixteen", `for i in $(seq 16); do $run mnt -- sh -c "$hold; stat -c %d mnt >mnt/$i" & all+=" $!"; done
			await '[[ $(cat started 2>/dev/null | wc -l) == 16 ]]'; for job in $all; do daemon $job; done | wc -l
			touch go; for job in $all; do wait $job; done; ls srv | wc -l; sort -u srv/* | wc -l`, "1 16 1", nil},
		{"coming and going", `for i in $(seq 8); do (for j in 1 2; do $run mnt -- touch mnt/$i$j; done) & all+=" $!"; done
			for job in $all; do wait $job; done; ls srv | wc -l`, "16", nil},
		{"the first stays", `$run mnt -- sh -c 'touch first; until [ -s started ]; do sleep 0.02; done; exit 3' 2>said & first=$!
			await '[[ -e first ]]'; $run mnt -- sh -c "$hold; echo data >mnt/f" & await 'grep -q "waiting for the other runs" said'
			status rdmafs unmount mnt; touch go; wait $!; status wait $first; cat srv/f`, "32 3 data", []string{"is in use"}},
		{"refusals", `mkdir srv/a; $run mnt -- sh -c "$hold" & await '[[ -s started ]]'
			status ${run}a mnt -- true; status $run -o ro mnt -- true; SLURM_JOB_ID=other status $run mnt -- true; status $run -o rw mnt -- true
			touch go; wait $!`, "32 32 32 0", []string{"another run has mounted", "other options", "another Slurm job"}},
		{"after SIGKILL", `$run mnt -- sh -c "$hold" & await '[[ -s started ]]'; all=$(tree $!); kill -STOP $all 2>/dev/null || true
			kill -9 $all 2>/dev/null || true; await 'gone $all'; ${run/--shared} mnt -- touch mnt/a; $run mnt -- touch mnt/b; ls srv`, "a b", nil},
	})
}

func TestRunSaysWhyAMountFailedAtOnce(t *testing.T) {
	const script = `echo 127.0.0.1 localhost >hosts; echo hosts: files >nsswitch.conf
		mount --bind hosts /etc/hosts; mount --bind nsswitch.conf /etc/nsswitch.conf
		for i in $(seq 10); do
			status unshare --net rdmafs run $mode mistyped:/export mnt -- echo ran 2>>hosts.said
			status $run -o logfile=nowhere/log mnt -- echo ran 2>>log.said &
			status $run -o logfile=nowhere/log mnt -- echo ran 2>>log.said; wait $!
		done | uniq -c; grep -c mistyped hosts.said; grep -c 'logfile: ' log.said`
	for _, mode := range bothWays {
		rig.Want(t, "the counts", strings.Join(strings.Fields(asJobRoot(t, mode, script).Succeed(t)), " "), "30 32 10 20")
	}
}

func TestRunHeedsSignalsWhileItJoins(t *testing.T) {
	rig.NeedPrograms(t, "python3")
	// squat takes the address that a run has used, and does not listen there.
	const prologue = `$run mnt -- sh -c "$hold" & first=$!; await '[[ -s started ]]'
		address=$(for fd in /proc/$(daemon $first)/fd/*; do grep " $(readlink $fd | tr -dc 0-9) @rdmafs-run" /proc/net/unix || true; done | sed -n '1s/.*@//p')
		squat() { touch go; wait $first
			python3 -c 'import socket, sys, signal; s = socket.socket(socket.AF_UNIX); s.bind("\0" + sys.argv[1]); open("bound", "w"); signal.pause()' $address &
			await '[[ -e bound ]]'; }
		interrupt() { set -m; $run mnt -- echo ran & job=$!; set +m
			await 'grep -qsx job-keeper /proc/$(children $job)/comm'; kill -INT -- -$job; status wait $job; }
		`
	runJobs(t, sharing, []jobCase{
		{"a stopped daemon", prologue + `freeze $(daemon $first); interrupt; kill -CONT $(daemon $first); touch go; wait $first`, "130", nil},
		{"an address that is taken", prologue + `squat; interrupt; status $run mnt -- echo ran`, "130 32", []string{"does not answer"}},
	})
}

// asJobRoot runs a script as root.
func asJobRoot(t *testing.T, mode, script string) rig.Result {
	rig.NeedRoot(t)
	return rig.Exec(t, "unshare", "-m", "bash", "-ec", jobPrologue+script, rig.Binary, rig.PublicDir(t), mode)
}

func TestRunAsRoot(t *testing.T) {
	const session = `$run mnt -- sh -c "$hold; touch mnt/f; chown 7:8 mnt/f; readlink /proc/self/ns/user; grep ^Cap /proc/self/status" >got &
		await '[[ -s started ]]'; clean; touch go; wait $!
		(readlink /proc/self/ns/user; grep ^Cap /proc/self/status) | diff - got; stat -c %u:%g srv/f`
	rig.Want(t, "the owner", asJobRoot(t, "", session).Succeed(t), "7:8\n")
}

func TestRunLetsOtherMountsEnd(t *testing.T) {
	const session = `mount --make-rshared /; mkdir other; rdmafs mount $source other -o $options,loglevel=warn
		$run mnt -- sh -c "$hold" & await '[[ -s started ]]'; rdmafs unmount other 2>&1; touch go; wait $!`
	rig.Want(t, "what unmount says", asJobRoot(t, "", session).Succeed(t), "")
}

func TestRunWhereNamespacesAreForbidden(t *testing.T) {
	const session = `unshare -Urm sh -ec 'echo 0 >/proc/sys/user/max_mnt_namespaces; exec $run mnt -- cp /proc/self/mountinfo mnt/'
		grep -c " $PWD/mnt " srv/mountinfo`
	result := job(t, "", session)
	result.FailInOneLine(t, 0, "not allowed here", "--shared")
	rig.Want(t, "the number of mounts", result.Stdout, "1\n")
}

func TestRunSharesWithinOneCgroup(t *testing.T) {
	rig.NeedRoot(t)
	top := strings.TrimSpace(rig.Shell(t, "/", "findmnt -rn -t cgroup2 -O rw -o TARGET | head -n1"))
	group := filepath.Join(top, "rdmafs-"+rig.Name())
	if top == "" || os.Mkdir(group, 0o755) != nil {
		rig.Lack(t, "this test needs to make a cgroup")
	}
	defer rig.Shell(t, "/", "find "+group+" -depth -type d -delete")
	result := asJobRoot(t, "--shared", `within() { mkdir -p `+group+`/$1; sh -c 'echo $$ >`+group+`/$0/cgroup.procs; exec "$@"' "$@"; }
		within step_0/user/task_0 $run mnt -- sh -c "$hold" & await '[[ -s started ]]'
		status within step_0/user/task_1 $run mnt -- true; status within step_1/user/task_0 $run mnt -- true; touch go; wait $!`)
	rig.Want(t, "the statuses", result.Succeed(t), "0\n32\n")
	rig.WantText(t, result.Stderr, "another cgroup", "/step_0)")
}
