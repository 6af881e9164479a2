package python

import (
	"io"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"
)

// maxLogLines bounds the lines that wait for a client's next call.
const maxLogLines = 256

// mailbox holds items until they are taken. filled has a value after each put, for one of those who wait.
type mailbox[T any] struct {
	filled chan struct{}
	limit  int

	mu    sync.Mutex
	items []T
}

func newMailbox[T any](limit int) *mailbox[T] {
	return &mailbox[T]{filled: make(chan struct{}, 1), limit: limit}
}

// put reports whether there was room.
func (m *mailbox[T]) put(item T) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.items) == m.limit {
		return false
	}
	m.items = append(m.items, item)
	select {
	case m.filled <- struct{}{}:
	default:
	}
	return true
}

func (m *mailbox[T]) take() (items []T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	items, m.items = m.items, nil
	return items
}

type logLine struct{ Level, Text string }

// logbook keeps the helper's log for Python's logging module. What no client can be told goes where the log went before.
type logbook struct {
	lines    *mailbox[logLine]
	fallback io.Writer
}

func divert(log *logrus.Logger) *logbook {
	book := &logbook{newMailbox[logLine](maxLogLines), log.Out}
	log.AddHook(book)
	log.SetOutput(io.Discard)
	return book
}

// Levels implements logrus.Hook.
func (*logbook) Levels() []logrus.Level { return logrus.AllLevels }

// Fire implements logrus.Hook. It uses the logger's format, which makes a server's words safe to show.
func (b *logbook) Fire(entry *logrus.Entry) error {
	text, err := entry.String()
	if err == nil && !b.lines.put(logLine{entry.Level.String(), strings.TrimSuffix(text, "\n")}) {
		_, err = io.WriteString(b.fallback, text)
	}
	return err
}

func (b *logbook) close() {
	for _, line := range b.lines.take() {
		_, _ = io.WriteString(b.fallback, line.Text+"\n")
	}
}
