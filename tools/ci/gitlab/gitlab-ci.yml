# SPDX-License-Identifier: GPL-2.0
# An example for .gitlab-ci.yml, in a project that has rust_rxe as a submodule.
# The runner must allow mounts: with Docker, it needs `privileged = true`.

rdma-tests:
  image: debian:13
  variables:
    GIT_SUBMODULE_STRATEGY: normal
    PACKAGES: libibverbs-dev
  cache:
    key: rust_rxe
    paths: [.rust_rxe-cache]
    when: always
  before_script:
    - apt-get update -qq && apt-get install -y -qq ca-certificates make zstd
    - rust_rxe/tools/ci/cache restore .rust_rxe-cache
    - rust_rxe/scripts/run --prepare
    - rust_rxe/tools/ci/cache save .rust_rxe-cache
  script:
    - >
      make -s -C rust_rxe run DIR="$CI_PROJECT_DIR" CMD=./run-tests ENV=CI
      TIMEOUT=600 ARTIFACTS="$CI_PROJECT_DIR/rdma-artifacts"
  artifacts:
    when: on_failure
    paths: [rdma-artifacts]
