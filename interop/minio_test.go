package interop

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
)

const (
	minioUser     = "made-up-user"
	minioPassword = "made-up-password"
	bucket        = "bucket"
	partSize      = 5 << 20 // the least that S3 allows
)

// store is a MinIO whose bucket holds content as "large", and its first MiB as "small".
type store struct {
	addr    string
	content []byte
	direct  *minio.Client
}

func startMinIO(t *testing.T) *store {
	path := program.FindConda(t, "minio")
	t.Parallel()
	m := &store{addr: program.FreeAddr(t), content: make([]byte, 12<<20)}
	program.StartWithEnv(t, []string{
		"HOME=" + t.TempDir(), "MINIO_ROOT_USER=" + minioUser, "MINIO_ROOT_PASSWORD=" + minioPassword,
		"MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_BROWSER=off",
	}, m.addr, path, "server", "--quiet", "--address", m.addr, "data")
	ready := plainSide.client(t).Transport
	eventually(t, "MinIO is ready", func() bool {
		return send(t, ready, http.MethodGet, "http://"+m.addr+"/minio/health/cluster", "").Status == http.StatusOK
	})
	m.direct = minioClient(t, plainSide, m.addr)
	require.NoError(t, m.direct.MakeBucket(t.Context(), bucket, minio.MakeBucketOptions{}))
	_, _ = rand.NewChaCha8([32]byte{}).Read(m.content)
	upload(t, m.direct, "large", m.content)
	upload(t, m.direct, "small", m.content[:1<<20])
	return m
}

func minioClient(t *testing.T, s side, addr string) *minio.Client {
	c, err := minio.New(addr, &minio.Options{
		Creds: credentials.NewStaticV4(minioUser, minioPassword, ""), Region: "us-east-1", Transport: s.client(t).Transport,
	})
	require.NoError(t, err)
	return c
}

func upload(t *testing.T, c *minio.Client, name string, content []byte) {
	_, err := c.PutObject(t.Context(), bucket, name, bytes.NewReader(content), int64(len(content)), minio.PutObjectOptions{})
	require.NoError(t, err)
}

// fetch returns as much of an object as it could read, from the offset on.
func fetch(t *testing.T, c *minio.Client, name string, offset int) ([]byte, error) {
	var opts minio.GetObjectOptions
	if offset > 0 {
		assert.NoError(t, opts.SetRange(int64(offset), 0))
	}
	object, err := c.GetObject(t.Context(), bucket, name, opts)
	if err != nil {
		return nil, err
	}
	defer object.Close() //nolint:errcheck // it is only read
	var got bytes.Buffer
	_, err = got.ReadFrom(object)
	return got.Bytes(), err
}

func (m *store) assertHolds(t *testing.T, name string, want []byte) {
	got, err := fetch(t, m.direct, name, 0)
	assert.NoError(t, err, name)
	assert.True(t, bytes.Equal(want, got), "%s has %d bytes, and is not what was sent", name, len(got))
}

// canceller is a progress bar that cancels its upload after 1 MiB. It then makes each
// Read of the request body slow, so that the cancellation finds one under way.
type canceller struct {
	cancel context.CancelFunc
	sent   atomic.Int64
}

func (c *canceller) Read(p []byte) (int, error) {
	if c.sent.Add(int64(len(p))) > 1<<20 {
		c.cancel()
		time.Sleep(50 * time.Millisecond)
	}
	return len(p), nil
}

func TestACancelledUploadToMinIOLeavesNoObject(t *testing.T) {
	m := startMinIO(t)
	sideBySide(t, func(t *testing.T, s side) {
		c, name := minioClient(t, s, m.addr), t.Name()
		for _, opts := range []minio.PutObjectOptions{{DisableMultipart: true}, {PartSize: partSize, NumThreads: 1}} {
			ctx, cancel := context.WithCancel(t.Context())
			opts.Progress = &canceller{cancel: cancel}
			_, err := c.PutObject(ctx, bucket, name, bytes.NewReader(m.content), int64(len(m.content)), opts)
			cancel()
			assert.ErrorIs(t, err, context.Canceled)
			_, err = c.StatObject(t.Context(), bucket, name, minio.StatObjectOptions{})
			assert.Equal(t, minio.NoSuchKey, minio.ToErrorResponse(err).Code)
		}
		upload(t, c, name, m.content[:1<<20])
		m.assertHolds(t, name, m.content[:1<<20])
	})
}

func TestDownloadsFromMinIOAreCopiedBackAsTheyArrive(t *testing.T) {
	m := startMinIO(t)
	sideBySide(t, func(t *testing.T, s side) {
		c := minioClient(t, s, m.addr)
		var wg sync.WaitGroup
		for i := range 12 {
			from, to, want := "small", fmt.Sprint(t.Name(), i), m.content[:1<<20]
			if i == 0 {
				from, want = "large", m.content // goes up in parts
			}
			wg.Go(func() {
				body, info, _, err := minio.Core{Client: c}.GetObject(t.Context(), bucket, from, minio.GetObjectOptions{})
				if !assert.NoError(t, err) {
					return
				}
				defer body.Close()
				_, err = c.PutObject(t.Context(), bucket, to, body, info.Size, minio.PutObjectOptions{PartSize: partSize})
				assert.NoError(t, err)
				m.assertHolds(t, to, want)
			})
		}
		wg.Wait()
	})
}

func TestACutDownloadFromMinIOGivesOnlyTrueBytes(t *testing.T) {
	m := startMinIO(t)
	want := m.content[:1<<20]
	behindCutLink := func(t *testing.T, s side) *minio.Client {
		l := linkTo(t, "http", m.addr)
		l.poison("limit_data", `"bytes": 300000`)
		return minioClient(t, s, l.proxy.Listen)
	}

	// Ours may need fewer rounds, since it resumes by itself. From the second on, the Range header is signed.
	for _, start := range []int{0, 1000} {
		t.Run(fmt.Sprintf("a caller that starts at %d and asks for the rest gets it all", start), func(t *testing.T) {
			sideBySide(t, func(t *testing.T, s side) {
				c := behindCutLink(t, s)
				for have := start; have < len(want); {
					got, err := fetch(t, c, "small", have)
					require.NotEmpty(t, got, "error: %v", err)
					require.True(t, bytes.HasPrefix(want[have:], got))
					if have += len(got); have < len(want) {
						require.ErrorIs(t, err, io.ErrUnexpectedEOF)
					} else {
						require.NoError(t, err)
					}
				}
			})
		})
	}
	t.Run("an object that is replaced midway is not spliced", func(t *testing.T) {
		sideBySide(t, func(t *testing.T, s side) {
			upload(t, m.direct, t.Name(), want)
			body, _, _, err := minio.Core{Client: behindCutLink(t, s)}.GetObject(t.Context(), bucket, t.Name(), minio.GetObjectOptions{})
			require.NoError(t, err)
			defer body.Close()
			upload(t, m.direct, t.Name(), make([]byte, len(want)))
			got, err := io.ReadAll(body)
			assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
			assert.True(t, bytes.HasPrefix(want, got))
		})
	})
}
