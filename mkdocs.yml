site_name: gpusvm
theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another site.
use_directory_urls: false # The site then works from a folder, with no server.
exclude_docs: docstrings.py

nav:
  - Start: index.md
  - Choosing:
      - A model: choosing.md
      - A device: devices.md
      - Memory: memory.md
  - How-to:
      - Fit and predict: usage.md
      - Searches and resampling: search.md
      - Serve a model: serving.md
      - Scripts that need no edit: patching.md
      - Slow or failed fits: troubleshooting.md
      - Recipes: recipes.md
      - Set up a GPU: gpu.md
      - Fit on a cluster: clusters.md
  - Reference:
      - API: api.md
      - Command line: cli.md
      - Model files: models.md
      - Benchmarks: benchmarks.md
  - Internals:
      - Algorithm: algorithm.md
      - Architecture: architecture.md
      - Glossary: glossary.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/docstrings.py]
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false # The source shows no constructor.
            inherited_members: true
            filters: ["!^_", "!^get_metadata_routing$"]
            heading_level: 3
            show_root_heading: true
            show_attribute_values: false
            show_labels: false
            show_bases: false
            show_source: false
