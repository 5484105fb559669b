name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: .ci/run
        env:
          PIP_NO_CACHE_DIR: "1"  # a second copy of PyTorch's wheels would fill the runner's disk
      - uses: actions/upload-artifact@v7
        with:
          name: docs
          path: build/docs
