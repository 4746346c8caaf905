# The temporal model with its defaults.
model:
  class_path: TemporalRVSML
