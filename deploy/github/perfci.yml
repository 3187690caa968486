# Copy this to .github/workflows/, and name the repository that holds perfci.
name: perfci
on: [pull_request, merge_group]
permissions: { contents: read }
concurrency: { group: "perfci-${{ github.ref }}", cancel-in-progress: true }

jobs:
  perfci:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: your-org/perfci@main
