package mount

import (
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
)

func TestAMountWhoseSourceIsDown(t *testing.T) {
	server := rig.Serve(t)
	source := rig.NewProxy(t, server.RDMAPort)
	rig.NewProxyAt(t, "127.0.0.2", source.Port, server.RDMAPort)
	source.Down()
	m := server.With("proto=rdma,mounthost=localhost,nconnect=1,localports=127.0.0.9,remoteports=127.0.0.1-127.0.0.2,port=" + source.Port).Mount(t)
	for where, text := range map[string]string{"standard error": m.Said, "the log": m.Log()} {
		rig.Want(t, "the warnings in "+where, strings.Count(text, "going through 127.0.0.2"), 1)
	}
	rig.WantText(t, rig.Run(t, "stats", m.Dir).Succeed(t), "to 127.0.0.2:"+source.Port+" from 127.0.0.9:")
}
