project:
  type: website
  output-dir: _docs

website:
  title: xai_metrics
  page-navigation: false
  navbar:
    search: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - text: Start
        href: index.ipynb
      - section: Walkthroughs
        contents:
          - guides/credit_model.ipynb
          - guides/heat_maps.ipynb
          - guides/language_model.ipynb
          - guides/wrong_labels.ipynb
      - guides/choosing.qmd
      - guides/own_model.ipynb
      - guides/sign_off.qmd
      - section: Feature attributions
        href: attribution/index.ipynb
        contents:
          - attribution/removal.ipynb
          - attribution/flips.ipynb
          - attribution/correlations.ipynb
          - attribution/contributions.ipynb
          - attribution/robustness.ipynb
          - attribution/sanity.ipynb
          - attribution/localization.ipynb
          - attribution/concentration.ipynb
          - attribution/overlap.ipynb
          - attribution/generative.ipynb
          - attribution/sources.ipynb
          - attribution/controls.ipynb
          - attribution/trust.ipynb
          - core/scorecards.ipynb
      - eraser/index.ipynb
      - roar/index.ipynb
      - tda/index.ipynb
      - counterfactual/index.ipynb
      - counterfactual/survival.ipynb
      - feat/index.ipynb
      - core/requirements.ipynb
      - core/groups.ipynb
      - section: Running
        contents:
          - guides/replications.qmd
          - retrain/index.ipynb
          - guides/clusters.ipynb
          - guides/datasets.qmd
      - section: Coming from another tool
        contents:
          - attribution/peers.ipynb
          - eraser/peers.ipynb
          - roar/peers.ipynb
          - tda/peers.ipynb
          - counterfactual/peers.ipynb
          - feat/peers.ipynb
      - section: Results
        contents:
          - results/eraser.qmd
          - results/roar.qmd
          - results/roar-gpu.qmd
          - results/tda.qmd
          - results/tda-gpu.qmd
          - results/counterfactual.qmd
          - results/feat.qmd
      - results/coverage.qmd
      - results/performance.qmd
      - section: API
        contents:
          - api/index.qmd
          - api/attribution.qmd
          - api/eraser.qmd
          - api/roar.qmd
          - api/tda.qmd
          - api/counterfactual.qmd
          - api/feat.qmd
          - api/retrain.qmd
          - api/data.qmd
      - guides/formats.qmd
      - guides/contributing.qmd
      - source/index.qmd

format:
  html:
    # Other themes load fonts, and the default maths loads scripts, from other hosts.
    theme: default
    html-math-method: mathml
    css: site.css
    toc: true
    code-overflow: wrap
    grid:
      sidebar-width: 240px
      body-width: 900px
      margin-width: 170px
    include-after-body: tables.html
    include-in-header:
      text: <link rel="icon" href="data:,">

execute:
  enabled: false
