package mount

import (
	"testing"
)

// nameExports describes the served directories a, b and c, each with its own options. Their mount points do not exist yet.
const nameExports = `export HOME=$PWD; unset XDG_CONFIG_HOME; mkdir -p .config/rdmafs srv/{a,b,c}; echo one >srv/a/f
	describe() { printf '%s\n' "SOURCE=$source$1" "DIR=~/on/$1" "OPTIONS=$options,$2" >.config/rdmafs/$1.conf; }
	describe a ro,loglevel=warn,proto=tcp; describe b loglevel=warn; describe c loglevel=warn
	unmounted() { ! grep -q " $PWD/on/" /proc/self/mountinfo; }
	run="rdmafs run $mode"
	`

func TestRunWithSeveralMounts(t *testing.T) {
	runJobs(t, bothWays, []jobCase{
		{"side by side", nameExports + `status $run a: ${source}c mnt b: -o $options -- sh -c 'cp on/a/f on/b/; cp on/a/f mnt/g; touch on/a/new; exit 7' 2>said
			cat srv/b/f srv/c/g; ls srv/a; grep -c Read-only said; unmounted`, "7 one one f 1", nil},
		{"one daemon", nameExports + `$run a: b: c: -- sh -c "$hold" & await '[[ -s started ]]'; daemon $! | wc -l
			rdmafs list | grep " $PWD/on/" | awk '{ print $6 }'; touch go; wait $!; unmounted`, "1 tcp rdma/iwarp rdma/iwarp", nil},
		{"all or nothing", nameExports + `rmdir srv/b; status $run a: b: c: -- echo ran; unmounted; rdmafs list | grep -c " $PWD/on/" || true`, "32 0", []string{"/on/b: "}},
		{"one waits and one fails", nameExports + `describe a proto=tcp,port=1,retry=60; rmdir srv/b; status $run a: b: -- echo ran; unmounted`, "32", []string{"/on/b: "}},
		{"the closing line", nameExports + `describe b cto; describe c cto; $run a: b: c: -- cp on/a/f on/b/ 2>said; tail -n1 said >&2; grep -c on/a said || true`,
			"0", []string{"/on/b: read 0 B, wrote 4 B, ", " calls over rdma (iwarp", "s waiting for the server; ", "/on/c: read 0 B, wrote 0 B"}},
		{"lost data", nameExports + `prlimit --pid $server --fsize=1000; status $run b: c: -- sh -c 'head -c 2000 /dev/zero >on/c/big; echo kept >on/b/f'; cat srv/b/f`,
			"32 kept", []string{`did not reach the server: "`, `big" (`}},
		{"a checkpoint", nameExports + `$run b: c: -- sh -c "trap 'echo saved | tee on/b/f >on/c/f; exit' TERM; $hold" & await '[[ -s started ]]'
			kill -TERM $(tree $!) 2>/dev/null || true; wait $! || true; cat srv/b/f srv/c/f; unmounted`, "saved saved", nil},
	})
	runJobs(t, privately, []jobCase{
		{"mistakes", nameExports + `status $run a: a: -- true; status $run a: bb: -- true; status $run a: mnt -- true; status $run a: b: -o cache_dir=$PWD/on/b/x -- true
			echo 'DIR=on/a/within' >>.config/rdmafs/b.conf; status $run a: b: -- true; echo 'DIR=$HOME/c' >>.config/rdmafs/c.conf; status $run c: -- true; status test -e on`,
			"1 1 1 1 1 1 1", []string{"a directory apart", `did you mean "b:"?`, "usage:", "are not expanded"}},
		{"one is unmounted", nameExports + `$run b: c: -- sh -c "$hold; echo lost >on/b/f; echo kept >on/c/f" & await '[[ -s started ]]'
			rdmafs unmount b:; touch go; status wait $!; ls srv/b; cat srv/c/f`, "32 kept", []string{"/on/b was unmounted before the job had ended"}},
		{"memory is divided", nameExports + `lowered() { $run "$@" -o cache_size=1024G,loglevel=info -- true 2>&1 | sed -n 's/.*lowered to \([0-9.]*\) \(.\)iB.*/\1\2/p' | numfmt --from=iec; }
			alone=$(lowered a:); for part in $(lowered a: b: c:); do echo $(((alone + part / 2) / part)); done`, "3 3 3", nil},
	})
	runJobs(t, sharing, []jobCase{
		{"some are shared", nameExports + `$run a: b: -- sh -c "$hold" & first=$!; await '[[ -s started ]]'
			$run c: b: -- sh -c 'stat -c %d on/b >device; echo data >on/c/f'; stat -c %d on/b | cmp - device; cat srv/c/f
			status $run c: b: -o ro -- echo ran; grep -c " $PWD/on/" /proc/self/mountinfo; touch go; wait $first; unmounted`, "data 32 2", []string{"other options"}},
		{"in any order", nameExports + `for i in $(seq 4); do for names in 'b: c:' 'c: b:'; do
				(for j in 1 2; do $run $names -- mktemp on/b/XXXXXX >/dev/null; done) & all+=" $!"
			done; done; for job in $all; do wait $job; done; ls srv/b | wc -l; unmounted`, "16", nil},
	})
}

