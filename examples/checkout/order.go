package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/breaker"
)

// order is charged under its Key, which the shopper chooses. Payment charges a
// key once, so an order whose fate is unknown can always be sent again.
type order struct {
	Key   string `json:"key"`
	Item  string `json:"item"`
	Email string `json:"email"`
}

const (
	maxOrderBytes = 4 << 10
	maxKeyBytes   = 255
	resendEvery   = time.Second
)

var errDeclined = errors.New("payment declined")

// placeOrder answers 201 if the order is paid, and 202 once it is safely on disk.
func (s *shop) placeOrder(w http.ResponseWriter, r *http.Request) {
	o, err := readOrder(w, r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	status, text := http.StatusCreated, "paid"
	switch err := s.charge(context.WithoutCancel(r.Context()), o); {
	case errors.Is(err, errDeclined):
		status, text = http.StatusPaymentRequired, err.Error()
	case err != nil:
		log.Print(err)
		status, text = s.enqueue(o)
	}
	w.WriteHeader(status)
	_, _ = fmt.Fprintln(w, text) // a shopper who has left asks again, with the same key
}

func readOrder(w http.ResponseWriter, r *http.Request) (o order, err error) {
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxOrderBytes)).Decode(&o); err != nil || o.Item == "" {
		return o, fmt.Errorf("the body must be JSON of at most %d bytes, with an item", maxOrderBytes)
	}
	// Other bytes might not come back from the queue's JSON as they went in.
	o.Key = r.Header.Get("Idempotency-Key")
	if o.Key == "" || len(o.Key) > maxKeyBytes || strings.ContainsFunc(o.Key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return o, fmt.Errorf("the Idempotency-Key header must be 1 to %d printable ASCII characters", maxKeyBytes)
	}
	return o, nil
}

func (s *shop) enqueue(o order) (status int, text string) {
	switch err := s.queue.put(o); {
	case errors.Is(err, errKeyInUse):
		return http.StatusUnprocessableEntity, err.Error()
	case err != nil:
		log.Print(err)
		return http.StatusServiceUnavailable, "try again later, with the same key"
	}
	return http.StatusAccepted, "queued"
}

// charge returns nil if o is paid and errDeclined if it never will be. After
// any other error, it may be either.
func (s *shop) charge(ctx context.Context, o order) error {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	switch status, err := s.post(ctx, "http://payment/charges", o.Key, o); {
	case err != nil:
		return err
	case status == http.StatusPaymentRequired, status == http.StatusBadRequest, status == http.StatusUnprocessableEntity:
		return errDeclined
	case status/100 != 2:
		return fmt.Errorf("payment answered %d", status)
	}
	s.announce(context.WithoutCancel(ctx), o)
	return nil
}

// announce tells others of a paid order, which stands whether or not they hear.
func (s *shop) announce(ctx context.Context, o order) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var wg sync.WaitGroup
	for _, to := range []string{"http://email/receipts", "http://analytics/events"} {
		wg.Go(func() {
			if status, err := s.post(ctx, to, o.Key, o); err != nil || status/100 != 2 {
				log.Printf("order %q did not reach %s: status %d, error %v", o.Key, to, status, err)
			}
		})
	}
	wg.Wait()
}

// sendQueued charges the queued orders until ctx ends. While payment is down,
// its breaker refuses these calls, and lets one through now and then as a probe.
func (s *shop) sendQueued(ctx context.Context) {
	for tick := time.Tick(resendEvery); ctx.Err() == nil; {
		for o, err := range s.queue.all() {
			if err == nil {
				err = s.settle(ctx, o)
			}
			if errors.Is(err, breaker.ErrOpen) || ctx.Err() != nil {
				break // the rest would fare no better
			}
			if err != nil {
				log.Print(err) // and go on, so that one order cannot hold up the rest
			}
		}
		select {
		case <-tick:
		case <-ctx.Done():
		}
	}
}

// settle takes o off the queue only once payment has decided.
func (s *shop) settle(ctx context.Context, o order) error {
	switch err := s.charge(ctx, o); {
	case errors.Is(err, errDeclined):
		log.Printf("queued order %q was declined", o.Key)
		return s.queue.setAside(o)
	case err != nil:
		return err
	}
	return s.queue.remove(o)
}
