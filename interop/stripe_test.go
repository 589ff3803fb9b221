package interop

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v84"
)

// till is the Stripe SDK, with its own retries and its usual limit of 80 s, in front of a mock.
type till struct {
	*stripe.Client
	requests atomic.Int64
	payments atomic.Int64
	answers  sync.Map // by idempotency key
}

func newTill(start mockServer, answer func(s *till, w http.ResponseWriter, r *http.Request, nth int64)) *till {
	s := new(till)
	client := start(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		answer(s, w, r, s.requests.Add(1))
	})
	client.Timeout = 80 * time.Second
	s.Client = stripe.NewClient("made-up", stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL: stripe.String(mockURL), HTTPClient: client, EnableTelemetry: new(false),
		LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	})))
	return s
}

// take makes one payment for each idempotency key, and returns its answer.
func (s *till) take(r *http.Request) string {
	key := r.Header.Get("Idempotency-Key")
	answer, known := s.answers.Load(key)
	if !known || key == "" {
		answer = fmt.Sprintf(`{"id": "pi_%d"}`, s.payments.Add(1))
		s.answers.Store(key, answer)
	}
	return answer.(string)
}

func (s *till) pay(t *testing.T) (*stripe.PaymentIntent, error) {
	return s.V1PaymentIntents.Create(t.Context(), &stripe.PaymentIntentCreateParams{Amount: stripe.Int64(500), Currency: stripe.String("eur")})
}

// assertPays makes a payment, which must be the nth that the mock has taken.
func (s *till) assertPays(t *testing.T, nth int) {
	got, err := s.pay(t)
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprint("pi_", nth), got.ID)
	assert.EqualValues(t, nth, s.payments.Load())
}

func TestASlowAnswerFromStripeIsAwaited(t *testing.T) {
	againstMocks(t, func(t *testing.T, _ side, start mockServer) {
		const quick = 50 // answers from which a client might conclude that the next is stuck
		s := newTill(start, func(s *till, w http.ResponseWriter, r *http.Request, nth int64) {
			if time.Sleep(200 * time.Millisecond); nth > quick {
				time.Sleep(75 * time.Second)
			}
			if r.Method == http.MethodGet {
				reply(w, http.StatusOK, `{"id": "pi_1"}`)
				return
			}
			reply(w, http.StatusOK, s.take(r))
		})
		for i := range quick + 1 {
			s.assertPays(t, i+1)
		}
		assert.EqualValues(t, quick+1, s.requests.Load())

		began := time.Now()
		got, err := s.V1PaymentIntents.Retrieve(t.Context(), "pi_1", nil)
		require.NoError(t, err)
		assert.Equal(t, "pi_1", got.ID)
		assert.Less(t, time.Since(began), 76*time.Second, "a slow read is not started over")
	})
}

func TestAQuietDownloadFromStripeStaysOpen(t *testing.T) {
	const pdf = "%PDF-1.7 of a quote"
	for name, length := range map[string][]string{"of known length": {fmt.Sprint(len(pdf))}, "of unknown length": nil} {
		t.Run(name, func(t *testing.T) {
			againstMocks(t, func(t *testing.T, _ side, start mockServer) {
				s := newTill(start, func(_ *till, w http.ResponseWriter, _ *http.Request, _ int64) {
					w.Header().Set("Content-Type", "application/pdf")
					w.Header()["Content-Length"] = length
					flush(w, pdf[:8])
					time.Sleep(45 * time.Second)
					flush(w, pdf[8:])
				})
				stream, err := s.V1Quotes.PDF(t.Context(), "qt_1", nil)
				require.NoError(t, err)
				defer stream.LastResponse.Body.Close()
				got, err := io.ReadAll(stream.LastResponse.Body)
				assert.NoError(t, err)
				assert.Equal(t, pdf, string(got))
				assert.EqualValues(t, 1, s.requests.Load())
			})
		})
	}
}

func TestA429FromStripeTakesNoPayment(t *testing.T) {
	// The SDK's requests have a key, so ours may retry them too, unless Stripe forbids it.
	for _, c := range []struct {
		name, code, shouldRetry string
		requests                map[side]int64
	}{
		{"not to be retried", "rate_limit", "false", map[side]int64{plainSide: 1, ourSide: 1}},
		{"a rate limit", "rate_limit", "", map[side]int64{plainSide: 1, ourSide: 3}},
		{"a lock timeout", "lock_timeout", "", map[side]int64{plainSide: 3, ourSide: 9}},
	} {
		t.Run(c.name, func(t *testing.T) {
			againstMocks(t, func(t *testing.T, client side, start mockServer) {
				var over atomic.Bool
				s := newTill(start, func(s *till, w http.ResponseWriter, r *http.Request, _ int64) {
					if over.Load() {
						reply(w, http.StatusOK, s.take(r))
						return
					}
					if c.shouldRetry != "" {
						w.Header().Set("Stripe-Should-Retry", c.shouldRetry)
					}
					reply(w, http.StatusTooManyRequests, fmt.Sprintf(`{"error": {"type": "invalid_request_error", "code": %q}}`, c.code))
				})
				_, err := s.pay(t)
				var refusal *stripe.Error
				require.ErrorAs(t, err, &refusal)
				assert.EqualValues(t, c.code, refusal.Code)
				assert.Equal(t, c.requests[client], s.requests.Load())

				over.Store(true)
				s.assertPays(t, 1)
			})
		})
	}
}

func TestALostAnswerFromStripeTakesOnePayment(t *testing.T) {
	againstMocks(t, func(t *testing.T, _ side, start mockServer) {
		s := newTill(start, func(s *till, w http.ResponseWriter, r *http.Request, nth int64) {
			answer := s.take(r)
			if nth == 2 || nth == 3 {
				loseAnswer()
			}
			reply(w, http.StatusOK, answer)
		})
		s.assertPays(t, 1)
		s.assertPays(t, 2)
		assert.EqualValues(t, 4, s.requests.Load())
	})
}