func TestNamedExportsInEachCommand(t *testing.T) {
	runJobs(t, sharing, []jobCase{
		{"a mount", nameExports + `rdmafs b:; echo data >on/b/f; rdmafs stats b:f | grep -c -m1 $PWD/on/b; rdmafs top b: -c 1 -i 0.01 >/dev/null; rdmafs warm b:f
			rdmafs mount b: -o remount,ro; status touch on/b/g; rdmafs unmount b:; status rdmafs stats b:; unmounted
			mkdir srv/a/sub; echo two >srv/a/sub/f; rdmafs mount a:sub mnt -o rw; cat mnt/f; touch mnt/g; rdmafs unmount mnt`, "1 1 32 two", nil},
		{"no mount", nameExports + `rdmafs cp a:f b:; rdmafs cat b:f; status rdmafs cp b:f a:g; rdmafs cp -o rw b:f a:g; rdmafs mkdir -p c:x/y; rdmafs cp -r a: c:x
			rdmafs ls -R c:; rdmafs du c: | cut -f2; rdmafs rm --glob 'c:x/?' 2>said || true; ls srv/c/x; status rdmafs rm -r c:
			rdmafs exports a: | wc -l; rdmafs doctor a: >found || true; grep -c -m1 ' tcp to ' found`,
			"one 1 c:.: x c:./x: f g y c:./x/y: c:./x/y c:./x c: y 1 1 1", []string{"read-only"}},
		{"two names for one export", nameExports + `sed s/,ro,/,/ .config/rdmafs/a.conf >.config/rdmafs/same.conf; echo "OPTIONS=$options" >>.config/rdmafs/a.conf
			status rdmafs mv a:f same:f; rdmafs sync --delete --dry-run mnt/ a: | grep remove; status rdmafs sync --delete --glob "${source}[bc]" a: -o $options; cat srv/a/f`,
			`1 remove "a:./f" 1 one`, []string{"the same file", "too many names"}},
		{"the file's loglevel", nameExports + `echo "OPTIONS=$options,loglevel=debug" >>.config/rdmafs/a.conf
			rdmafs ls a: 2>&1 | grep -c ' took .* calls'; rdmafs ls a: -o loglevel=warn 2>&1`, "1 f", nil},
		{"a local file", nameExports + `echo local | tee a:f >d:f; rdmafs cat d:f ./a:f; status rdmafs rm a:f; cat srv/a/f`, "local local 1 one", []string{"both a local file and"}},
		{"completion", nameExports + `complete() { rdmafs __complete "$@" 2>/dev/null; }; mkdir srv/a/dir; touch srv/a/{.hidden,$'d\e[2J'}
			complete cp a; complete ls a:; complete cat a:f; complete run a: b; complete unmount c; complete ls b:absent/`,
			"a: :6 a:dir/ a:f :6 a:f :4 b: :4 c: :4 :6", nil},
	})
}
