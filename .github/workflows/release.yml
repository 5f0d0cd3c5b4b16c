# Pushing a tag such as v0.2.0 publishes that release. CONTRIBUTING.md has the settings that this needs.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the package's version
        run: grep --line-regexp --fixed-strings "__version__ = \"${GITHUB_REF_NAME#v}\"" tt_tensor/__init__.py
      - name: The changelog has no unreleased steps
        run: test "$(grep --count --line-regexp '## Unreleased' CHANGELOG.md)" = 0

  build:
    needs: version
    uses: ./.github/workflows/ci.yml

  package:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write # the index trusts this workflow, so no token is stored
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  site:
    needs: package
    runs-on: ubuntu-24.04
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    permissions:
      id-token: write
      pages: write
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
