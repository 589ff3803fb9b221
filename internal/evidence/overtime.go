package evidence

import "time"

// AddCut notes that a read of the given kind was cut at its automatic limit.
func (r *Record) AddCut(kind *Kind, limit time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kind.latency.Cut = max(kind.latency.Cut, limit)
}

// BeginOvertime lets one read of a kind at a time run past its automatic limit. It returns the limit
// at which that kind was cut, and [Record.EndOvertime] must then follow. It returns 0 if the kind
// has not been cut, or if another read is in overtime.
func (r *Record) BeginOvertime(kind *Kind) (cut time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if kind.inOvertime {
		return 0
	}
	kind.inOvertime = kind.latency.Cut > 0
	return kind.latency.Cut
}

// EndOvertime lets the next read of the kind have overtime.
func (r *Record) EndOvertime(kind *Kind) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kind.inOvertime = false
}
