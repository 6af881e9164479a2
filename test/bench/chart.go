package main

import (
	"fmt"
	"html"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth = 800
	margin     = 16
	barsLeft   = 130
	barsWidth  = 480
	rowHeight  = 20
	groupGap   = 12
)

var barColors = []string{"#2f7ed8", "#b4bcc6", "#e8a33d", "#6dbb8a", "#9a7bc8"}

// svg draws a group of bars for each workload, each group on its own scale from zero.
func (r report) svg() string {
	var b strings.Builder
	text := func(x float64, y int, attributes, s string) {
		fmt.Fprintf(&b, "<text x='%.1f' y='%d' %s>%s</text>\n", x, y+4, attributes, html.EscapeString(s))
	}
	y := margin + rowHeight/2
	for i, w := range r.workloads {
		text(margin, y, "font-weight='bold'", fmt.Sprintf("%s (%s)", strings.ReplaceAll(w.title, "`", ""), r.size(w)))
		y += rowHeight
		var fastest float64
		for _, all := range r.results[i] {
			fastest = max(fastest, all.summary().fastest)
		}
		x := func(rate float64) float64 { return barsLeft + rate/fastest*barsWidth }
		for j, all := range r.results[i] {
			s := all.summary()
			text(barsLeft-8, y, "text-anchor='end'", r.clients[j].name)
			fmt.Fprintf(&b, "<rect x='%d' y='%d' width='%.1f' height='16' fill='%s'/>\n",
				barsLeft, y-8, x(s.median)-barsLeft, barColors[j%len(barColors)])
			fmt.Fprintf(&b, "<path d='M%.1f %dv8m0-4H%.1fm0-4v8' stroke='#222' fill='none'/>\n", x(s.slowest), y-4, x(s.fastest))
			text(x(s.fastest)+8, y, "", fmt.Sprintf("%s %s/s%s", figure(s.median), w.unit, modeNote(all)))
			y += rowHeight
		}
		y += groupGap
	}
	text(margin, y, "fill='#555'", "Longer is faster. "+r.method())
	return fmt.Sprintf("<svg xmlns='http://www.w3.org/2000/svg' width='%[1]d' height='%[2]d' viewBox='0 0 %[1]d %[2]d' "+
		"font-family='sans-serif' font-size='13'>\n<rect width='100%%' height='100%%' fill='white'/>\n%[3]s</svg>\n",
		chartWidth, y+margin, b.String())
}
