# The hooks use the tools of the active environment, so that they agree with .ci/run.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi, markdown]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^lightning_rvsml/
        pass_filenames: false
      - id: layers
        name: layers
        entry: lint-imports
        language: system
        files: ^lightning_rvsml/
        pass_filenames: false
