package stack

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/timelimit"
)

// Overtime lets a read run past its automatic limit if an earlier read of its kind was
// cut there. Only one read of a kind gets overtime at a time, so a host that
// hangs keeps no more than one call waiting for longer. The zero value is ready for use.
type Overtime struct {
	record *evidence.Record // nil unless the read is in overtime
	kind   *evidence.Kind
}

// Ask is for a call that has reached its automatic limit. It returns a longer limit, up to longest,
// or 0 if the call is to be cut, which earns overtime for a later one. [Overtime.End] must follow.
func (o *Overtime) Ask(c *Origin, limit, longest time.Duration) (longer time.Duration) {
	if !c.OnlyReads || c.Polls {
		return 0
	}
	record := &c.Service.Evidence
	if o.record == nil {
		if cut := record.BeginOvertime(c.Kind); cut > 0 {
			o.record, o.kind = record, c.Kind
			longer = min(timelimit.Overtime(cut), longest)
		}
	}
	if longer <= limit {
		record.AddCut(c.Kind, limit)
		return 0
	}
	return longer
}

// End frees the overtime for the next read, if this read had it.
func (o *Overtime) End() {
	if o.record != nil {
		o.record.EndOvertime(o.kind)
	}
}
