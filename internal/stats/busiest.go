package stats

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
)

// Busiest is the processes and files whose requests have taken the longest, the busiest first.
type Busiest struct {
	Processes []Busy `json:"processes"`
	Files     []Busy `json:"files"`
}

// Busy is a process with its command, or a file with its path from the top of the mount.
type Busy struct {
	// Name is empty if it was gone before it could be looked up.
	Name string `json:"name"`
	PID  int    `json:"pid,omitempty"`
	// Since is when counting began.
	Since time.Time `json:"since"`
	Load
}

// Load is what requests from the kernel have asked of a mount.
type Load struct {
	Requests     int64 `json:"requests"`
	BytesRead    int64 `json:"bytes_read"`
	BytesWritten int64 `json:"bytes_written"`
	// Time is the sum of the times that they took.
	Time time.Duration `json:"nanoseconds"`
}

// Add adds another load to this one.
func (l *Load) Add(more Load) {
	l.Requests += more.Requests
	l.BytesRead += more.BytesRead
	l.BytesWritten += more.BytesWritten
	l.Time += more.Time
}

// Label names it for a person.
func (b Busy) Label() string {
	if b.PID == 0 {
		return cmp.Or(b.Name, "(no name)")
	}
	return fmt.Sprintf("%s (%d)", cmp.Or(b.Name, "?"), b.PID)
}

// writeBusy puts the name last, where a long one pushes no figure aside.
func writeBusy(w io.Writer, what string, rows []Busy) {
	const most = 10
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(w, "\nBusiest %s\n  Time\tRequests\tRead\tWritten\tName\n", what)
	for _, b := range rows[:min(len(rows), most)] {
		fmt.Fprintf(w, "  %v\t%d\t%s\t%s\t%s\n", b.Time.Round(time.Microsecond), b.Requests,
			humanize.IBytes(uint64(b.BytesRead)), humanize.IBytes(uint64(b.BytesWritten)), b.Label())
	}
}
