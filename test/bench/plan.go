package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/big"
	"path/filepath"
	"slices"
	"strings"
)

const maxScale = 1000

// client is a column of the report. It has a mount for each mode that it is tried in.
type client struct {
	name  string
	modes []mode
	// peer says that the other clients are given as ratios of this one.
	peer bool
}

// mode is one mount of a client. The name is empty if the client has no other.
type mode struct{ name, dir string }

func (c client) label(m mode) string { return strings.TrimSuffix(c.name+":"+m.name, ":") }

// plan is what the command line asks for.
type plan struct {
	server    string
	clients   []client
	workloads []workload
	scale     *big.Rat
	rounds    int
	chart     string
}

func parsePlan(args []string, help io.Writer) (*plan, error) {
	p := &plan{workloads: workloads, scale: big.NewRat(1, 1)}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&p.server, "server", "", "the `DIR` as the server's side sees it: the export, or a further mount of it")
	flags.Func("client", "a mount to measure, as `NAME=DIR`; repeated, the first is compared with the rest.\n"+
		"As NAME:MODE=DIR it is one of a client's modes, of which the fastest counts for each workload",
		func(text string) error { return p.addClient(text, false) })
	flags.Func("peer", "as -client `NAME=DIR`, but every -client is compared with it, and not with the first",
		func(text string) error { return p.addClient(text, true) })
	flags.Func("only", "run only these `WORKLOADS`, with commas between them: "+workloadNames(), p.choose)
	flags.Func("scale", "multiply every size by this `FACTOR`, such as 1/8 or 10 (default 1)", p.setScale)
	flags.IntVar(&p.rounds, "rounds", 5, "how often each client runs each workload")
	flags.StringVar(&p.chart, "chart", "", "also draw the results in this SVG `FILE`")
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		flags.SetOutput(help)
		flags.Usage()
		return nil, err
	case err != nil:
		return nil, err
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q: see -help", flags.Arg(0))
	case p.server == "" || len(p.clients) == 0:
		return nil, errors.New("give -server DIR and at least one -client NAME=DIR")
	case p.rounds < 1:
		return nil, errors.New("-rounds must be at least 1")
	}
	return p, nil
}

func (p *plan) addClient(text string, peer bool) error {
	label, dir, _ := strings.Cut(text, "=")
	name, modeName, _ := strings.Cut(label, ":")
	if name == "" || dir == "" {
		return errors.New("write NAME=DIR")
	}
	i := slices.IndexFunc(p.clients, func(c client) bool { return c.name == name })
	if i < 0 {
		i, p.clients = len(p.clients), append(p.clients, client{name: name, peer: peer})
	}
	c := &p.clients[i]
	clashes := func(m mode) bool { return m.name == modeName || m.name == "" || modeName == "" }
	if c.peer != peer || slices.ContainsFunc(c.modes, clashes) {
		return errors.New("give each client, and each of its modes, its own name")
	}
	dir, err := filepath.Abs(dir)
	c.modes = append(c.modes, mode{modeName, dir})
	return err
}

// comparisons are the pairs of clients whose ratio is reported.
func (p *plan) comparisons() (pairs [][2]int) {
	hasPeer := slices.ContainsFunc(p.clients, func(c client) bool { return c.peer })
	for j, other := range p.clients {
		for i, c := range p.clients {
			if hasPeer && other.peer && !c.peer || !hasPeer && i == 0 && j > 0 {
				pairs = append(pairs, [2]int{i, j})
			}
		}
	}
	return pairs
}

func (p *plan) choose(list string) error {
	p.workloads = nil
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(workloads, func(w workload) bool { return w.name == name })
		if i < 0 {
			return fmt.Errorf("choose from %s", workloadNames())
		}
		p.workloads = append(p.workloads, workloads[i])
	}
	return nil
}

func (p *plan) setScale(text string) error {
	if _, ok := p.scale.SetString(text); !ok || p.scale.Sign() <= 0 || p.scale.Cmp(big.NewRat(maxScale, 1)) > 0 {
		return fmt.Errorf("give a number or a fraction, above 0 and up to %d", maxScale)
	}
	return nil
}

// amount is how many of its units a workload handles at this scale.
func (p *plan) amount(w workload) int {
	factor, _ := p.scale.Float64()
	return max(1, int(float64(w.amount)*factor))
}

func workloadNames() string {
	var names []string
	for _, w := range workloads {
		names = append(names, w.name)
	}
	return strings.Join(names, ",")
}
