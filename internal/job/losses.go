package job

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"

	"rdmafs/cache"
)

// maxLosses bounds the files that are remembered by name.
const maxLosses = 1000

// losses learns from the log which files have lost data. The cache's Close leaves out those whose
// programs were told, but a shell ignores a failed close, and a shared mount outlasts most of its runs.
type losses struct {
	mu    sync.Mutex
	count int
	// latest are the last of those counted.
	latest []string
}

var lossLine = regexp.MustCompile(`(?s)^data written to (".*") did not reach the server: (.*)$`)

// Levels implements logrus.Hook.
func (*losses) Levels() []logrus.Level { return []logrus.Level{logrus.ErrorLevel} }

// Fire implements logrus.Hook.
func (l *losses) Fire(entry *logrus.Entry) error {
	if found := lossLine.FindStringSubmatch(entry.Message); found != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.count++
		l.latest = append(l.latest[max(0, len(l.latest)+1-maxLosses):], fmt.Sprintf("%s (%s)", found[1], found[2]))
	}
	return nil
}

func (l *losses) mark() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.count
}

// since returns an error that names the losses after a mark, or nil.
func (l *losses) since(mark int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	count := l.count - mark
	if count == 0 {
		return nil
	}
	names := slices.Compact(slices.Sorted(slices.Values(l.latest[max(0, len(l.latest)-count):])))
	if count > maxLosses {
		names = append(names, fmt.Sprintf("and %d more", count-maxLosses))
	}
	return fmt.Errorf("%w: %s", cache.ErrDataLost, strings.Join(names, ", "))
}
