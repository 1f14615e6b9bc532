name: Test and publish

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      # The runners have no GPU, and PyPI's torch would bring several GB of CUDA libraries.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: pyproject.toml
      - uses: quarto-dev/quarto-actions/setup@v2
        with:
          version: 1.9.38
      - name: Check that the exports and the README match the notebooks
        run: make check-generated
      - run: make lint
      # The reference values are not in the repository, so the tests that read them skip here.
      - name: Test, without the comparisons with the peers' reference values
        run: make test
      - run: make pretend-gpu
      - run: make docs-check
        env:
          CHROMIUM: /usr/bin/google-chrome
      - uses: actions/upload-pages-artifact@v3
        with:
          path: _docs

  # Set Settings > Pages > Source to "GitHub Actions", then the variable PUBLISH_PAGES to true.
  publish:
    if: github.event_name == 'push' && vars.PUBLISH_PAGES == 'true'
    needs: test
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    concurrency: pages
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
