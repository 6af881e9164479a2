package doctor

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"rdmafs/internal/nfs/attach"
	"rdmafs/internal/options"
	"rdmafs/internal/rdma"
	"rdmafs/internal/rdma/verbs"
)

// examineVerbs fails only if the options leave no other way.
func (e *examination) examineVerbs() {
	if e.settings.Server.Protocol == options.TCP || e.settings.Server.Provider == "iwarp" {
		return
	}
	verdict := Note
	if e.settings.Server.Protocol == options.RDMA && e.settings.Server.Provider == "verbs" {
		verdict = Fail
	}
	devices, err := verbs.Devices()
	if errors.Is(err, rdma.ErrNoLibrary) {
		e.report("RDMA libraries", "", err, verdict)
		return
	}
	e.report("RDMA libraries", "libibverbs and librdmacm load", nil, verdict)
	if len(devices) == 0 {
		e.report("RDMA devices", "", err, verdict)
		return
	} else if err != nil {
		e.report("RDMA devices", "", err, Note)
	}
	for _, device := range devices {
		finding := fmt.Sprintf("%s port %d (%s) is %s", device.Name, device.Port, device.Transport, device.State)
		var down error
		if device.State != "active" {
			down = fmt.Errorf("%s: check its cable and `ip link`, and on InfiniBand the subnet manager", finding)
		}
		e.report("RDMA devices", finding, down, Note)
	}
	e.examineLockedMemory()
}

func (e *examination) examineLockedMemory() {
	limit, limited := verbs.LockedMemoryLimit()
	finding := "unlimited"
	var low error
	if limited {
		finding = humanize.IBytes(uint64(limit))
	}
	if limited && limit < attach.EnoughLockedMemory {
		low = fmt.Errorf("%s is too little for full-size transfers: %s", finding, attach.RaiseLockedMemory)
	}
	e.report("Locked memory", finding, low, Note)
}
