MODULES := $(patsubst %/go.mod,%,$(wildcard ./go.mod */go.mod))
LINT_VERSION := v2.15.0
LINT := $(CURDIR)/bin/$(LINT_VERSION)/golangci-lint

# each runs a command in every module and stops at the first failure.
each = set -e; for module in $(MODULES); do (cd $$module && $(1)); done

.PHONY: bench demo soak test lint vet

demo:
	go run ./examples/demo

bench:
	cd bench && go test -timeout 1h -run 'Tables|Chart' -tables -write

soak:
	go test -count=1 -v -timeout 30m ./test/soak -size 1000000

test:
	$(call each,go test -race ./...)

lint: $(LINT)
	$(call each,$(LINT) run ./...)

vet:
	$(call each,go vet ./...)

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
