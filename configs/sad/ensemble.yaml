# The ensemble with its defaults.
model:
  class_path: EnsembleRVSML
