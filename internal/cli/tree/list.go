package tree

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/accounts"
)

const (
	// listedAhead is how many subdirectories are fetched before their turn.
	listedAhead = 16
	// halfYear is the age from which a time is shown with its year.
	halfYear = 31556952 / 2 * time.Second
)

// Hidden says which of the names that start with a dot are listed. The zero value is none.
type Hidden uint8

// ShowAll adds . and .. to ShowDotNames.
const (
	ShowDotNames Hidden = iota + 1
	ShowAll
)

// Order says what comes first in a listing. Names decide a tie, and everything in the zero value.
type Order uint8

// The newest come first, or the largest.
const (
	ByTime Order = iota + 1
	BySize
)

// Lister is ls, in the C locale and with one name on a line.
type Lister struct {
	Long, Recursive, Human, Reverse bool
	// Directories lists the operands themselves.
	Directories bool
	Hidden      Hidden
	Order       Order
	Out         io.Writer
	// Show makes a name safe to print.
	Show     func(string) string
	Complain Complain

	printed       bool
	users, groups map[uint32]string
}

// line is an entry that is ready to print.
type line struct {
	*engine.Node
	site   *Site
	target string
	// above is the directory that holds an operand, unless that is the top.
	above nfs.Handle
	// failure says why there are no attributes to show.
	failure error
}

// List prints the operands that are files, and then each directory. several asks for headings.
func (l *Lister) List(ctx context.Context, locations []Location, several bool) {
	var files, dirs []line
	for _, at := range locations {
		n, place, err := at.find(ctx, engine.KeepLink)
		if err == nil && n.Attr.Type == nfs.Symlink && !l.Long && !l.Directories {
			if dir, target, err := at.find(ctx, engine.FollowLink); err == nil && dir.Attr.Type == nfs.Directory {
				n, place = dir, target
			}
		}
		switch {
		case err != nil:
			l.Complain("access", at.Name, err)
		case n.Attr.Type == nfs.Directory && !l.Directories:
			dir := line{Node: n, site: at.Site}
			if len(place.Above) > 0 {
				dir.above = place.Above[len(place.Above)-1]
			}
			dirs = append(dirs, dir)
		default:
			n.Name = at.Name
			files = append(files, line{Node: n, site: at.Site})
		}
	}
	l.sort(files)
	l.sort(dirs)
	l.describe(ctx, files)
	l.print(files)
	l.printed = len(files) > 0
	l.listEach(ctx, dirs, several || l.Recursive)
}

func (l *Lister) sort(lines []line) {
	slices.SortStableFunc(lines, func(a, b line) (order int) {
		if l.Reverse {
			a, b = b, a
		}
		switch l.Order {
		case ByTime:
			order = b.Attr.Mtime.Time().Compare(a.Attr.Mtime.Time())
		case BySize:
			order = cmp.Compare(b.Attr.Size, a.Attr.Size)
		}
		return cmp.Or(order, strings.Compare(a.Name, b.Name))
	})
}

func (l *Lister) listEach(ctx context.Context, dirs []line, headings bool) {
	var ahead []func() ([]line, error)
	for i, dir := range dirs {
		for _, next := range dirs[i+len(ahead) : min(i+listedAhead, len(dirs))] {
			fetch := sync.OnceValues(func() ([]line, error) { return l.fetch(ctx, next) })
			go fetch() //nolint:errcheck // It is called again for its result.
			ahead = append(ahead, fetch)
		}
		lines, err := ahead[0]()
		ahead[0], ahead = nil, ahead[1:]
		if err != nil {
			l.Complain("list", dir.Path(), err)
			continue
		}
		if l.printed {
			fmt.Fprintln(l.Out)
		}
		l.printed = true
		if headings {
			fmt.Fprintf(l.Out, "%s:\n", l.Show(dir.Path()))
		}
		if l.Long {
			var used uint64
			for _, each := range lines {
				used += each.Attr.Used
			}
			fmt.Fprintln(l.Out, "total", Size(used, KiB, l.Human))
		}
		l.print(lines)
		if l.Recursive {
			l.listEach(ctx, slices.DeleteFunc(lines, func(each line) bool {
				return each.Attr.Type != nfs.Directory || each.failure != nil || each.Name == "." || each.Name == ".."
			}), true)
		}
	}
}

