site_name: lightning-rvsml
use_directory_urls: false # so that the built site also opens from a folder
exclude_docs: site_hooks.py
not_in_nav: /repository/*
hooks: [docs/site_hooks.py]
extra_css: [site.css]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
            # Lightning's hooks, and what the package's parts call on each other.
            filters:
              - "!^_"
              - "!^(on_.*|.*_step|.*_dataloader|configure_.*|setup|teardown|prepare_data)$"
              - "!^(as_predictor|display_name|start_as_member|start_fit|figures|index|plan_batch)$"
              - "!^(warn_if_unconverged|preferred_batches|default_epochs|fitted_schema|solves_in_place)$"
              - "!^(generate|learn|halvings|lags|paths|match_model|move|jitter)$"
              - "!^(through|through_front|expect_sound|sound_augmentation|describe|network|pin)$"
              - "!^(parameter_groups|pretrained_parameters|evaluations)$"

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
  - Guides:
      - your-data.md
      - scores.md
      - models.md
      - new-classes.md
      - speech.md
      - streams.md
      - live.md
      - skeletons.md
      - zero-shot.md
      - deployment.md
      - your-project.md
      - scikit-learn.md
      - wandb.md
      - scaling.md
      - gpu.md
  - Look-up:
      - command-line.md
      - training.md
      - search.md
      - plots.md
      - datasets.md
  - Method:
      - method.md
      - measures.md
      - temporal.md
      - baselines.md
      - classifiers.md
  - Measurements:
      - results.md
      - results-by-set.md
      - results-paper.md
      - speed.md
  - API reference:
      - api/models.md
      - api/parts.md
      - api/data.md
      - api/scoring.md
      - api/baselines.md
  - The project:
      - repository/CHANGELOG.md
      - repository/CONTRIBUTING.md
      - architecture.md
