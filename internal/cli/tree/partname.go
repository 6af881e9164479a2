package tree

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A part is called .rdmafs-part-MACHINE-PID-RANDOM. Once some of a large file is durable, .v1-TARGET-SOURCE-COMMITTED follows that.
// Because the record is the name, one rename changes it and passes the part to another owner, and it can never outlive its data.

const (
	partPrefix = ".rdmafs-part-"
	// recordVersion is that of the records that are written and understood.
	recordVersion = 1
	// noOwner is the process id in the name of a part that its copy has given up.
	noOwner = 0
)

var (
	partPattern   = regexp.MustCompile(`^([0-9a-f]{16})-(0|[1-9][0-9]{0,8})-([0-9a-f]{16})(?:\.v([1-9][0-9]{0,8})(-(?s:.*)))?$`)
	recordPattern = regexp.MustCompile(`^-([0-9a-f]{16})-([0-9a-f]{16})-(0|[1-9][0-9]{0,17})$`)
)

type partName struct {
	machine, random uint64
	pid             int
	// version is 0 if there is no record. That of a later version is not read.
	version int
	// target is a hash of the name that the copy is to get, and source one of the version of the file that it is copied from.
	target, source uint64
	// committed is how many bytes from the start are durable.
	committed int64
}

func (p partName) String() string {
	name := fmt.Sprintf("%s%016x-%d-%016x", partPrefix, p.machine, p.pid, p.random)
	if p.version == 0 {
		return name
	}
	return fmt.Sprintf("%s.v%d-%016x-%016x-%d", name, p.version, p.target, p.source, p.committed)
}

func parsePartName(name string) (p partName, ok bool) {
	rest, ok := strings.CutPrefix(name, partPrefix)
	if !ok {
		return p, false
	}
	fields := partPattern.FindStringSubmatch(rest)
	if fields == nil {
		return p, false
	}
	// The patterns admit only numbers that fit.
	number := func(digits string, base int) uint64 { n, _ := strconv.ParseUint(digits, base, 64); return n }
	p = partName{machine: number(fields[1], 16), pid: int(number(fields[2], 10)), random: number(fields[3], 16), version: int(number(fields[4], 10))}
	if p.version != recordVersion {
		return p, true
	}
	record := recordPattern.FindStringSubmatch(fields[5])
	if record == nil {
		return partName{}, false
	}
	p.target, p.source, p.committed = number(record[1], 16), number(record[2], 16), int64(number(record[3], 10))
	return p, true
}
