name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    # Prometheus and Alertmanager come from the Debian mirror that apt names, and the runner's Ubuntu names none.
    container: python:${{ matrix.python }}-trixie
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: stable
          cache: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Fetch the programs that the tests run
        run: make tools
        env:
          FLEETGEN_NO_SKIPS: "1"
      - run: make test
