package nfsclient

import (
	"context"
	"io"
	"log/slog"

	"github.com/sirupsen/logrus"
)

var slogLevels = map[logrus.Level]slog.Level{
	logrus.ErrorLevel: slog.LevelError, logrus.WarnLevel: slog.LevelWarn, logrus.InfoLevel: slog.LevelInfo,
	logrus.DebugLevel: slog.LevelDebug, logrus.TraceLevel: 2 * slog.LevelDebug,
}

// slogHook passes logrus's entries on.
type slogHook struct{ logger *slog.Logger }

// forwardTo returns a log that is as verbose as logger is now. Tracing is too dear to format and then drop.
func forwardTo(logger *slog.Logger) *logrus.Logger {
	log := logrus.New()
	log.SetOutput(io.Discard)
	log.AddHook(slogHook{logger})
	for _, level := range []logrus.Level{logrus.DebugLevel, logrus.TraceLevel} {
		if logger.Enabled(context.Background(), slogLevels[level]) {
			log.SetLevel(level)
		}
	}
	return log
}

func (slogHook) Levels() []logrus.Level { return logrus.AllLevels[logrus.ErrorLevel:] }

func (h slogHook) Fire(entry *logrus.Entry) error {
	var attrs []slog.Attr
	for key, value := range entry.Data {
		attrs = append(attrs, slog.Any(key, value))
	}
	h.logger.LogAttrs(context.Background(), slogLevels[entry.Level], entry.Message, attrs...)
	return nil
}
