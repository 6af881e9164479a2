package python

import (
	"bytes"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
)

func TestEachLogLineGoesToAClientOrElseToTheOldPlace(t *testing.T) {
	var fallback bytes.Buffer
	log := logrus.New()
	log.SetOutput(&fallback)
	book := divert(log)
	for range maxLogLines + 2 {
		log.Warn("early")
	}
	lines := book.lines.take()
	if len(lines) != maxLogLines || lines[0].Level != "warning" || !strings.Contains(lines[0].Text, "early") {
		t.Errorf("a client gets %d lines: %v", len(lines), lines)
	}
	log.Error("late")
	book.close()
	if said := fallback.String(); strings.Count(said, "early") != 2 || strings.Count(said, "late") != 1 {
		t.Errorf("the old place has %q", said)
	}
}
