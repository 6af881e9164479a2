package python

import (
	"rdmafs/internal/cli/tree"
	"rdmafs/internal/options"
	"rdmafs/internal/options/named"
)

// findName says what the export named Path stands for. Other is the client's directory for configuration, and OtherOptions go after the file's.
func findName(op *operation) (result, error) {
	export, err := named.FindFor(string(op.Other), string(op.Path))
	if err != nil {
		return result{}, invalid{err}
	}
	return result{Source: export.Source, Options: options.Join(export.Options, op.OtherOptions)}, nil
}

func (*running) stats(at tree.Location, _ *operation) (result, error) {
	out := result{Stats: at.Report()}
	if len(out.Stats.Connections) > 0 {
		out.Transport = out.Stats.Connections[0].Transport()
	}
	return out, nil
}
