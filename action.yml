name: perfci
description: Check whether a pull request makes LLM serving slower, and say why.
branding: { icon: activity, color: blue }

inputs:
  suite:
    description: The suite. Where this file is missing, `perfci init` writes one.
    default: perfci.toml
  scenarios:
    description: Only these scenarios, separated by spaces.
    default: ""
  base:
    description: The branch or commit whose merge base with HEAD is compared with HEAD.
    default: ${{ github.base_ref || github.event.merge_group.base_sha || github.event.before }}
  artifact:
    description: The name of the report's artifact. Each job of a matrix needs its own.
    default: perfci-report
  token:
    description: A token that can read this repository.
    default: ${{ github.token }}

outputs:
  status:
    description: 0 if all is well, 1 for a regression, 2 for bad input, 3 for no verdict.
    value: ${{ steps.compare.outputs.status }}

runs:
  using: composite
  steps:
    # A runner of your own is left as it is.
    - name: Prepare the hosted runner
      if: runner.environment == 'github-hosted'
      shell: bash
      run: |
        sudo sysctl --quiet --ignore kernel.yama.ptrace_scope=0
        if ! command -v valgrind >/dev/null; then
          sudo apt-get update -qq
          sudo apt-get install -qq --no-install-recommends valgrind
        fi
        # Only 14 GB are promised, and two builds of vLLM need nearly all of that.
        if (($(df --block-size=GB --output=avail "$RUNNER_TEMP" | tr -dc 0-9) < 20)); then
          sudo rm -rf /usr/local/lib/android
        fi

    - id: python
      uses: actions/setup-python@v6
      with: { python-version: "3.12", update-environment: false }

    - name: Install perfci
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        tools="$RUNNER_TEMP/perfci/tools" pins="$GITHUB_ACTION_PATH/requirements.txt"
        "$PYTHON" -m venv "$tools"
        "$tools/bin/pip" install --quiet --no-cache-dir --constraint "$pins" uv
        "$tools/bin/uv" pip install --quiet --python "$tools/bin/python" --constraint "$pins" \
          "$GITHUB_ACTION_PATH"

    - id: cache
      uses: actions/cache/restore@v4
      with:
        path: |
          ${{ runner.temp }}/perfci/home/environments
          ${{ runner.temp }}/perfci/home/locks
          ${{ runner.temp }}/perfci/home/pythons
          ${{ runner.temp }}/perfci/huggingface
        key: perfci-${{ runner.os }}-${{ runner.arch }}-${{ inputs.artifact }}-${{ github.sha }}
        restore-keys: perfci-${{ runner.os }}-${{ runner.arch }}-${{ inputs.artifact }}-

    - name: Find the base
      id: base
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        TOKEN: ${{ inputs.token }}
      run: |
        if [[ $BASE =~ ^0*$ ]]; then
          echo '::error::This event has no base to compare with. Set the input "base".'
          exit 2
        fi
        # actions/checkout leaves one commit. Builds also ask git for tags and for branch points.
        deepen=()
        [[ $(git rev-parse --is-shallow-repository) == false ]] || deepen=(--unshallow)
        # shellcheck disable=SC2016
        git -c 'credential.helper=!f() { echo username=x-access-token; echo "password=$TOKEN"; }; f' \
          fetch --quiet --tags "${deepen[@]}" origin --end-of-options "$BASE" "$(git rev-parse HEAD)"
        commit=$(git merge-base FETCH_HEAD HEAD)
        echo "commit=$commit" >>"$GITHUB_OUTPUT"

    - name: Compare
      id: compare
      shell: bash
      env:
        SUITE: ${{ inputs.suite }}
        SCENARIOS: ${{ inputs.scenarios }}
        BASE: ${{ steps.base.outputs.commit }}
      run: |
        own="$RUNNER_TEMP/perfci"
        export PERFCI_HOME="$own/home" HF_HOME="${HF_HOME:-$own/huggingface}"
        [[ -e $SUITE || $SUITE != perfci.toml ]] || "$own/tools/bin/perfci" init
        read -ra names <<<"${SCENARIOS//$'\n'/ }"
        mkdir -p "$own/report"
        status=0
        "$own/tools/bin/perfci" compare "${names[@]/#/--scenario=}" --base "$BASE" --head HEAD \
          --summary "$GITHUB_STEP_SUMMARY" --report "$own/report/report.html" \
          --json -- "$SUITE" >"$own/report/result.json" || status=$?
        echo "status=$status" >>"$GITHUB_OUTPUT"

    - uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/perfci/report

    # Wheels and builds are cached. An engine's dependencies are not: their archive would not fit
    # on the disk beside them, and the index serves them about as fast.
    - name: Trim the cache
      shell: bash
      run: |
        home="$RUNNER_TEMP/perfci/home"
        rm -rf "$home/uv"
        for size in "$home"/environments/layer-*.size; do
          if [[ -s $size ]] && (($(<"$size") > 2 * 2 ** 30)); then
            rm -rf "${size%.size}" "${size%.size}".*
          fi
        done

    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: |
          ${{ runner.temp }}/perfci/home/environments
          ${{ runner.temp }}/perfci/home/locks
          ${{ runner.temp }}/perfci/home/pythons
          ${{ runner.temp }}/perfci/huggingface
        key: ${{ steps.cache.outputs.cache-primary-key }}

    - name: Give the verdict
      shell: bash
      env:
        STATUS: ${{ steps.compare.outputs.status }}
      run: exit "$STATUS"
