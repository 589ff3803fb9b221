MODULES := $(patsubst %/go.mod,%,$(wildcard ./go.mod */go.mod))
LINT_VERSION := v2.15.0
LINT := $(CURDIR)/bin/$(LINT_VERSION)/golangci-lint
NEXT_GO := go1.27.5
PLATFORMS := windows/amd64 darwin/arm64 linux/386 js/wasm
PROGRAMS := $(CURDIR)/bin/programs
export PATH := $(PROGRAMS)/bin:$(PATH)

# each runs a command in every module and stops at the first failure.
each = set -e; for module in $(MODULES); do (cd $$module && $(1)); done

.PHONY: bench cross demo otel-check otel-raise programs soak test test-next test-slow lint vet

demo:
	go run ./examples/demo

bench:
	cd bench && go test -timeout 1h -run 'Tables|Chart' -tables -write

# programs installs the servers that the tests need and Debian lacks.
programs:
	@command -v micromamba >/dev/null || { echo "Consul and MinIO come from conda-forge: install micromamba first" >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$(PROGRAMS)" --override-channels --channel conda-forge \
		consul=1.7.3 minio-server=2025.01.20.14.49.07

soak:
	go test -count=1 -v -timeout 30m ./test/soak -size 1000000
	cd interop && go test -count=1 -v -timeout 30m -run ConsulLockIsHeld -hold 6m

# Many tests wait for a real server, so more of them run at once than a small machine has cores.
TEST := go test -p 4 -parallel 4

# These settings save time on a cold cache. The compiler takes a quarter less with fewer garbage collections and
# no debug information, which go test would strip anyway. go-redis compiles in half the time without inlining.
# make vet does the vetting. The tests get the usual GOGC, and do not sleep for a second as they exit.
RACE := GOGC=400 $(TEST) -race -vet=off -exec='env GOGC=100 GORACE=atexit_sleep_ms=0' \
	-gcflags='all=-dwarf=false' -gcflags='github.com/redis/go-redis/...=-dwarf=false -l'

# The packages of the root module that leave something out under -short.
SHORTENED = $(sort $(dir $(shell grep -rlF --include='*_test.go' --exclude-dir=bench --exclude-dir=interop --exclude-dir=otel -e 'testing.Short()' -e 'testkit/short"' .)))

# The reverse order starts the longest, under test/, first.
test:
	$(RACE) -short $$(go list ./... | grep -v /internal/sim$$ | sort -r)
	cd otel && $(RACE) ./...

# test-slow runs what -short leaves out, the tests with real SDKs, those of the benchmarks, and the simulations.
# The simulations take six times as long under the race detector, so it gets only a sample of them.
test-slow:
	$(RACE) $(SHORTENED)
	cd interop && $(RACE) ./...
	cd bench && $(RACE) ./...
	$(RACE) ./internal/sim -run EveryKindOfWorld
	go test ./internal/sim

# test-next runs the root module's tests on the next version of Go, whose net/http differs inside.
test-next:
	GOTOOLCHAIN=$(NEXT_GO) $(TEST) ./...

cross:
	set -e; for platform in $(PLATFORMS); do GOOS=$${platform%/*} GOARCH=$${platform#*/} go build ./...; done

lint: $(LINT)
	$(call each,$(LINT) run ./...)

vet: otel-check
	$(call each,go vet ./...)

# A checkout builds otel with the core beside it, but users get the commit that otel/go.mod requires.
CORE := github.com/resilienthttp/resilienthttp
CORE_COMMIT = $(lastword $(subst -, ,$(shell cd otel && go list -m $(CORE) | cut -d' ' -f2)))
OTEL_INTERNALS = $(shell grep -oh --exclude='*_test.go' 'internal/[a-z/]*' otel/*.go | sort -u)

# otel-check fails if otel does not build with that commit, or if the internal packages that it imports have changed since.
otel-check:
	@git cat-file -e $(CORE_COMMIT) 2>/dev/null || { echo "otel-check: skipped, since this clone lacks $(CORE_COMMIT)"; exit; }; \
	dir=$$(mktemp -d) && trap 'rm -rf "$$dir"' EXIT && \
	git diff --stat --exit-code $(CORE_COMMIT) -- $(OTEL_INTERNALS) ':!*_test.go' && \
	git archive $(CORE_COMMIT) | tar -x -C "$$dir" && rm -r "$$dir/otel" && cp -r otel "$$dir" && go -C "$$dir/otel" build ./... || \
		{ echo "otel needs a newer core: commit, and run make otel-raise" >&2; exit 1; }

# otel-raise requires the latest commit, so that must not be rebased afterwards.
otel-raise:
	cd otel && go mod edit -require=$(CORE)@v0.0.0-$$(TZ=UTC git log -1 --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=%cd-%h)

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
