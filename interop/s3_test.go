package interop

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// s3Client loads no default configuration, so it never looks for credentials or a metadata service.
func s3Client(client *http.Client, endpoint string) *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: &endpoint, UsePathStyle: true, Region: "us-east-1", HTTPClient: client,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: minioUser, SecretAccessKey: minioPassword}, nil
		}),
	})
}

// interrupter calls interrupt once, when it has written 300 kB of a response.
type interrupter struct {
	http.ResponseWriter
	written   int
	interrupt func()
}

func (i *interrupter) Write(p []byte) (int, error) {
	if i.written >= 300_000 && i.interrupt != nil {
		i.ResponseWriter.(http.Flusher).Flush()
		i.interrupt()
		i.interrupt = nil
	}
	i.written += len(p)
	return i.ResponseWriter.Write(p)
}

// interrupted returns the URL of a proxy to m that interrupts its first response. It leaves signatures valid.
func (m *store) interrupted(t *testing.T, interrupt func()) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: m.addr})
	proxy.Transport = plainSide.client(t).Transport
	proxy.ModifyResponse = func(resp *http.Response) error { // MinIO would drop a connection that is not read for 30 s
		defer resp.Body.Close()
		content, err := io.ReadAll(resp.Body)
		resp.Body = io.NopCloser(bytes.NewReader(content))
		return err
	}
	var first sync.Once
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		first.Do(func() { w = &interrupter{ResponseWriter: w, interrupt: interrupt} })
		proxy.ServeHTTP(w, r)
	}).URL
}

// s3Download begins to download the object "parts" from an endpoint.
type s3Download func(ctx context.Context, client *http.Client, endpoint string) (io.ReadCloser, error)

func getObject(in s3.GetObjectInput) s3Download {
	in.Bucket, in.Key = new(bucket), new("parts")
	return func(ctx context.Context, client *http.Client, endpoint string) (io.ReadCloser, error) {
		out, err := s3Client(client, endpoint).GetObject(ctx, new(in))
		if err != nil {
			return nil, err
		}
		return out.Body, nil
	}
}

func getByLink(lasts time.Duration) s3Download {
	return func(ctx context.Context, client *http.Client, endpoint string) (io.ReadCloser, error) {
		in := &s3.GetObjectInput{Bucket: new(bucket), Key: new("parts")}
		link, err := s3.NewPresignClient(s3Client(client, endpoint)).PresignGetObject(ctx, in, s3.WithPresignExpires(lasts))
		if err != nil {
			return nil, err
		}
		req, err := http.NewRequestWithContext(ctx, link.Method, link.URL, nil)
		if err != nil {
			return nil, err
		}
		resp, err := client.Do(req)
		if err != nil {
			return nil, err
		}
		return resp.Body, nil
	}
}

// All cases run at once, whatever -parallel is, since they mostly wait.
func TestTheAWSSDKDownloadsFromMinIO(t *testing.T) {
	const shortLink = 25 * time.Second // has expired by the end of a pause
	m := startMinIO(t)
	_, err := m.direct.PutObject(t.Context(), bucket, "parts", bytes.NewReader(m.content), int64(len(m.content)), minio.PutObjectOptions{PartSize: partSize})
	require.NoError(t, err)
	time.Sleep(2 * time.Second) // an object is not resumed in the second of its upload

	var wg sync.WaitGroup
	defer wg.Wait()
	for name, c := range map[string]struct {
		begin    s3Download
		want     []byte
		cutAfter time.Duration
		resumes  bool
	}{
		"whole":                   {begin: getObject(s3.GetObjectInput{}), want: m.content, resumes: true},
		"a signed range":          {begin: getObject(s3.GetObjectInput{Range: new("bytes=1000-999999")}), want: m.content[1000:1_000_000]},
		"a part number":           {begin: getObject(s3.GetObjectInput{PartNumber: new(int32(2))}), want: m.content[partSize : 2*partSize]},
		"a link":                  {begin: getByLink(time.Hour), want: m.content, resumes: true},
		"a link that has expired": {begin: getByLink(shortLink), want: m.content, cutAfter: shortLink + 2*time.Second},
	} {
		read := func(t *testing.T, s side, interrupt func()) ([]byte, error) {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			defer cancel()
			body, err := c.begin(ctx, s.client(t), m.interrupted(t, interrupt))
			require.NoError(t, err)
			defer body.Close()
			return io.ReadAll(body)
		}
		run := func(how string, test func(t *testing.T, s side)) {
			wg.Go(func() { t.Run(name+"/"+how, func(t *testing.T) { sideBySide(t, test) }) })
		}
		run("paused", func(t *testing.T, s side) {
			got, err := read(t, s, func() { time.Sleep(35 * time.Second) })
			assert.NoError(t, err)
			assert.True(t, bytes.Equal(c.want, got), "got %d bytes", len(got))
		})
		run("cut", func(t *testing.T, s side) {
			got, err := read(t, s, func() {
				time.Sleep(c.cutAfter)
				loseAnswer()
			})
			if s == ourSide && c.resumes {
				assert.NoError(t, err)
				assert.True(t, bytes.Equal(c.want, got), "got %d bytes", len(got))
			} else {
				assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
			}
			assert.True(t, bytes.HasPrefix(c.want, got))
		})
	}
}
