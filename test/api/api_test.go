// Package api holds the exported Go API to what has been released.
package api

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
)

const promisesFile = "promises.txt"

var (
	public = []string{"rdmafs", "rdmafs/cache", "rdmafs/fuse", "rdmafs/nfsclient", "rdmafs/rpcrdma"}
	update = flag.Bool("update", false, "add what is new to "+promisesFile)
)

// Each line of the file is one promise. Lines are added, and never changed or removed.
func TestTheAPIKeepsItsPromises(t *testing.T) {
	text, err := os.ReadFile(promisesFile)
	rig.Must(t, err)
	promised, present := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' }), features(t)
	for _, line := range promised {
		if !slices.Contains(present, line) {
			t.Errorf("an incompatible change: programs may rely on\n\t%s", line)
		}
	}
	for _, line := range present {
		switch {
		case strings.Contains(line, "/internal/"):
			t.Errorf("no outside program can name a type in\n\t%s", line)
		case slices.Contains(promised, line):
		case *update:
			promised = append(promised, line)
		default:
			t.Errorf("unexport this, or promise it for good with `go test ./test/api -update`:\n\t%s", line)
		}
	}
	if *update {
		slices.Sort(promised)
		rig.WriteFile(t, promisesFile, strings.Join(promised, "\n")+"\n")
	}
}

func TestEveryOtherPackageIsPrivate(t *testing.T) {
	for path := range strings.FieldsSeq(rig.Shell(t, rig.Repository(), `go list -f '{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}' ./...`)) {
		if !slices.Contains(public, path) && !strings.Contains(path, "/internal/") {
			t.Errorf("outside programs can import %s", path)
		}
	}
}

func features(t *testing.T) (lines []string) {
	archives := map[string]string{}
	listing := rig.Shell(t, rig.Repository(), "go list -export -deps -f '{{.ImportPath}} {{.Export}}' "+strings.Join(public, " "))
	for line := range strings.Lines(listing) {
		path, archive, _ := strings.Cut(strings.TrimSpace(line), " ")
		archives[path] = archive
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(archives[path]) })
	for _, path := range public {
		pkg, err := compiled.Import(path)
		rig.Must(t, err)
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				for _, feature := range describe(object) {
					lines = append(lines, pkg.Name()+"."+name+feature)
				}
			}
		}
	}
	return lines
}

func describe(object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf(" const %s = %s", spell(object.Type()), object.Val().ExactString())}
	case *types.TypeName:
		return describeType(object.Type())
	case *types.Var:
		return []string{" var " + spell(object.Type())}
	default:
		return []string{" " + spell(object.Type())}
	}
}

func describeType(t types.Type) (features []string) {
	if types.Comparable(t) {
		features = append(features, " is comparable")
	}
	switch underlying := t.Underlying().(type) {
	case *types.Interface: // One line, since a new method would break those who implement it.
		var methods []string
		for method := range underlying.Methods() {
			methods = append(methods, method.Name()+" "+spell(method.Type()))
		}
		return append(features, " interface { "+strings.Join(methods, "; ")+" }")
	case *types.Struct:
		features = append(append(features, " struct"), fields(underlying)...)
	default:
		features = append(features, " type "+spell(underlying))
	}
	onValue := types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if m := method.Obj(); m.Exported() {
			features = append(features, fmt.Sprintf(".%s method %s", m.Name(), spell(m.Type())))
			if onValue.Lookup(m.Pkg(), m.Name()) != nil {
				features = append(features, fmt.Sprintf(".%s needs no pointer", m.Name()))
			}
		}
	}
	return features
}

func fields(s *types.Struct) (features []string) {
	for field := range s.Fields() {
		if field.Exported() {
			features = append(features, fmt.Sprintf(".%s field %s", field.Name(), spell(field.Type())))
		}
		if inner, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() {
			features = append(features, fields(inner)...)
		}
	}
	return features
}

// spell leaves out the names of parameters, which no program can rely on.
func spell(t types.Type) string {
	if signature, ok := t.(*types.Signature); ok {
		t = types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
	}
	return types.TypeString(t, nil)
}

func unnamed(tuple *types.Tuple) *types.Tuple {
	var variables []*types.Var
	for v := range tuple.Variables() {
		variables = append(variables, types.NewParam(token.NoPos, nil, "", v.Type()))
	}
	return types.NewTuple(variables...)
}