func (l *Lister) fetch(ctx context.Context, dir line) (lines []line, _ error) {
	if err := dir.CheckDepth(); err != nil {
		return nil, err
	}
	items, err := engine.List(ctx, dir.site.Ops, dir.Handle)
	for _, item := range items {
		if l.Hidden != 0 || item.Name[0] != '.' {
			lines = append(lines, line{Node: &engine.Node{Item: item, Parent: dir.Node}, site: dir.site})
		}
	}
	l.describe(ctx, lines)
	if l.Hidden == ShowAll && err == nil {
		lines = append(lines, l.dots(ctx, dir)...)
	}
	l.sort(lines)
	return lines, err
}

// dots returns the lines of . and .., which a listing lacks. The top of an export is its own parent, as / is.
func (l *Lister) dots(ctx context.Context, dir line) []line {
	named := func(name string, entry nfs.Entry) line {
		return line{Node: &engine.Node{Item: engine.Item{Name: name, Entry: entry}, Parent: dir.Node}, site: dir.site}
	}
	parent := named("..", dir.Entry)
	if dir.Parent != nil {
		parent.Entry = dir.Parent.Entry
	} else if dir.above != "" && l.needsAttributes() {
		parent.Attr, parent.failure = dir.site.Ops.GetAttr(ctx, nil, dir.above)
	}
	return []line{named(".", dir.Entry), parent}
}

func (l *Lister) needsAttributes() bool { return l.Long || l.Order != 0 }

// describe fetches what a long line shows or the order needs, and a listing lacks.
func (l *Lister) describe(ctx context.Context, lines []line) {
	if !l.needsAttributes() {
		return
	}
	var asking errgroup.Group
	asking.SetLimit(engine.FilesAtOnce)
	for i := range lines {
		each := &lines[i]
		if each.Attr.Type == nfs.Regular {
			continue
		}
		asking.Go(func() error {
			if each.failure = each.Describe(ctx, each.site.Ops); each.failure == nil && each.Attr.Type == nfs.Symlink && l.Long {
				var err error
				if each.target, err = each.site.Ops.ReadLink(ctx, nil, each.Handle); err != nil {
					l.Complain("read the link", each.Path(), err)
				}
			}
			return nil
		})
	}
	_ = asking.Wait()
}

func (l *Lister) print(lines []line) {
	if !l.Long {
		for _, each := range lines {
			fmt.Fprintln(l.Out, l.Show(each.Name))
		}
		return
	}
	var widths [4]int
	for _, each := range lines {
		for i, column := range l.columns(&each.Attr) {
			widths[i] = max(widths[i], len(column))
		}
	}
	now := time.Now()
	for _, each := range lines {
		if each.failure != nil {
			l.Complain("access", each.Path(), each.failure)
			continue
		}
		c, when, layout, name := l.columns(&each.Attr), each.Attr.Mtime.Time(), "Jan _2 15:04", l.Show(each.Name)
		if when.After(now) || now.Sub(when) > halfYear {
			layout = "Jan _2  2006"
		}
		if each.target != "" {
			name += " -> " + l.Show(each.target)
		}
		fmt.Fprintf(l.Out, "%s %*s %-*s %-*s %*s %s %s\n", modeText(&each.Attr), widths[0], c[0], widths[1], c[1], widths[2], c[2], widths[3], c[3], when.Format(layout), name)
	}
}

// columns are the link count, the owner, the group and the size.
func (l *Lister) columns(a *nfs.Attr) [4]string {
	size := Size(a.Size, 1, l.Human)
	if a.Type == nfs.BlockDevice || a.Type == nfs.CharDevice {
		size = fmt.Sprintf("%d, %d", a.Device.Major, a.Device.Minor)
	}
	return [4]string{strconv.Itoa(int(a.Links)), nameOf(&l.users, a.UID, accounts.UserName), nameOf(&l.groups, a.GID, accounts.GroupName), size}
}

func nameOf(known *map[uint32]string, id uint32, find func(uint32) (string, bool)) string {
	name, found := (*known)[id]
	if !found {
		if name, found = find(id); !found {
			name = strconv.Itoa(int(id))
		}
		if *known == nil {
			*known = map[uint32]string{}
		}
		(*known)[id] = name
	}
	return name
}

func modeText(a *nfs.Attr) string {
	text := []byte("?-dbclsp"[a.Type:a.Type+1] + fs.FileMode(a.Mode & permissions).String()[1:])
	for at, special := range map[int]struct {
		bit     nfs.Mode
		letters string
	}{3: {syscall.S_ISUID, "Ss"}, 6: {syscall.S_ISGID, "Ss"}, 9: {syscall.S_ISVTX, "Tt"}} {
		if a.Mode&special.bit != 0 {
			text[at] = special.letters[strings.IndexByte("-x", text[at])]
		}
	}
	return string(text)
}
