# A spec reads other files, and deleting one changes it too, so each hook always runs. Name your spec under `args`.
- id: fleetgen-check
  name: fleetgen check
  description: Validate a spec and test its budgets.
  entry: fleetgen check
  args: [fleet.yaml]
  language: python
  pass_filenames: false
  always_run: true
- id: fleetgen-build
  name: fleetgen build
  description: Check a spec and rebuild its committed output.
  entry: fleetgen build
  args: [fleet.yaml, --output, monitoring]
  language: python
  pass_filenames: false
  always_run: true
- id: fleetgen-diff
  name: fleetgen diff
  description: Show what the commit changes.
  entry: fleetgen diff
  args: [HEAD, fleet.yaml]
  language: python
  pass_filenames: false
  always_run: true
  verbose: true
- id: fleetgen-test
  name: fleetgen test
  description: Lint and test the output with promtool and amtool, which must be on PATH.
  entry: fleetgen test
  args: [fleet.yaml]
  language: python
  pass_filenames: false
  always_run: true
