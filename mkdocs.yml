site_name: likelihoodlab
theme: readthedocs
strict: true
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
exclude_docs: /hooks/
hooks: [docs/hooks/examples.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            heading_level: 3
            members: false
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - Models: [models.md, regression.md, hierarchical.md, mixtures.md, pymc-models.md, estimators.md]
  - Results: [statuses.md, intervals.md, checks.md, plots.md, saved-format.md]
  - Background: [scaling.md, numerics.md, performance.md, coming-from.md, architecture.md]
  - reference.md
