package interop

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const completion = `{"choices": [{"message": {"role": "assistant", "content": "Hello"}}]}`

var question = openai.ChatCompletionNewParams{Model: "mock", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hi")}}

// model is the OpenAI SDK, with its own retries, in front of a mock. The SDK sends
// no idempotency key, so each request that arrives would be paid for.
type model struct {
	openai.Client
	requests atomic.Int64
}

func newModel(start mockServer, answer func(w http.ResponseWriter, nth int64)) *model {
	m := new(model)
	client := start(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		answer(w, m.requests.Add(1))
	})
	m.Client = openai.NewClient(option.WithBaseURL(mockURL), option.WithAPIKey("made-up"), option.WithHTTPClient(client))
	return m
}

func (m *model) assertAnswers(t *testing.T) {
	got, err := m.Chat.Completions.New(t.Context(), question)
	require.NoError(t, err)
	assert.Equal(t, "Hello", got.Choices[0].Message.Content)
}

func TestASlowAnswerFromOpenAIIsAwaitedAndPaidForOnce(t *testing.T) {
	againstMocks(t, func(t *testing.T, _ side, start mockServer) {
		const quick = 50 // answers from which a client might conclude that the next is stuck
		m := newModel(start, func(w http.ResponseWriter, nth int64) {
			if time.Sleep(200 * time.Millisecond); nth > quick {
				time.Sleep(9 * time.Minute)
			}
			reply(w, http.StatusOK, completion)
		})
		for range quick + 1 {
			m.assertAnswers(t)
		}
		assert.EqualValues(t, quick+1, m.requests.Load())
	})
}

func TestAQuietStreamFromOpenAIStaysOpen(t *testing.T) {
	againstMocks(t, func(t *testing.T, _ side, start mockServer) {
		const quiet = 20 * time.Minute
		words := []string{"Hello", "again"}
		m := newModel(start, func(w http.ResponseWriter, _ int64) {
			w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
			flush(w, "")
			for _, word := range words {
				time.Sleep(quiet)
				flush(w, fmt.Sprintf(`data: {"choices": [{"delta": {"content": %q}}]}`+"\n\n", word))
			}
			flush(w, "data: [DONE]\n\n")
		})
		stream := m.Chat.Completions.NewStreaming(t.Context(), question)
		for _, word := range words {
			began := time.Now()
			require.True(t, stream.Next(), "error: %v", stream.Err())
			assert.Equal(t, word, stream.Current().Choices[0].Delta.Content)
			assert.Equal(t, quiet, time.Since(began), "each word is passed on as it comes")
		}
		assert.False(t, stream.Next())
		assert.NoError(t, stream.Err())
		assert.NoError(t, stream.Close())
		assert.EqualValues(t, 1, m.requests.Load())
	})
}

func TestSpeechFromOpenAIMayPauseWithinItsDeadline(t *testing.T) {
	againstMocks(t, func(t *testing.T, _ side, start mockServer) {
		m := newModel(start, func(w http.ResponseWriter, _ int64) {
			w.Header().Set("Content-Type", "audio/mpeg")
			flush(w, "first half, ")
			time.Sleep(45 * time.Second)
			flush(w, "second half")
		})
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		resp, err := m.Audio.Speech.New(ctx, openai.AudioSpeechNewParams{Model: "mock", Input: "Hi"})
		require.NoError(t, err)
		defer resp.Body.Close()
		got, err := io.ReadAll(resp.Body)
		assert.NoError(t, err)
		assert.Equal(t, "first half, second half", string(got))
	})
}

func TestA429FromOpenAIIsRetriedByItsSDKAlone(t *testing.T) {
	againstMocks(t, func(t *testing.T, _ side, start mockServer) {
		m := newModel(start, func(w http.ResponseWriter, nth int64) {
			if nth > 4 {
				reply(w, http.StatusOK, completion)
				return
			}
			w.Header().Set("Retry-After-Ms", "2500")
			w.Header().Set("X-Ratelimit-Remaining-Requests", "0")
			w.Header().Set("X-Ratelimit-Reset-Requests", "6m0s")
			reply(w, http.StatusTooManyRequests, `{"error": {"code": "rate_limit_exceeded"}}`)
		})
		began := time.Now()
		_, err := m.Chat.Completions.New(t.Context(), question)
		var refusal *openai.Error
		require.ErrorAs(t, err, &refusal)
		assert.Equal(t, "rate_limit_exceeded", refusal.Code)
		assert.EqualValues(t, 3, m.requests.Load())

		m.assertAnswers(t)
		assert.EqualValues(t, 5, m.requests.Load())
		assert.Equal(t, 3*2500*time.Millisecond, time.Since(began), "the SDK's three waits, and no other")
	})
}

func TestALostAnswerFromOpenAIIsAskedForAgainByItsSDKAlone(t *testing.T) {
	againstMocks(t, func(t *testing.T, _ side, start mockServer) {
		m := newModel(start, func(w http.ResponseWriter, nth int64) {
			if nth == 2 || nth == 3 {
				loseAnswer()
			}
			reply(w, http.StatusOK, completion)
		})
		m.assertAnswers(t) // so that the next request is on a used connection

		_, err := m.Chat.Completions.New(t.Context(), question, option.WithMaxRetries(0))
		assert.Error(t, err)
		assert.EqualValues(t, 2, m.requests.Load())

		m.assertAnswers(t)
		assert.EqualValues(t, 4, m.requests.Load())
	})
}
