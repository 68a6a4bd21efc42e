site_name: phyloformula
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [manual.css]
validation: { anchors: warn, omitted_files: warn }
markdown_extensions:
  - attr_list
  - pymdownx.highlight: { noclasses: true, pygments_style: friendly }
  - pymdownx.superfences
hooks:
  - docs/.hooks/notebooks.py
  - docs/.hooks/outputs.py
  - docs/.hooks/tables.py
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
            show_bases: false
nav:
  - Home: index.md
  - tutorial.md
  - which-model.md
  - warnings.md
  - Worked examples:
      - animal-model.md
      - meta-analysis.md
      - many-traits.md
      - hosts-and-parasites.md
      - paths.md
      - tutorial-r.md
      - case-studies.md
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
      - plots.md
      - reporting.md
      - saving.md
  - From R:
      - r.md
      - coming-from-brms.md
      - brms-features.md
      - Other packages: other-packages.md
  - Reference:
      - glossary.md
      - datasets.md
      - api.md
      - extending.md
      - inference.md
      - performance.md
      - limits.md
      - architecture.md
