package alarm_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/alarm"
	"github.com/resilienthttp/resilienthttp/internal/mono"
)

type bell chan struct{}

func (b bell) Ring(mono.Time) mono.Time {
	close(b)
	return mono.Never
}

// A function that is frozen between two invocations makes its calls as soon as it wakes.
func TestPauseBeforeAnAttemptDoesNotDelayItsAlarm(t *testing.T) {
	const limit = 20 * time.Millisecond
	earlier, now := alarm.Start()
	frozen := now.Add(-time.Minute) // so its timer fires a minute late
	earlier.Set(alarm.Limit, make(bell), frozen.Add(limit), frozen)
	earlier.Stop()

	timer, now := alarm.Start()
	defer timer.Stop()
	rung := make(bell)
	timer.Set(alarm.Limit, rung, now.Add(limit), now)
	select {
	case <-rung:
	case <-time.After(10 * time.Second):
		t.Fatal("the alarm was given the grace for a pause that came before it")
	}
}

func TestSettingAnAlarmAfterAPauseKeepsTheGraceOfTheOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timer, now := alarm.Start()
		defer timer.Stop()
		rung, frozen := make(bell), now.Add(-time.Minute)
		timer.Set(alarm.Limit, rung, frozen.Add(time.Second), frozen)
		timer.Set(alarm.Overdue, make(bell), now.Add(time.Hour), now)
		<-rung
		if waited := mono.Now().Sub(now); waited != 31*time.Second {
			t.Fatalf("the alarm rang after %v, and not 30 s after its late timer fired", waited)
		}
	})
}
