name: fleetgen
description: Check a GPU fleet's spec, build it, test the output with promtool, and show what a pull request changes.

inputs:
  spec:
    description: The fleet's YAML file.
    default: fleet.yaml
  output:
    description: The folder that holds the output. Without it, the output is tested and thrown away.
    default: ""
  write:
    description: With `true`, builds into `output`. Otherwise the run fails if `output` is stale.
    default: "false"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.13"
        update-environment: false

    - name: Install fleetgen
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/fleetgen"
        "$RUNNER_TEMP/fleetgen/bin/pip" install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"

    - name: Install promtool and amtool, unless they are on PATH
      shell: bash
      run: |
        fetch() { # program, project, version, and the SHA-256 of its archives for amd64 and arm64
          if command -v "$1" >/dev/null; then return; fi
          case "$RUNNER_OS-$RUNNER_ARCH" in
            Linux-X64) local name="$2-$3.linux-amd64" sum=$4 ;;
            Linux-ARM64) local name="$2-$3.linux-arm64" sum=$5 ;;
            *) echo "::error::On this kind of runner, put $1 on PATH in an earlier step." && return 1 ;;
          esac
          local archive="$RUNNER_TEMP/$name.tar.gz"
          curl --fail --silent --show-error --location --retry 3 --output "$archive" \
            "https://github.com/prometheus/$2/releases/download/v$3/$name.tar.gz"
          sha256sum --check --quiet <<<"$sum  $archive"
          tar -xzf "$archive" -C "$RUNNER_TEMP/fleetgen/bin" --strip-components 1 "$name/$1"
        }
        fetch promtool prometheus 3.5.0 \
          e811827af26d822afb09a4f28314f61b618b12cff5369835a67f674d8b46f39a \
          173389cc42bf09c4e6e54cb53fa07a5a835d7c261e14775d2183181d6e385d1c
        fetch amtool alertmanager 0.28.1 \
          5ac7ab5e4b8ee5ce4d8fb0988f9cb275efcc3f181b4b408179fafee121693311 \
          d8832540e5b9f613d2fd759e31d603173b9c61cc7bb5e3bc7ae2f12038b1ce4f

    - name: Show what the pull request changes
      if: github.event.pull_request
      shell: bash
      env:
        SPEC: ${{ inputs.spec }}
        BASE: ${{ github.event.pull_request.base.sha }}
      run: |
        # A failure here fails nothing: the base may be what this pull request mends, and the next step judges the spec.
        git cat-file -e "$BASE" 2>/dev/null || git fetch --quiet --depth 1 origin "$BASE" || true
        "$RUNNER_TEMP/fleetgen/bin/fleetgen" diff --format markdown -- "$BASE" "$SPEC" |
          tee -a "$GITHUB_STEP_SUMMARY" || true

    - name: Check, build and test
      shell: bash
      env:
        SPEC: ${{ inputs.spec }}
        OUTPUT: ${{ inputs.output }}
        WRITE: ${{ inputs.write }}
      run: |
        export PATH="$RUNNER_TEMP/fleetgen/bin:$PATH"
        fleetgen check --format github -- "$SPEC"
        if [ "$WRITE" = true ]; then
          fleetgen build --output "${OUTPUT:?\`write\` needs \`output\`}" -- "$SPEC"
        elif [ -n "$OUTPUT" ]; then
          fleetgen build --check --output "$OUTPUT" -- "$SPEC"
        fi
        fleetgen test -- "$SPEC"
