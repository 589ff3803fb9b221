package bench

import (
	"image/color"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/resilienthttp/resilienthttp/internal/sim"
)

// The chart's seconds, and the most that its axis shows in one of them. The
// outage ends about halfway through one of failsafe's 5 s delays: its mean case.
const (
	chartFrom, outageFrom, outageTo, chartTo = 10, 15, 28, 40
	chartTop                                 = 1000
)

var (
	sans   = font.Font{Typeface: "Liberation", Variant: "Sans"}
	blue   = color.RGBA{0x00, 0x72, 0xb2, 0xff}
	pale   = color.RGBA{0xb8, 0xdc, 0xf2, 0xff}
	orange = color.RGBA{0xd5, 0x5e, 0x00, 0xff}
	grey   = color.Gray{0xec}
)

// TestChart draws an outage second by second, one panel for each contender.
func TestChart(t *testing.T) {
	if !*write {
		t.Skip("writes to the docs; run make bench")
	}
	var panels []*plot.Plot
	for _, c := range slices.Concat(peers, []contender{defaults}) {
		panels = append(panels, panel(t, c))
	}
	panels[0].Y.Label.Text = "each second"

	image := vgimg.NewWith(vgimg.UseWH(12*vg.Inch, 4.2*vg.Inch), vgimg.UseDPI(130))
	const pad = 3 * vg.Millimeter
	tiles := draw.Tiles{Rows: 1, Cols: len(panels), PadX: pad, PadTop: pad, PadBottom: 4 * pad, PadLeft: pad, PadRight: pad}
	for i, canvas := range plot.Align([][]*plot.Plot{panels}, tiles, draw.New(image))[0] {
		panels[i].Draw(canvas)
	}
	drawLegend(draw.Crop(draw.New(image), 3*vg.Inch, 0, pad, 0))
	savePicture(t, image, "../docs/outage.png")
}

func savePicture(t *testing.T, image *vgimg.Canvas, path string) {
	file, err := os.Create(path)
	require.NoError(t, err)
	_, err = vgimg.PngCanvas{Canvas: image}.WriteTo(file)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func panel(t *testing.T, c contender) *plot.Plot {
	answered, sent := sim.Timeline(t, c.wrap, outageFrom*time.Second, outageTo*time.Second, chartTo*time.Second)
	require.LessOrEqual(t, slices.Max(sent), float64(chartTop), "%s runs off the chart", c.name)

	p := plot.New()
	p.Add(outageBand(), callsLine(answered), loadLine(sent))
	p.Title.Text, p.Title.TextStyle.Font = c.name, font.From(sans, 15)
	p.X.Label.Text = "seconds into the outage"
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font = font.From(sans, 12), font.From(sans, 11)
	}
	p.Y.Min, p.Y.Max = 0, chartTop
	p.X.Tick.Marker, p.Y.Tick.Marker = ticks(chartFrom-outageFrom, chartTo-outageFrom, 5), ticks(0, chartTop, 200)
	return p
}

// drawLegend sets the entries side by side along the bottom of the canvas.
func drawLegend(canvas draw.Canvas) {
	lines := []*plotter.Line{callsLine(nil), loadLine(nil), outageBand()}
	for i, name := range []string{"calls answered", "requests at the host", "the host answers 503"} {
		legend := plot.NewLegend()
		legend.Left, legend.XOffs, legend.TextStyle.Font = true, vg.Length(i)*2.2*vg.Inch, font.From(sans, 13)
		legend.Add(name, lines[i])
		legend.Draw(canvas)
	}
}

func ticks(from, to, step int) (ticks plot.ConstantTicks) {
	for at := from; at <= to; at += step {
		ticks = append(ticks, plot.Tick{Value: float64(at), Label: strconv.Itoa(at)})
	}
	return ticks
}

func outageBand() *plotter.Line {
	return &plotter.Line{XYs: plotter.XYs{{X: 0, Y: chartTop}, {X: outageTo - outageFrom, Y: chartTop}}, FillColor: grey}
}

func callsLine(counts []float64) *plotter.Line { return steps(counts, blue, pale) }
func loadLine(counts []float64) *plotter.Line  { return steps(counts, orange, nil) }

// steps draws each second's count as a level, with time counted from the outage.
func steps(counts []float64, stroke, fill color.Color) *plotter.Line {
	line := &plotter.Line{FillColor: fill, LineStyle: draw.LineStyle{Color: stroke, Width: 1.5}}
	for second := chartFrom; second < len(counts); second++ {
		x := float64(second - outageFrom)
		line.XYs = append(line.XYs, plotter.XY{X: x, Y: counts[second]}, plotter.XY{X: x + 1, Y: counts[second]})
	}
	return line
}
