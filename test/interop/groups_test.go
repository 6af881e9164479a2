//go:build interop

package interop

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
	"rdmafs/nfsclient"
	"rdmafs/test/internal/fscases"
)

// inManyGroups runs a command as a user whose groups from 5017 to 5040 do not fit AUTH_SYS.
const inManyGroups = "setpriv --reuid 65534 --regid 1500 --groups $(seq -s, 5001 5040) "

// groupTree makes a directory in which nothing is the user's, and everything needs a group of its own.
func groupTree(t *testing.T) (path string) {
	path = "/export/" + scratchName(t)
	lab(t, "run", fmt.Sprintf(`set -e; install -d -m 750 -g 5020 /srv%s; cd /srv%[1]s
		install -d -m 770 -g 5021 a; install -d -m 2770 -g 5022 b; install -d -m 770 -g 5023 a/moved; install -d -m 770 -g 5041 foreign
		file() { echo $2 >$2; chgrp $1 $2; chmod ${3:-660} $2; }
		file 5024 a/f; file 5025 b/g; file 5026 a/regrouped; file 5027 a/barred 606; file 5041 a/foreign`, path))
	return path
}

const groupWork = `ls a | wc -l; cat a/f; echo more >>a/f; truncate -s 4 a/f; touch a/f; flock a/f true
	cp a/f b/g; cat b/g; ln a/f b/link; mv b/link a/link; rm a/link; mv a/moved b/; rmdir b/moved
	mkdir b/d; ln -s d b/s; echo new >b/new; echo own >a/own; chgrp 5030 a/own; chmod 2755 a/own; stat -c '%g %a' a/own; stat -c %g b/new
	python3 -c '
import fcntl, os
made = os.open("a/made", os.O_CREAT | os.O_RDWR); again = os.open("a/made", os.O_RDWR)
fcntl.lockf(made, fcntl.LOCK_EX); fcntl.lockf(again, fcntl.LOCK_EX)
os.fchown(made, -1, 5031); print(os.fstat(made).st_gid)'
	for refused in 'ls foreign' 'cat a/foreign' 'cat a/barred' 'chgrp 5041 a/own'; do ! $refused || exit; done`

const groupWorkSays = "5\na/f\na/f\n5030 2755\n5022\n5031\n"

var groupAdvice = []string{"user 65534 is in 40 groups", "only 16", "--manage-gids", "Kerberos", "newgrp"}

// asMember runs a script in a private mount namespace, as the user in many groups.
func asMember(t *testing.T, script string, args ...string) rig.Result {
	return rig.Exec(t, "unshare", append([]string{"-m", "sh", "-ec", openFuse + "exec " + inManyGroups + `bash -ec "$@"`, rig.PublicDir(t), script}, args...)...)
}

func TestInteropManyGroups(t *testing.T) {
	if source := os.Getenv("GROUPS_SOURCE"); source != "" {
		useGroupTree(t, source, os.Getenv("GROUPS_OPTIONS"))
		return
	}
	onBothVersions(t, "", func(t *testing.T, export rig.Export, _ fscases.Feature) {
		fresh := func(t *testing.T) (rig.Export, string) {
			path := groupTree(t)
			return rig.Export{Source: export.Source + path, Options: export.Options}, path
		}
		t.Run("the user who mounted", func(t *testing.T) {
			export, _ := fresh(t)
			const session = `"$0" mount $1 mnt -o $2,logfile=$PWD/log; trap '"$0" unmount mnt; cat log >&2' EXIT; (cd mnt; eval "$3")`
			result := asMember(t, session, rig.Binary, export.Source, export.Options, groupWork)
			rig.Want(t, "the output", result.Succeed(t), groupWorkSays)
			rig.WantText(t, result.Stderr, groupAdvice...)
			rig.WantText(t, asMember(t, `"$0" doctor $1 -o $2`, rig.Binary, export.Source, export.Options).Succeed(t), groupAdvice...)
		})
		t.Run("a source below such directories", func(t *testing.T) {
			export, _ := fresh(t)
			asMember(t, `"$0" mount $1/a/moved mnt -o $2; trap '"$0" unmount mnt' EXIT; touch mnt/f`, rig.Binary, export.Source, export.Options).Succeed(t)
		})
		t.Run("after newgrp", func(t *testing.T) {
			export, _ := fresh(t)
			const session = `"$0" mount $1 mnt -o $2; trap '"$0" unmount mnt' EXIT; ls mnt; sg nogroup -c 'ls mnt' 2>&1 || true`
			rig.WantText(t, asMember(t, session, rig.Binary, export.Source, export.Options).Succeed(t), "a\nb\nforeign\n", "'mnt': Permission denied")
		})
		t.Run("another user", func(t *testing.T) {
			export, path := fresh(t)
			m := export.With("allow_other").Mount(t)
			run := func(script string) string { return asMember(t, `cd "$0"; `+script, m.Dir).Succeed(t) }
			rig.Shell(t, m.Dir, "ls -lR") // So the cache knows what the user's calls have not shown.
			rig.Want(t, "the output", run(groupWork), groupWorkSays)
			run("cat a/regrouped")
			lab(t, "run", fmt.Sprintf("chgrp 5035 /srv%s/a/regrouped; chgrp 5036 /srv%[1]s/b", path))
			rig.Want(t, "a file whose group has changed", run("echo more >>a/regrouped; cat a/regrouped; rm b/new"), "a/regrouped\nmore\n")
			rig.WantText(t, m.Log(), groupAdvice...)
			rig.Want(t, "the number of warnings", strings.Count(m.Log(), "--manage-gids"), 1)
		})
		t.Run("the Go API", func(t *testing.T) {
			export, _ := fresh(t)
			program := rig.PublicDir(t) + "/test"
			rig.Exec(t, "cp", os.Args[0], program).Succeed(t)
			asMember(t, `RDMAFS_TEST_BINARY=$1 GROUPS_SOURCE=$2 GROUPS_OPTIONS=$3 "$0" -test.run '^TestInteropManyGroups$'`,
				program, rig.Binary, export.Source, export.Options).Succeed(t)
		})
	})
}

// useGroupTree is what the test does when it has started itself as the user in many groups.
func useGroupTree(t *testing.T, source, options string) {
	ctx := t.Context()
	client, err := nfsclient.Dial(ctx, source, options)
	rig.Must(t, err)
	defer client.Close(ctx)
	file, err := client.OpenFile(ctx, "a/f", os.O_RDWR|os.O_CREATE, 0o600)
	rig.Must(t, err)
	_, err = file.Write([]byte("data"))
	rig.Must(t, err)
	rig.Must(t, file.Close())
	rig.Must(t, client.Rename(ctx, "a/moved", "b/moved"))
	rig.Must(t, client.Remove(ctx, "b/g"))
}
