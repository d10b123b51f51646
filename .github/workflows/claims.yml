name: claims

on:
  push:
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:
    inputs:
      scale:
        description: The scale to run
        type: choice
        options: [quick, slow, gpu]
        default: quick

permissions:
  contents: read

jobs:
  claims:
    env:
      SCALE: ${{ inputs.scale || (github.event_name == 'schedule' && 'slow') || 'quick' }}
    # The gpu scale needs a runner of your own that carries the label `gpu`.
    runs-on: ${{ inputs.scale == 'gpu' && 'gpu' || 'ubuntu-latest' }}
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install .
      - if: env.SCALE != 'quick'
        uses: actions/cache/restore@v4
        with:
          path: ~/.cache/pytest-claims
          key: runs-${{ env.SCALE }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: runs-${{ env.SCALE }}-
      - name: Check the claims
        run: >
          pytest -m "$SCALE" --claims-strict
          --claims-json=reports/claims.json --claims-html=reports/claims.html
          --claims-markdown=reports/claims.md --junitxml=reports/junit.xml
      # Saved after a failure too, so that a sweep that was cut short goes on next time.
      - if: always() && env.SCALE != 'quick'
        uses: actions/cache/save@v4
        with:
          path: ~/.cache/pytest-claims
          key: runs-${{ env.SCALE }}-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always() && hashFiles('reports/claims.md') != ''
        run: cat reports/claims.md >> "$GITHUB_STEP_SUMMARY"
      - name: Compare with the stored report
        if: always() && hashFiles('reports/claims.json') != '' && env.SCALE != 'gpu'
        # Exit status 1 means that the reports differ, which the summary shows.
        run: >
          python -m pytest_claims diff "docs/results/$SCALE.json" reports/claims.json
          >> "$GITHUB_STEP_SUMMARY" || test $? = 1
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: reports-${{ env.SCALE }}
          path: reports

  tests:
    if: github.event_name == 'push' || github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: make test-all

  lowest-versions:
    if: github.event_name == 'push' || github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install uv && uv pip install --system --resolution lowest-direct .
      - run: pytest --claims-strict

  other-systems:
    if: github.event_name == 'push' || github.event_name == 'pull_request'
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install .
      - run: pytest --claims-strict
