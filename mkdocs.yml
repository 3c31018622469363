site_name: interp
site_description: Mechanistic interpretability over training time and over seeds
site_dir: build/site
use_directory_urls: false
strict: true
validation: { anchors: warn, omitted_files: warn, unrecognized_links: warn }
theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]
hooks: [tools/fences.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # api.md has a heading for each name.
            show_root_toc_entry: false
            heading_level: 3
            # It also lists the members of each class that users need.
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_source: false
            show_labels: false
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
nav:
  - Start:
      - README.md
      - tutorial.md
      - reports.md
  - Questions:
      - heads.md
      - algorithms.md
      - causal.md
      - representations.md
      - circuits.md
      - same-circuit.md
      - induction.md
      - groups.md
      - boolean.md
      - minima.md
      - grokking.md
      - branches.md
      - influence.md
  - Models and data:
      - training.md
      - interventions.md
      - studies.md
      - measures.md
      - own-data.md
      - own-task.md
      - own-checkpoints.md
      - own-probe.md
      - hugging-face.md
      - analysis.md
  - Results:
      - results/README.md
      - results/imbalance.md
      - results/controls.md
      - results/optimisers.md
      - results/decided.md
      - results/influence.md
      - results/run42.md
      - results/same-circuit.md
      - results/induction.md
      - results/algorithms.md
      - results/grokking.md
      - results/transfer.md
      - results/boolean.md
      - results/subclasses.md
  - Reference:
      - glossary.md
      - reference.md
      - commands.md
      - api.md
      - settings.md
      - files.md
      - format.md
      - performance.md
      - architecture.md
