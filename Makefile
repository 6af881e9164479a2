export GO ?= go
BINARY = bin/rdmafs

.PHONY: all binary bin/rdmafs install uninstall packages dist dsc wheels release-check demo test simulate test-interop bench load lint clean

all: bin/rdmafs

bin/rdmafs: binary

binary:
	packaging/compile $(BINARY)

# These take PREFIX (/usr/local), DESTDIR and SBINDIR. Under sudo, Go may be out of reach: what was built is installed then.
install: $(if $(shell command -v $(GO)),binary)
	packaging/install $(BINARY)

uninstall:
	packaging/install --remove

# These take DIST (dist). packages and wheels take ARCHES (amd64 arm64).
packages:
	packaging/build

dist dsc wheels:
	packaging/$@

release-check:
	test/release-check

demo: bin/rdmafs
	@test/demo bin/rdmafs

# The race detector needs a C compiler. Without one the tests run without it.
RACE := $(shell command -v $${CC:-gcc} >/dev/null && echo -race)

# The race detector makes pools drop what they are given, so the tests that count allocations are built only without it.
WITHOUT_RACE = $(sort $(dir $(shell grep -rlx --include='*_test.go' '//go:build !race' .)))

test:
	$(GO) test $(RACE) ./...
	$(if $(RACE),$(GO) test $(WITHOUT_RACE))

# This takes SEED, which replays one run, and FOR, the time for which it goes on to further seeds.
simulate:
	$(GO) test -count 1 -timeout 0 -v -run '^TestNewSeeds$$' ./internal/test/sim -seed '$(or $(SEED),0)' -for '$(or $(FOR),$(if $(SEED),0s,10m))'

test-interop:
	test/interop/run

bench: bin/rdmafs
	test/bench/lab

load: bin/rdmafs
	test/checks/with-mounts load

# The linter's cache holds the paths of files, so one that another checkout has filled reports that checkout's lines.
lint:
	GOLANGCI_LINT_CACHE=$(CURDIR)/bin/lint-cache golangci-lint run
	$(GO) vet -tags interop ./...
	$(GO) vet -tags noverbs ./...
	test/lint-scripts

clean:
	rm -rf bin dist python/build python/*.egg-info
