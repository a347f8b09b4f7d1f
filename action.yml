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
        fetch() { # program, project, version
          if command -v "$1" >/dev/null; then return; fi
          local name="$2-$3.${RUNNER_OS/macOS/darwin}-${RUNNER_ARCH/X64/amd64}"
          name=$(tr '[:upper:]' '[:lower:]' <<<"$name")
          curl --fail --silent --show-error --location --retry 3 \
            "https://github.com/prometheus/$2/releases/download/v$3/$name.tar.gz" |
            tar -xz -C "$RUNNER_TEMP/fleetgen/bin" --strip-components 1 "$name/$1"
        }
        fetch promtool prometheus 3.5.0
        fetch amtool alertmanager 0.28.1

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
