package bench

import (
	"fmt"
	"image/color"
	"testing"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/sim"
)

// Kinds differ in shape as well as colour, for readers who cannot tell the colours apart.
var kindGlyphs = map[sim.WorldKind]draw.GlyphStyle{
	sim.Ordinary:  {Color: color.NRGBA{0x00, 0x72, 0xb2, 0xa0}, Radius: 2.6, Shape: draw.CircleGlyph{}},
	sim.Tenants:   {Color: color.NRGBA{0x00, 0x9e, 0x73, 0xd0}, Radius: 3, Shape: draw.BoxGlyph{}},
	sim.Nested:    {Color: orange, Radius: 3.8, Shape: draw.PyramidGlyph{}},
	sim.LongPolls: {Color: color.NRGBA{0xb0, 0x4a, 0x90, 0xff}, Radius: 3.4, Shape: draw.RingGlyph{}},
	sim.Fleet:     {Color: color.Black, Radius: 3.4, Shape: draw.CrossGlyph{}},
	sim.Replicas:  {Color: color.NRGBA{0x8c, 0x6d, 0x00, 0xff}, Radius: 3.4, Shape: draw.PlusGlyph{}},
}

// drawWorlds draws each world as a point: the calls that we answer, against net/http.
func drawWorlds(t *testing.T, matches sim.Matches) {
	p := plot.New()
	p.Title.Text, p.Title.TextStyle.Font = fmt.Sprintf("Calls answered in each of %d drawn worlds", len(matches)), font.From(sans, 15)
	p.Title.Padding = 2 * vg.Millimeter
	p.X.Label.Text, p.Y.Label.Text = "by net/http, %", "by resilienthttp, %"
	legend := plot.NewLegend()
	legend.Top, legend.Left, legend.YOffs, legend.Padding, legend.TextStyle.Font = true, true, -vg.Inch/2, 4, font.From(sans, 12)

	worse := &plotter.Line{XYs: plotter.XYs{{X: 0, Y: 0}, {X: 100, Y: 100}}, FillColor: grey}
	p.Add(worse)
	for _, kind := range sim.WorldKinds() {
		require.Contains(t, kindGlyphs, kind)
		points := &plotter.Scatter{GlyphStyle: kindGlyphs[kind]}
		for _, m := range matches.Of(kind) {
			points.XYs = append(points.XYs, plotter.XY{X: m.Plain.Answered, Y: m.Own.Answered})
		}
		p.Add(points)
		legend.Add(string(kind), points)
	}
	legend.Add("worse than net/http", worse)
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Min, axis.Max, axis.Tick.Marker = 0, 100, ticks(0, 100, 20)
		axis.Label.TextStyle.Font, axis.Tick.Label.Font = font.From(sans, 12), font.From(sans, 11)
	}

	// The legend has a margin of its own, since a point may fall anywhere.
	const pad, margin = 3 * vg.Millimeter, 2.1 * vg.Inch
	image := vgimg.NewWith(vgimg.UseWH(6*vg.Inch+margin, 6*vg.Inch), vgimg.UseDPI(130))
	p.Draw(draw.Crop(draw.New(image), pad, -margin-pad, pad, -pad))
	legend.Draw(draw.Crop(draw.New(image), 6*vg.Inch, 0, 0, 0))
	savePicture(t, image, "../docs/worlds.png")
}
