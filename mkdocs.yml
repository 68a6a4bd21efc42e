site_name: phyloformula
strict: true
theme:
  name: readthedocs
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
hooks:
  - docs/.hooks/notebooks.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - Models:
      - formulas.md
      - families.md
      - priors.md
      - terms.md
      - multivariate.md
  - Trees:
      - trees.md
      - evolution.md
      - structures.md
      - space.md
      - many-fits.md
  - After the fit:
      - results.md
      - marginal-means.md
      - prediction.md
      - residuals.md
      - comparison.md
      - signal.md
      - meta-analysis.md
      - paths.md
      - plots.md
      - reporting.md
      - saving.md
  - From R:
      - r.md
      - coming-from-brms.md
      - brms-features.md
  - Examples:
      - case-studies.md
      - datasets.md
  - Reference:
      - api.md
      - extending.md
      - inference.md
      - performance.md
      - limits.md
      - architecture.md
