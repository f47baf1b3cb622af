package main

import (
	"bytes"
	"fmt"
	"html"
)

// The chart's geometry, in pixels, and the share at the end of its axis.
const (
	chartWidth = 840
	axisLeft   = 180
	axisWidth  = 500
	lineHeight = 17
	axisEnd    = 1.25
)

func chartX(share float64) float64 { return axisLeft + axisWidth*min(share, axisEnd)/axisEnd }

func colour(contender string) string {
	switch contender {
	case direct:
		return "#003f66"
	case tdefs:
		return "#0072b2"
	case "control":
		return "#999999"
	case gocryptfs:
		return "#e69f00"
	case "fscrypt":
		return "#009e73"
	}
	return "#56b4e9"
}

// chart draws each share as a bar with its interval: those of the headline
// rows if any were run, and otherwise all.
func (rep *report) chart() []byte {
	lines := rep.lines(func(l line) bool { return l.headline && l.hasShares() })
	if lines == nil {
		lines = rep.lines(line.hasShares)
	}
	var body bytes.Buffer
	text := func(x float64, y int, attributes, content string) {
		fmt.Fprintf(&body, `<text x="%.1f" y="%d" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(content))
	}
	text(10, 22, `font-size="14" font-weight="bold"`, "Speed as a share of the baseline, with 95% intervals")
	for share := 0.0; share <= axisEnd; share += 0.25 {
		text(chartX(share), 44, `text-anchor="middle" fill="#555"`, fmt.Sprint(share))
	}

	y := 44
	for _, l := range lines {
		y += lineHeight + 6
		text(10, y, `font-weight="bold"`, l.title)
		top := y + 4
		for _, s := range l.Scores {
			if s.Share == nil {
				continue
			}
			y += lineHeight
			text(axisLeft-8, y, `text-anchor="end"`, s.Contender)
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="13" fill="%s"/>`+"\n", axisLeft, y-11, chartX(s.Share.Ratio)-axisLeft, colour(s.Contender))
			if interval := s.Share.Interval; interval != nil {
				fmt.Fprintf(&body, `<path d="M%.1f %dv7m0 -3.5H%.1fm0 -3.5v7" stroke="#222" fill="none"/>`+"\n", chartX(interval[0]), y-8, chartX(interval[1]))
			}
			text(chartX(axisEnd)+10, y, "", s.Share.String())
		}
		fmt.Fprintf(&body, `<path d="M%.1f %dV%d" stroke="#222" stroke-dasharray="3 2"/>`+"\n", chartX(1), top, y+4)
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
%[3]s</svg>
`, chartWidth, y+lineHeight, &body)
}
