# SPDX-License-Identifier: GPL-2.0
name: Run with RDMA devices
description: Runs a command in a virtual machine that has rust_rxe's RoCEv2 devices

# Each input is the variable of `make run` with that name. See Documentation/run.md.
inputs:
  cmd:
    description: A line for bash, or several
    required: true
  dir:
    description: The folder that it starts in, and can write
    default: .
  packages:
    description: Debian 13 packages that it needs
  kernel:
    description: A series of Linux, such as 6.18
  arch:
    description: The guest's architecture, x86_64 or arm64
  share:
    description: Further folders that the guest can write
  env:
    description: Names of variables to pass to the command
  cpus:
    description: The guest's CPUs
  memory:
    description: The guest's memory, such as 8G
  hosts:
    description: The number of hosts, up to 16
  mtu:
    description: The MTU of their network
  network:
    description: What netem does to each frame, such as loss 1% delay 5ms
  params:
    description: Parameters of the module
  strict:
    description: 1 for the strict mode
  card:
    description: The card whose limits the devices take
  provider:
    description: rust_rxe for our verbs provider
  faults:
    description: Fault rules, one on each line
  faults-file:
    description: A file of fault rules
  timeout:
    description: Seconds after which the command is ended, and each QP is shown
  artifacts:
    description: A folder for logs, counters and core files
  pcap:
    description: A file for the RoCE frames

# Inputs reach the scripts through the environment, so that they are never taken for code.
runs:
  using: composite
  steps:
    - name: Name the cache
      id: name
      shell: bash
      env:
        PACKAGES: ${{ inputs.packages }}
        KERNEL: ${{ inputs.kernel }}
        VM_ARCH: ${{ inputs.arch }}
        RUN_PROVIDER: ${{ inputs.provider }}
        RUN_PCAP: ${{ inputs.pcap }}
      run: |
        key=$("$GITHUB_ACTION_PATH/../cache" key)
        echo "key=$key" >>"$GITHUB_OUTPUT"

    - name: Fetch the cache
      id: fetch
      uses: actions/cache/restore@v4
      with:
        key: ${{ steps.name.outputs.key }}
        path: ${{ runner.temp }}/rust_rxe-cache

    - name: Unpack the cache
      shell: bash
      run: |
        "$GITHUB_ACTION_PATH/../cache" restore "$RUNNER_TEMP/rust_rxe-cache"

    - name: Set up the virtual machine
      shell: bash
      env:
        PACKAGES: ${{ inputs.packages }}
        KERNEL: ${{ inputs.kernel }}
        VM_ARCH: ${{ inputs.arch }}
        RUN_PROVIDER: ${{ inputs.provider }}
        RUN_PCAP: ${{ inputs.pcap }}
      run: |
        "$GITHUB_ACTION_PATH/../../../scripts/run" --prepare --provider "$RUN_PROVIDER" --pcap "$RUN_PCAP"

    # This comes before the command, so that a failing test does not cost the next run its cache.
    - name: Pack the cache
      if: steps.fetch.outputs.cache-hit != 'true'
      shell: bash
      env:
        PACKAGES: ${{ inputs.packages }}
        KERNEL: ${{ inputs.kernel }}
        VM_ARCH: ${{ inputs.arch }}
        RUN_PROVIDER: ${{ inputs.provider }}
        RUN_PCAP: ${{ inputs.pcap }}
      run: |
        "$GITHUB_ACTION_PATH/../cache" save "$RUNNER_TEMP/rust_rxe-cache"

    - name: Store the cache
      if: steps.fetch.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        key: ${{ steps.name.outputs.key }}
        path: ${{ runner.temp }}/rust_rxe-cache

    - name: Run the command
      shell: bash
      env:
        CMD: ${{ inputs.cmd }}
        DIR: ${{ inputs.dir }}
        PACKAGES: ${{ inputs.packages }}
        KERNEL: ${{ inputs.kernel }}
        VM_ARCH: ${{ inputs.arch }}
        RUN_PROVIDER: ${{ inputs.provider }}
        RUN_PCAP: ${{ inputs.pcap }}
        RUN_SHARE: ${{ inputs.share }}
        RUN_ENV: ${{ inputs.env }}
        RUN_CPUS: ${{ inputs.cpus }}
        RUN_MEMORY: ${{ inputs.memory }}
        RUN_HOSTS: ${{ inputs.hosts }}
        RUN_MTU: ${{ inputs.mtu }}
        RUN_NETWORK: ${{ inputs.network }}
        RUN_PARAMS: ${{ inputs.params }}
        RUN_STRICT: ${{ inputs.strict }}
        RUN_CARD: ${{ inputs.card }}
        RUN_FAULTS: ${{ inputs.faults }}
        RUN_FAULTS_FILE: ${{ inputs.faults-file }}
        RUN_TIMEOUT: ${{ inputs.timeout }}
        RUN_ARTIFACTS: ${{ inputs.artifacts }}
      run: |
        "$GITHUB_ACTION_PATH/../../../scripts/run" \
          --share "$RUN_SHARE" --env "$RUN_ENV" --cpus "$RUN_CPUS" \
          --memory "$RUN_MEMORY" --hosts "$RUN_HOSTS" --mtu "$RUN_MTU" \
          --network "$RUN_NETWORK" --params "$RUN_PARAMS" --strict "$RUN_STRICT" \
          --card "$RUN_CARD" --faults "$RUN_FAULTS" --faults-file "$RUN_FAULTS_FILE" \
          --timeout "$RUN_TIMEOUT" --artifacts "$RUN_ARTIFACTS" --pcap "$RUN_PCAP" \
          --provider "$RUN_PROVIDER"
