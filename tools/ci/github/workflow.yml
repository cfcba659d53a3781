# SPDX-License-Identifier: GPL-2.0
# An example for .github/workflows, in a project that has rust_rxe as a submodule.
name: RDMA tests
on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true

      - uses: ./rust_rxe/tools/ci/github
        with:
          cmd: ./run-tests
          packages: libibverbs-dev
          timeout: 600
          artifacts: rdma-artifacts

      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: rdma-artifacts
          path: rdma-artifacts
