package scope

import "testing"

func TestOnlyALoginSessionIsLeft(t *testing.T) {
	for table, want := range map[string]bool{
		"0::/user.slice/user-1000.slice/session-3.scope\n":                                   true,
		"0::/user.slice/user-0.slice/user@0.service/app.slice/tmux-spawn-1f.scope\n":         true,
		"2:cpu:/\n1:name=systemd:/user.slice/user-0.slice/session-c1.scope\n":                true,
		"0::/user.slice/user-0.slice/user@0.service/app.slice/job.service\n":                 false,
		"0::/system.slice/data.mount\n":                                                      false,
		"0::/system.slice/autofs.service\n":                                                  false,
		"0::/system.slice/run-u7.scope\n":                                                    false,
		"0::/system.slice/slurmstepd.scope/job_7/step_0/user/task_0\n":                       false,
		"4:memory:/user.slice/user-0.slice/session-1.scope\n1:name=systemd:/system.slice/\n": false,
		"0::/\n": false,
		"":       false,
	} {
		if got := sessionCgroup.MatchString(table); got != want {
			t.Errorf("%q counts as a session: %v, want %v", table, got, want)
		}
	}
}
