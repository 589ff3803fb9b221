package resilienthttp

import (
	"cmp"
	"slices"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/routetree"
	"github.com/resilienthttp/resilienthttp/internal/setting"
)

// edit is one call of WithDefault, WithHost or WithRoute.
type edit struct {
	host  hostname.Pattern  // zero for the default policy
	route routetree.Pattern // zero unless it is for a route
	apply func(*Policy)     // nil if it only gives a name
	file  *setting.File     // nil if it is from code
	// borrowed says that it is the code's route for a wider pattern, under a host that only a file edits.
	borrowed bool
}

func (e edit) inCode() bool { return e.file == nil }

func (e edit) inFile() bool { return e.file != nil }

// name returns the name of the policy that e is for, as in [Transport.Policies].
func (e edit) name() string { return strings.TrimSpace(e.host.String() + " " + e.route.Text) }

// target is the name of a policy or route, and whether it is the code or a file that edits it.
type target struct {
	name   string
	inCode bool
}

// edits is a list of edits, in the order in which they run.
type edits []edit

func (all edits) inCode() edits { return slices.DeleteFunc(slices.Clone(all), edit.inFile) }

func (all edits) inFile() edits { return slices.DeleteFunc(slices.Clone(all), edit.inCode) }

func (all edits) anyInCode() bool { return slices.ContainsFunc(all, edit.inCode) }

func (all edits) anyInFile() bool { return slices.ContainsFunc(all, edit.inFile) }

func (all edits) onlyInFile() bool { return len(all) > 0 && !all.anyInCode() }

// foreignLast returns the edits of routes in the order in which to add them to a tree. That is host by
// host, as if each extended the table of the one before, and for each host as [routetree.Compare] says.
func (all edits) foreignLast() edits {
	place := map[hostname.Pattern]int{}
	for i, e := range all {
		place[e.host] = i // a host's own come after any that it has borrowed
	}
	return slices.SortedStableFunc(slices.Values(all), func(a, b edit) int {
		return cmp.Or(place[a.host]-place[b.host], routetree.Compare(a.route, b.route))
	})
}
