module github.com/resilienthttp/resilienthttp

go 1.26.0

// A requirement raises our users' versions too, so each is kept as old as it safely can be.
require (
	github.com/prometheus/client_golang v1.19.1 // older ones require a vulnerable protobuf
	github.com/redis/go-redis/v9 v9.23.0 // older ones leak a socket for each refused login
	github.com/sony/gobreaker/v2 v2.4.0
	github.com/stretchr/testify v1.12.1
	go.yaml.in/yaml/v3 v3.0.5
	golang.org/x/net v0.64.0 // older ones take quadratic time over a long host name
	golang.org/x/sync v0.25.0
	golang.org/x/time v0.10.0 // older ones overflow at a very low rate
	pgregory.net/rapid v1.3.0
)

require (
	github.com/beorn7/perks v1.0.1 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/prometheus/client_model v0.5.0 // indirect
	github.com/prometheus/common v0.48.0 // indirect
	github.com/prometheus/procfs v0.12.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.44.0 // indirect
	google.golang.org/protobuf v1.33.0 // indirect
)
