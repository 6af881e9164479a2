package top

import (
	"context"
	"fmt"
	"time"

	"github.com/gdamore/tcell/v3"
	"github.com/gdamore/tcell/v3/color"
)

var styles = [...]tcell.Style{
	plain:   tcell.StyleDefault,
	strong:  tcell.StyleDefault.Bold(true),
	faint:   tcell.StyleDefault.Dim(true),
	heading: tcell.StyleDefault.Reverse(true),
	reading: tcell.StyleDefault.Foreground(color.Green),
	writing: tcell.StyleDefault.Foreground(color.Teal),
	alarm:   tcell.StyleDefault.Foreground(color.Red).Bold(true),
}

// asciiBars stand in for bars where the locale has none.
const asciiBars = " ..::||##"

// Show takes over the terminal until ctx ends, the user quits or fetch fails.
func Show(ctx context.Context, fetch Fetch, every time.Duration) error {
	screen, err := tcell.NewScreen()
	if err == nil {
		err = screen.Init()
	}
	if err != nil {
		return fmt.Errorf("the terminal cannot be used: %w: add `| cat` for a line per interval", err)
	}
	defer screen.Fini()
	for i, bar := range bars {
		screen.RegisterRuneFallback(bar, asciiBars[i:i+1])
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	samples := watch(ctx, fetch, every)
	var shown view
	for {
		draw(screen, shown.layout(screen.Size()))
		select {
		case <-ctx.Done():
			return nil
		case event := <-screen.EventQ():
			if quits(event) {
				return nil
			}
			screen.Sync() // After a resize, or Ctrl-L.
		case latest := <-samples:
			if latest.err == nil {
				shown.add(latest)
			} else if shown.silent = latest.silent(); !shown.silent {
				return latest.err
			}
		}
	}
}

func quits(event tcell.Event) bool {
	switch event := event.(type) {
	case *tcell.EventKey:
		return event.Key() == tcell.KeyCtrlC || event.Key() == tcell.KeyEscape || event.Str() == "q"
	case *tcell.EventError, nil: // The terminal has gone.
		return true
	}
	return false
}

func draw(screen tcell.Screen, lines []line) {
	screen.Clear()
	width, _ := screen.Size()
	for y, spans := range lines {
		x := 0
		for _, s := range spans {
			rest := s.text
			for cells := 1; rest != "" && cells > 0 && x < width; x += cells {
				rest, cells = screen.Put(x, y, rest, styles[s.tone])
			}
			if rest != "" { // A number that is cut short must not pass for a smaller one.
				screen.Put(width-1, y, ">", styles[faint])
			}
		}
	}
	screen.Show()
}
